/* For records that have no time: the n-th one of a task id belongs to the n-th run of that id.
 *
 * Ids come back in replays and after wraps, so a lost run or record would shift the rest. Where
 * only the oldest have aged out, both are counted from the end. After another loss, an id's records
 * are used only if none of them or of its runs can be among the lost. */
#ifndef READ_CANN_RUN_FINDER_H
#define READ_CANN_RUN_FINDER_H

#include "read/cann/stream.h"

struct run_link {
    const struct counted_run *run;
    uint32_t next;
    uint32_t runs, records; /* of its id, from here on; only the first link knows the records */
};

struct run_finder {
    struct cann *cann;
    struct task_id (*id_of)(const uint8_t *record);
    ARRAY(struct run_link) links; /* the first is the end of every chain */
    struct map firsts;            /* by (task, stream) */
    unsigned holes;               /* of the log and the records together */
    bool have_both_holes;
    uint64_t unmatched; /* how often there was no run, or no telling which */
};

/* It reads the stream to count its records, unless the log is whole and has a run for each. */
struct run_finder run_finder_start(struct cann *cann, struct part *part, const char *name,
                                   struct layout layout,
                                   struct task_id (*id_of)(const uint8_t *record));
/* NULL if the record has no run, or one in the warm-up. */
const struct counted_run *run_finder_next(struct run_finder *finder, const uint8_t *record);
void run_finder_free(struct run_finder *finder);

#endif
