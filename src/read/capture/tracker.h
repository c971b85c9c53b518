/* Following all the streams of a capture file, and going on from there when it has grown. */
#ifndef READ_CAPTURE_TRACKER_H
#define READ_CAPTURE_TRACKER_H

#include "base/map.h"
#include "capture/follow.h"
#include "read/capture/file.h"

/* The end of a range that began in `stream`, from another thread. */
struct followed_end {
    uint64_t ordinal, ticks;
    uint32_t stream;
};

struct tracked_stream {
    struct follower follower;
    struct chunk_header chunk; /* the latest that was followed */
    size_t followed_bytes;     /* of that chunk's records */
    bool is_chunk_done, is_broken;
    bool is_present; /* the file had a chunk of it at the last update */
};

/* Zero-initialise it, and then set the first three members if they are wanted. */
struct tracker {
    uint64_t boundary; /* these are a follower's */
    void (*on_note)(void *context, uint8_t kind, struct payload *payload);
    void *context;

    ARRAY(struct tracked_stream) streams;
    struct map rows;                         /* from a stream's number */
    ARRAY(struct followed_end) foreign_ends; /* whose begins may still turn up */
    uint64_t foreign_horizon;
    struct buffer records;
    bool out_of_memory;
};

/* Takes in what is new. A damaged stream is followed no further, which is no error. */
opscope_error *tracker_update(struct tracker *tracker, struct capture_file *file);
/* NULL if the stream was not seen. */
struct follower *tracker_find(const struct tracker *tracker, uint32_t stream);
void tracker_free(struct tracker *tracker);

/* False for an open range whose end on another thread may have been overwritten. */
static inline bool tracker_trusts(const struct tracker *tracker,
                                  const struct followed_range *range) {
    return !(range->flags & BEGIN_ASYNC) || range->ticks >= tracker->foreign_horizon;
}

#endif
