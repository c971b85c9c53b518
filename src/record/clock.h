/* The cheapest steady clock of this machine. Readers turn its ticks into nanoseconds. */
#ifndef RECORD_CLOCK_H
#define RECORD_CLOCK_H

#include "base/array.h"
#include "base/time_now.h"
#include "capture/format.h"

/* Set once by clock_choose(), before any thread records. */
extern enum capture_clock clock_kind;

/* The processor's counter, or 0 if it has none that we know. */
static inline uint64_t clock_counter(void) {
    uint64_t ticks = 0;
#if defined(__x86_64__)
    ticks = __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
#endif
    return ticks;
}

static inline uint64_t clock_ticks(void) {
    if (LIKELY(clock_kind != CAPTURE_CLOCK_MONOTONIC))
        return clock_counter();
    return (uint64_t)clock_ns(CLOCK_MONOTONIC);
}

/* Returns the first snapshot on that clock. Calls of this and the next must not overlap. */
struct clock_snapshot clock_choose(void);
/* The same, but waits until that is old enough to give the tick rate together with any later one.
 */
struct clock_snapshot clock_prepare(void);
struct clock_snapshot clock_take_snapshot(void);
struct raw_snapshot clock_take_raw_snapshot(void);
/* Unix time less monotonic time. */
int64_t clock_unix_offset_ns(void);

#endif
