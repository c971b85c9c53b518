/* Putting a vendor's Unix times on the capture's clock, whatever steps the wall clock takes.
 *
 * A capture has one offset between Unix and monotonic time. The wall clock has another after each
 * step, and a record does not say which it was stamped with. The caller provides the locking. */
#ifndef RECORD_WALL_CLOCK_H
#define RECORD_WALL_CLOCK_H

#include "base/array.h"

#include <stdint.h>

enum {
    WALL_CLOCK_EPOCHS = 16
};

/* All zero converts nothing. */
struct wall_clock {
    struct epoch {
        int64_t offset;      /* Unix time less monotonic time */
        int64_t from, until; /* monotonic; it held at most for that long */
        int64_t shift;       /* to the capture's clock */
    } epochs[WALL_CLOCK_EPOCHS];
    size_t count;
    bool is_steady; /* the vendor goes on with the first offset */
};

/* `steady_offset` is that of the vendor's clock, or 0 if it reads the wall clock. */
void wall_clock_start(struct wall_clock *clock, int64_t steady_offset);
/* Notices a step. Call it often, and before converting new records. */
void wall_clock_look(struct wall_clock *clock);
void wall_clock_aim(struct wall_clock *clock, int64_t capture_offset);
/* `earlier` is a converted time that came before this one, or 0. It settles what a step makes
 * ambiguous. */
uint64_t wall_clock_convert_stepped(const struct wall_clock *clock, uint64_t time,
                                    uint64_t earlier);

static inline uint64_t wall_clock_convert(const struct wall_clock *clock, uint64_t time,
                                          uint64_t earlier) {
    if (UNLIKELY(!time)) /* a vendor's "unknown" */
        return 0;
    return LIKELY(clock->count <= 1) ? time + (uint64_t)clock->epochs[0].shift
                                     : wall_clock_convert_stepped(clock, time, earlier);
}

#endif
