/* Which ranges were suspended while their thread worked for another fiber, and their children. */
#ifndef READ_CAPTURE_FIBERS_H
#define READ_CAPTURE_FIBERS_H

#include "capture/payload.h"
#include "model/model.h"

struct stream;

/* From the thread's range `row` on, `count` of the log's fibers run, starting at `first`. */
struct fiber_switch {
    uint32_t thread, row;
    size_t first, count;
    int64_t after, until; /* the switch came between these times */
    int64_t work;         /* the first time at which these fibers may have done any, or NOT_ENDED */
};

struct doubted_range {
    uint32_t row;
    uint32_t doubts; /* opscope_doubt flags */
};

/* Of one file. It stays empty for threads that have only the fiber 0. */
struct fiber_log {
    ARRAY(struct fiber_switch) switches; /* by thread, then row and time */
    ARRAY(uint64_t) fibers;
    ARRAY(struct doubted_range) doubted;       /* by row */
    size_t first_api_call, first_memory_event; /* the file's, in the model */
};

void fibers_decode(struct stream *stream, struct payload *payload);
/* For the latest row, whose begin had those flags. */
void fibers_note_doubts(struct stream *stream, uint64_t flags);
/* For the latest row, which is a range that a ring's horizon has cut. */
void fibers_note_cut_range(struct stream *stream, uint64_t fiber);
/* Call it once the cut ranges have their rows. */
void fibers_reach_window(struct stream *stream);
void fibers_end_stream(struct stream *stream);
/* All ranges must have their ends, and all API calls their threads. */
void fibers_link_ranges(struct fiber_log *log, struct model *model);
void fibers_free(struct fiber_log *log);

#endif
