#include "codec/number.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    MAX_DIGITS = 20
};

static const char digit_pairs[] = "00010203040506070809101112131415161718192021222324"
                                  "25262728293031323334353637383940414243444546474849"
                                  "50515253545556575859606162636465666768697071727374"
                                  "75767778798081828384858687888990919293949596979899";

static size_t digit_count(uint64_t value) {
    size_t count = 1;
    for (; value >= 10000; value /= 10000)
        count += 4;
    return count + (value >= 10) + (value >= 100) + (value >= 1000);
}

void number_add_unsigned(struct buffer *out, uint64_t value) {
    char *first = buffer_room(out, MAX_DIGITS);
    if (!first)
        return;
    size_t count = digit_count(value);
    out->length += count;
    for (; count >= 2; value /= 100) {
        count -= 2;
        memcpy(first + count, digit_pairs + value % 100 * 2, 2);
    }
    if (count)
        *first = (char)('0' + value);
}

/* Writes the sign and returns the magnitude. */
static uint64_t add_sign(struct buffer *out, int64_t value) {
    if (value >= 0)
        return (uint64_t)value;
    buffer_add_char(out, '-');
    return -(uint64_t)value;
}

void number_add_integer(struct buffer *out, int64_t value) {
    number_add_unsigned(out, add_sign(out, value));
}

void number_add_microseconds(struct buffer *out, int64_t ns) {
    uint64_t magnitude = add_sign(out, ns);
    size_t fraction = magnitude % 1000;
    const char *last_two = digit_pairs + fraction % 100 * 2;
    const char decimals[] = {'.', (char)('0' + fraction / 100), last_two[0], last_two[1]};
    number_add_unsigned(out, magnitude / 1000);
    buffer_add(out, decimals, sizeof decimals);
}

void number_add_short_microseconds(struct buffer *out, int64_t ns) {
    number_add_microseconds(out, ns);
    if (!out->failed)
        out->length -= (size_t)(ns % 10 == 0) + (ns % 100 == 0);
}

void number_add_binary_fraction(struct buffer *out, int64_t value, unsigned shift) {
    uint64_t magnitude = add_sign(out, value), mask = ((uint64_t)1 << shift) - 1;
    number_add_unsigned(out, magnitude >> shift);
    buffer_add_char(out, '.');
    uint64_t rest = magnitude & mask;
    do {
        buffer_add_char(out, (char)('0' + (rest * 10 >> shift)));
        rest = rest * 10 & mask;
    } while (rest);
}

void number_add_real(struct buffer *out, double value) {
    char text[40];
    if (!isfinite(value)) {
        buffer_add_string(out, isnan(value) ? "nan" : value < 0 ? "-inf" : "inf");
        return;
    }
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if (strtod(text, NULL) == value)
            break;
    }
    /* The host's locale may have put anything in place of the point. */
    size_t whole = strspn(text, "-0123456789");
    size_t point = strcspn(text + whole, "0123456789e");
    buffer_add(out, text, whole);
    if (point)
        buffer_add_char(out, '.');
    buffer_add_string(out, text + whole + point);
}
