/* Variable-length integers. They are part of the capture format.
 *
 * The trailing zeros of the first byte give the number of further bytes, so that neither side
 * loops or branches on the value. A first byte of 0 is followed by all 64 bits. */
#ifndef BASE_VARINT_H
#define BASE_VARINT_H

#include "base/array.h"
#include "base/hash.h"

/* The most that a varint takes, and that writing or reading any varint touches. */
#define VARINT_MAX ((size_t)9)

static inline uint8_t *varint_put(uint8_t *out, uint64_t value) {
    if (UNLIKELY(value >> 56)) {
        *out = 0;
        memcpy(out + 1, &value, 8);
        return out + VARINT_MAX;
    }
    unsigned further = (unsigned)(63 - __builtin_clzll(value | 1)) / 7;
    uint64_t word = (value << 1 | 1) << further;
    memcpy(out, &word, 8);
    return out + further + 1;
}

/* The same, for a value that mostly fits in one byte. */
static inline uint8_t *varint_put_small(uint8_t *out, uint64_t value) {
    if (UNLIKELY(value >> 7))
        return varint_put(out, value);
    *out = (uint8_t)(value << 1 | 1);
    return out + 1;
}

/* The first byte is read once, as a mapping's bytes turn to 0 when its file is truncated. */
static inline const uint8_t *varint_get(const uint8_t *in, uint64_t *value) {
    uint8_t first = __atomic_load_n(in, __ATOMIC_RELAXED);
    if (UNLIKELY(!first)) {
        *value = load_word(in + 1);
        return in + VARINT_MAX;
    }
    unsigned length = (unsigned)__builtin_ctz(first) + 1;
    *value = load_word(in) << (64 - 8 * length) >> (64 - 7 * length);
    return in + length;
}

static inline uint64_t zigzag(int64_t value) {
    return (uint64_t)value << 1 ^ (uint64_t)(value >> 63);
}

static inline int64_t unzigzag(uint64_t value) {
    return (int64_t)(value >> 1) ^ -(int64_t)(value & 1);
}

#endif
