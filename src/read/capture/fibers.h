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
};

/* Of one file. It stays empty for threads that have only the fiber 0. */
struct fiber_log {
    ARRAY(struct fiber_switch) switches; /* by thread, then row */
    ARRAY(uint64_t) fibers;
};

void fibers_decode(struct stream *stream, struct payload *payload);
/* For the latest row, which is a range that a ring's horizon has cut. */
void fibers_note_cut_range(struct stream *stream, uint64_t fiber);
/* Call it once the cut ranges have their rows. */
void fibers_reach_window(struct stream *stream);
/* All ranges must have their ends. */
void fibers_link_ranges(const struct fiber_log *log, struct model *model);
void fibers_free(struct fiber_log *log);

#endif
