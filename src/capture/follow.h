/* What a thread is inside, worked out from its records without keeping the events.
 *
 * A ring's writer follows each chunk that it has filled, and opens the next one with the result. So
 * every chunk of a ring can be read alone, and recording an event costs nothing more for it. */
#ifndef CAPTURE_FOLLOW_H
#define CAPTURE_FOLLOW_H

#include "base/pool.h"
#include "capture/payload.h"

/* Ticks count from the capture's start. Names and groups are rows of the follower's `texts`. */
struct followed_range {
    uint64_t ordinal, ticks;
    uint64_t end_ticks; /* in `crossing` */
    uint64_t fiber;
    uint32_t name, flags;
};

struct followed_call {
    uint64_t ticks;
    uint32_t frame;
    bool is_timed;
};

/* The latest of one group. Sends and receives are left out. */
struct followed_collective {
    uint64_t ticks;
    uint64_t count; /* of those that were followed */
    uint32_t group;
    struct buffer payload;
};

/* Zero-initialise it, and then set the first three members if they are wanted. */
struct follower {
    uint64_t boundary; /* the ranges that begin before it and end later go to `crossing` */
    /* Gets the frames, runs, problems, metadata and foreign ends, without their time. */
    void (*on_note)(void *context, uint8_t kind, uint64_t ticks, struct payload *payload);
    void *context;

    uint64_t ticks, range_count;
    uint32_t framework_thread, handle;
    struct pool texts;
    ARRAY(uint32_t) names, types;
    ARRAY(struct followed_range) open, crossing; /* the first is in order of ordinal */
    ARRAY(struct followed_call) stack;
    ARRAY(uint64_t) fibers; /* those that run; empty if the stream has named none */
    uint64_t fiber;         /* the innermost */
    ARRAY(struct followed_collective) collectives;
    bool out_of_memory;
};

/* VARINT_MAX readable bytes follow the records. False if one is malformed, or memory ran out. */
bool follow_records(struct follower *follower, struct text records);
/* Of followed ranges, which start with theirs, or of plain ordinals. */
int follow_compare_ordinals(const void *a, const void *b);
/* For a range that another thread has ended. */
void follow_end(struct follower *follower, uint64_t ordinal, uint64_t ticks);
/* Appends the records with which the stream's next chunk opens. */
void follow_write_opening(const struct follower *follower, struct buffer *out);
/* Whether the range's fiber is one of those that run. */
bool follower_runs(const struct follower *follower, const struct followed_range *range);
void follower_free(struct follower *follower);

static inline struct text follower_text(const struct follower *follower, uint32_t row) {
    return follower->texts.texts.items[row];
}

#endif
