/* Writing text into room that was reserved once for a whole row, as the largest files need it.
 * Each function returns the end of what it wrote. */
#ifndef BASE_PUT_H
#define BASE_PUT_H

#include "base/buffer.h"

enum {
    NUMBER_ROOM = 24 /* a number may touch this many bytes, however short it is */
};

#define PUT_INLINE static inline __attribute__((always_inline))

/* Ends a row that began at buffer_room(). */
PUT_INLINE void put_finish(struct buffer *buffer, const char *end) {
    buffer->length = (size_t)(end - buffer->bytes);
}

PUT_INLINE char *put_text(char *to, struct text text) {
    return (char *)memcpy(to, text.bytes, text.length) + text.length;
}

PUT_INLINE char *put_string(char *to, const char *terminated) {
    return put_text(to, (struct text){terminated, strlen(terminated)});
}

/* The texts of a number below 1000. Each is copied as one word, with the byte that follows it. */
struct triple {
    char digits[3];
    uint8_t decimals; /* how many of them stay without zeros at the end; at least 1 */
    char shortest[3]; /* without zeros in front */
    uint8_t length;
};

extern const struct triple put_triples[1000] __attribute__((visibility("hidden")));

PUT_INLINE char *put_three_digits(char *to, size_t value) {
    return (char *)memcpy(to, &put_triples[value], 4) + 3;
}

PUT_INLINE char *put_below_thousand(char *to, size_t value) {
    const char *shortest = (const char *)&put_triples[value] + offsetof(struct triple, shortest);
    return (char *)memcpy(to, shortest, 4) + put_triples[value].length;
}

PUT_INLINE char *put_below_million(char *to, uint32_t value) {
    return value < 1000 ? put_below_thousand(to, value)
                        : put_three_digits(put_below_thousand(to, value / 1000), value % 1000);
}

char *put_million_or_more(char *to, uint64_t value);

PUT_INLINE char *put_unsigned(char *to, uint64_t value) {
    return value < 1000000 ? put_below_million(to, (uint32_t)value)
                           : put_million_or_more(to, value);
}

PUT_INLINE char *put_integer(char *to, int64_t value) {
    return LIKELY(value >= 0) ? put_unsigned(to, (uint64_t)value)
                              : put_unsigned(put_string(to, "-"), -(uint64_t)value);
}

/* Microseconds with three decimals: 1500 gives 1.500. It is fastest for Unix times. */
char *put_microseconds(char *to, int64_t ns);

/* The same, fastest below a second. */
PUT_INLINE char *put_duration(char *to, int64_t ns) {
    if (UNLIKELY((uint64_t)ns >= 1000000000))
        return put_microseconds(to, ns);
    to = put_below_million(to, (uint32_t)ns / 1000);
    return put_three_digits(put_string(to, "."), (uint32_t)ns % 1000);
}

/* With one to three decimals: 1500 gives 1.5, and 2000 gives 2.0. */
PUT_INLINE char *put_thousandths(char *to, uint32_t value) {
    to = put_string(put_unsigned(to, value / 1000), ".");
    put_three_digits(to, value % 1000);
    return to + put_triples[value % 1000].decimals;
}

#endif
