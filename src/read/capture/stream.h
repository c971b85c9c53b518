/* Decoding the records of one thread into the model. */
#ifndef READ_CAPTURE_STREAM_H
#define READ_CAPTURE_STREAM_H

#include "read/capture/inputs.h"
#include "read/capture/timebase.h"

/* The `end` of a range or call whose end has not been seen. */
#define NOT_ENDED INT64_MAX

/* The end of a range that began on another thread. */
struct foreign_end {
    uint64_t ordinal;
    int64_t time;
    uint32_t stream;
};

/* What the streams of one file share. */
struct capture_state {
    struct model *model;
    struct timebase timebase;
    int64_t from, to;  /* events outside this window are left out */
    int64_t last_time; /* the latest inside it */
    struct map frames; /* the file's ids to the model's */
    ARRAY(struct foreign_end) foreign_ends;
};

struct stack_entry {
    uint32_t stack;
    uint32_t call; /* NO_ROW if it is untimed, or the window has not begun */
    bool is_timed;
};

/* Set the first three members and zero the rest. */
struct stream {
    struct capture_state *capture;
    uint32_t thread; /* the model's last */
    uint64_t ticks;

    size_t time_segment;
    int64_t time;
    bool has_reached_window;
    uint64_t range_count;    /* all that began so far */
    uint64_t skipped_ranges; /* those that began before the window */
    uint32_t open_call;      /* the innermost, plus one */
    ARRAY(uint32_t) names;
    ARRAY(struct stack_entry) stack;
    struct input_decoder inputs;
};

/* Returns how many bytes were decoded: fewer than all if a record is malformed or cut off. */
size_t stream_decode(struct stream *stream, struct text records);
void stream_free(struct stream *stream);

#endif
