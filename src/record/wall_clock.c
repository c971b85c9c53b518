#include "record/wall_clock.h"

#include "record/clock.h"

#include <string.h>

/* A device's clock may be off by so much, and records may be so far out of order. */
enum {
    SLACK_NS = 20000000
};

void wall_clock_start(struct wall_clock *clock, int64_t steady_offset) {
    int64_t now = clock_ns(CLOCK_MONOTONIC);
    int64_t offset = steady_offset ? steady_offset : clock_unix_offset_ns();
    *clock = (struct wall_clock){{{offset, now, now, 0}}, 1, steady_offset != 0};
}

void wall_clock_look(struct wall_clock *clock) {
    if (!clock->count)
        return;
    struct epoch *last = &clock->epochs[clock->count - 1];
    int64_t offset = clock_unix_offset_ns(), before = last->until;
    last->until = clock_ns(CLOCK_MONOTONIC);
    if (!capture_clock_step(last->offset, offset))
        return;
    struct epoch next = {offset, before, last->until, 0};
    if (clock->count == WALL_CLOCK_EPOCHS) /* the second is the oldest that can go */
        memmove(clock->epochs + 1, clock->epochs + 2, (--clock->count - 1) * sizeof next);
    clock->epochs[clock->count++] = next;
}

void wall_clock_aim(struct wall_clock *clock, int64_t capture_offset) {
    for (size_t at = 0; at < clock->count; at++)
        clock->epochs[at].shift = capture_clock_step(clock->epochs[at].offset, capture_offset);
}

/* Of the epochs in which the time can have been read, this takes the one that gives the earliest
 * result after `earlier`. With none, the vendor has kept its own count from the start. */
uint64_t wall_clock_convert_stepped(const struct wall_clock *clock, uint64_t time,
                                    uint64_t earlier) {
    uint64_t best = 0;
    for (size_t at = 0; at < clock->count; at++) {
        const struct epoch *epoch = &clock->epochs[at];
        bool is_kept = clock->is_steady && !at;
        int64_t moment = (int64_t)time - epoch->offset;
        int64_t until = clock->epochs[is_kept ? clock->count - 1 : at].until;
        if (moment < epoch->from - SLACK_NS || moment > until + SLACK_NS)
            continue;
        uint64_t result = time + (uint64_t)epoch->shift;
        if (is_kept)
            return result;
        bool is_in_order = result + SLACK_NS >= earlier, was_in_order = best + SLACK_NS >= earlier;
        if (!best || (is_in_order && was_in_order ? result < best : result > best))
            best = result;
    }
    return best ? best : time + (uint64_t)clock->epochs[0].shift;
}
