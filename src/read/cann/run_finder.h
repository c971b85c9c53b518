/* For records that have no time: the n-th one of a task id belongs to the n-th run of that id. */
#ifndef READ_CANN_RUN_FINDER_H
#define READ_CANN_RUN_FINDER_H

#include "read/cann/decoder.h"

struct run_link {
    const struct counted_run *run;
    uint32_t next;
};

struct run_finder {
    struct cann *cann;
    ARRAY(struct run_link) links; /* the first is the end of every chain */
    struct map firsts;            /* by (task, stream) */
    uint64_t unmatched;           /* how often there was no further run */
};

struct run_finder run_finder_start(struct cann *cann, const struct part *part);
/* NULL if there is no further run, or if it was in the warm-up. */
const struct counted_run *run_finder_next(struct run_finder *finder, struct task_id id);
void run_finder_free(struct run_finder *finder);

#endif
