#include "codec/number.h"

#include <endian.h>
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

/* The eight digits of a number below 10^8, a byte each, the first in the lowest. Each step splits
 * every lane in two at once, with a multiplication in place of the division. */
static inline uint64_t eight_digits(uint64_t value) {
    uint64_t fours = value / 10000 | value % 10000 << 32;
    uint64_t hundreds = fours * 10486 >> 20 & 0x0000007f0000007f;
    uint64_t twos = hundreds | (fours - hundreds * 100) << 16;
    uint64_t tens = twos * 103 >> 10 & 0x000f000f000f000f;
    return tens | (twos - tens * 10) << 8;
}

/* Stores eight bytes, whatever `count` is. */
static inline void put_digits(struct buffer *out, uint64_t digits, size_t count) {
    uint64_t text = htole64(digits | 0x3030303030303030);
    memcpy(out->bytes + out->length, &text, sizeof text);
    out->length += count;
}

void number_add_unsigned(struct buffer *out, uint64_t value) {
    const uint64_t group = 100000000;
    if (!buffer_room(out, MAX_DIGITS))
        return;
    uint64_t first = value < group           ? value
                     : value < group * group ? value / group
                                             : value / (group * group);
    uint64_t digits = eight_digits(first);
    size_t zeros = (size_t)__builtin_ctzll(digits | (uint64_t)1 << 56) / 8;
    put_digits(out, digits >> zeros * 8, 8 - zeros);
    if (value >= group * group)
        put_digits(out, eight_digits(value / group % group), 8);
    if (value >= group)
        put_digits(out, eight_digits(value % group), 8);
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
