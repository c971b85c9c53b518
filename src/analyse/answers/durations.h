/* Counting events by how long they took, to choose which ones to keep. Zero-initialise it. */
#ifndef ANALYSE_ANSWERS_DURATIONS_H
#define ANALYSE_ANSWERS_DURATIONS_H

#include <stdint.h>

enum {
    /* Each power of two is divided into 2^this many bins. */
    DURATION_BITS = 6,
    DURATION_BINS = (64 - DURATION_BITS) << DURATION_BITS,
};

struct durations {
    uint64_t counts[DURATION_BINS];
};

static inline void durations_add(struct durations *durations, int64_t duration) {
    uint64_t ns = duration > 0 ? (uint64_t)duration : 0;
    int shift = 63 - __builtin_clzll(ns | 1 << DURATION_BITS) - DURATION_BITS;
    durations->counts[((uint64_t)shift << DURATION_BITS) + (ns >> shift)]++;
}

/* The lowest duration, to within a bin, that no more than `most` events reach. */
static inline int64_t durations_threshold(const struct durations *durations, uint64_t most) {
    uint64_t count = 0;
    for (int bin = DURATION_BINS; bin--;) {
        if ((count += durations->counts[bin]) <= most)
            continue;
        int above = bin + 1, shift = above >> DURATION_BITS ? (above >> DURATION_BITS) - 1 : 0;
        return above == DURATION_BINS ? INT64_MAX
                                      : (int64_t)(above - (shift << DURATION_BITS)) << shift;
    }
    return 0;
}

#endif
