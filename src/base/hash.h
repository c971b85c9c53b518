/* Hashing for tables and caches. No file format may depend on the values. */
#ifndef BASE_HASH_H
#define BASE_HASH_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

static inline uint64_t hash_word(uint64_t word) {
    __uint128_t product = (__uint128_t)(word ^ 0x5851f42d4c957f2dU) * 0x9e3779b97f4a7c15U;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static inline uint64_t load_word(const void *bytes) {
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

static inline uint64_t hash_bytes(const char *bytes, size_t length) {
    uint64_t hash = length;
    if (length < 8) {
        for (size_t at = 0; at < length; at++)
            hash = hash << 8 | (uint8_t)bytes[at];
        return hash_word(hash);
    }
    size_t at = 0;
    /* Two chains keep the multiplier busy on long texts. */
    uint64_t other = 0;
    for (; at + 16 < length; at += 16) {
        hash = hash_word(hash ^ load_word(bytes + at));
        other = hash_word(other + load_word(bytes + at + 8));
    }
    hash += other << 1 | other >> 63;
    if (at + 8 < length)
        hash = hash_word(hash ^ load_word(bytes + at));
    return hash_word(hash ^ load_word(bytes + length - 8));
}

#endif
