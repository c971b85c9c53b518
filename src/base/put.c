#include "base/put.h"

// clang-format off
#define TRIPLE(a, b, c) \
    {{'0' + (a), '0' + (b), '0' + (c)}, (c) ? 3 : (b) ? 2 : 1, \
     {'0' + ((a) + !(a) * ((b) + !(b) * (c))), '0' + (!!(a) * (b) + !(a) * (c)), '0' + (c)}, \
     (a) ? 3 : (b) ? 2 : 1}
#define TEN(a, b) \
    TRIPLE(a, b, 0), TRIPLE(a, b, 1), TRIPLE(a, b, 2), TRIPLE(a, b, 3), TRIPLE(a, b, 4), \
    TRIPLE(a, b, 5), TRIPLE(a, b, 6), TRIPLE(a, b, 7), TRIPLE(a, b, 8), TRIPLE(a, b, 9)
#define HUNDRED(a) \
    TEN(a, 0), TEN(a, 1), TEN(a, 2), TEN(a, 3), TEN(a, 4), \
    TEN(a, 5), TEN(a, 6), TEN(a, 7), TEN(a, 8), TEN(a, 9)

const struct triple put_triples[1000] = {
    HUNDRED(0), HUNDRED(1), HUNDRED(2), HUNDRED(3), HUNDRED(4),
    HUNDRED(5), HUNDRED(6), HUNDRED(7), HUNDRED(8), HUNDRED(9),
};
// clang-format on

enum {
    MILLION = 1000000
};

#define TRILLION ((uint64_t)MILLION * MILLION)

PUT_INLINE char *put_six_digits(char *to, uint32_t value) {
    return put_three_digits(put_three_digits(to, value / 1000), value % 1000);
}

char *put_million_or_more(char *to, uint64_t value) {
    return put_six_digits(put_unsigned(to, value / MILLION), (uint32_t)(value % MILLION));
}

char *put_microseconds(char *to, int64_t ns) {
    /* Since 2001, a Unix time has 19 digits. */
    if (ns >= (int64_t)(TRILLION * MILLION)) {
        uint32_t high = (uint32_t)((uint64_t)ns / TRILLION),
                 low = (uint32_t)((uint64_t)ns % MILLION);
        *to = (char)('0' + high / MILLION);
        to = put_six_digits(to + 1, high % MILLION);
        to = put_six_digits(to, (uint32_t)((uint64_t)ns / MILLION - (uint64_t)high * MILLION));
        return put_three_digits(put_string(put_three_digits(to, low / 1000), "."), low % 1000);
    }
    uint64_t magnitude = ns < 0 ? -(uint64_t)ns : (uint64_t)ns;
    to = put_unsigned(ns < 0 ? put_string(to, "-") : to, magnitude / 1000);
    return put_three_digits(put_string(to, "."), magnitude % 1000);
}
