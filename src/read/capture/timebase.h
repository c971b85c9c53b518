/* Turning a capture's ticks into Unix nanoseconds, along straight lines between its snapshots. */
#ifndef READ_CAPTURE_TIMEBASE_H
#define READ_CAPTURE_TIMEBASE_H

#include "read/capture/file.h"
#include "read/capture/reader.h"

/* Later than any real time, and small enough to add to. */
#define TIMEBASE_LATEST ((int64_t)1 << 62)

enum {
    TIMEBASE_SHIFT = 48
};

struct time_segment {
    uint64_t first_tick;
    int64_t first_ns;
    uint64_t scaled_ns_per_tick;
};

struct timebase {
    ARRAY(struct time_segment) segments;
};

/* Free `segments.items` even if this fails. */
opscope_error *timebase_init(struct timebase *timebase, const struct capture_file *file);

/* Moves it to the vendor's clock, if the file has the readings for that and they make sense. */
void timebase_follow(struct timebase *timebase, const struct capture_file *file,
                     const struct vendor_clock *clock);

/* `ticks` is not before the capture's start. `segment` starts at 0 and follows rising ticks. */
static inline int64_t timebase_ns(const struct timebase *timebase, size_t *segment,
                                  uint64_t ticks) {
    const struct time_segment *segments = timebase->segments.items;
    while (*segment + 1 < timebase->segments.count && ticks >= segments[*segment + 1].first_tick)
        ++*segment;
    const struct time_segment *line = &segments[*segment];
    __uint128_t elapsed =
        (__uint128_t)(ticks - line->first_tick) * line->scaled_ns_per_tick >> TIMEBASE_SHIFT;
    return elapsed < (uint64_t)(TIMEBASE_LATEST - line->first_ns)
               ? line->first_ns + (int64_t)elapsed
               : TIMEBASE_LATEST;
}

#endif
