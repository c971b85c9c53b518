#include "codec/number.h"

#include <locale.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>

enum {
    MAX_EXPONENT = 9999,
    MAX_REAL_LENGTH = 400,
};

/* digits * 10^exponent. Digits that do not fit are dropped. */
struct decimal {
    uint64_t digits;
    int exponent;
    bool is_negative;
};

static bool take_sign(const char **at, const char *end) {
    return *at < end && (**at == '-' || **at == '+') && *(*at)++ == '-';
}

static bool take_digits(const char **at, const char *end, struct decimal *number,
                        bool is_fraction) {
    const char *first = *at;
    for (; *at < end && is_digit(**at); ++*at) {
        bool fits = number->digits < UINT64_MAX / 10;
        if (fits)
            number->digits = number->digits * 10 + (uint64_t)(**at - '0');
        if (abs(number->exponent) < MAX_EXPONENT)
            number->exponent += !fits - is_fraction;
    }
    return *at > first;
}

static bool read_decimal(struct text text, struct decimal *number) {
    text = text_trim(text);
    if (!text.length)
        return false;
    const char *at = text.bytes, *end = at + text.length;
    *number = (struct decimal){.is_negative = take_sign(&at, end)};
    bool has_digits = take_digits(&at, end, number, false);
    if (at < end && *at == '.') {
        at++;
        has_digits |= take_digits(&at, end, number, true);
    }
    if (at < end && (*at == 'e' || *at == 'E')) {
        at++;
        struct decimal power = {.is_negative = take_sign(&at, end)};
        if (!take_digits(&at, end, &power, false) || power.digits > MAX_EXPONENT)
            return false;
        number->exponent += power.is_negative ? -(int)power.digits : (int)power.digits;
    }
    return has_digits && at == end;
}

bool number_read_scaled(struct text text, int decimals, int64_t *value) {
    struct decimal number;
    if (!read_decimal(text, &number))
        return false;
    for (number.exponent += decimals; number.exponent < 0 && number.digits; number.exponent++)
        number.digits /= 10;
    for (; number.exponent > 0 && number.digits; number.exponent--)
        if (__builtin_mul_overflow(number.digits, 10, &number.digits))
            return false;
    if (number.digits > INT64_MAX)
        return false;
    *value = number.is_negative ? -(int64_t)number.digits : (int64_t)number.digits;
    return true;
}

static locale_t plain_locale;

static void make_plain_locale(void) {
    plain_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
}

bool number_read_real(struct text text, double *value) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_plain_locale);
    struct decimal number;
    char copy[MAX_REAL_LENGTH + 1];
    if (text.length > MAX_REAL_LENGTH || !read_decimal(text, &number) || !plain_locale)
        return false;
    memcpy(copy, text.bytes, text.length);
    copy[text.length] = 0;
    double read = strtod_l(copy, NULL, plain_locale);
    if (!isfinite(read))
        return false;
    *value = read;
    return true;
}
