/* ISA-L returns with the upper halves of the vector registers in use. Until they are cleared, some
 * Intel CPUs stall at each change between SSE and AVX code on that thread, in our code and in the
 * host's. */
#ifndef CODEC_AFTER_ISAL_H
#define CODEC_AFTER_ISAL_H

#ifdef __x86_64__
#include <immintrin.h>

__attribute__((target("avx"))) static inline void clear_upper_halves(void) {
    _mm256_zeroupper();
}
#endif

/* Call it after each function of ISA-L's that works on data. */
static inline void after_isal(void) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx"))
        clear_upper_halves();
#endif
}

#endif
