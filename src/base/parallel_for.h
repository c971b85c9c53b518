/* Doing long jobs side by side, with one progress report and one cancellation for all. */
#ifndef BASE_PARALLEL_FOR_H
#define BASE_PARALLEL_FOR_H

#include "base/progress.h"

struct jobs {
    size_t count, most_at_once;
    /* It hears of how many are done, under the name `stage`; of a lone job, it hears the stages. */
    struct opscope_progress progress;
    const char *stage;
    /* On any thread. The report of its `progress` returns false after a cancellation. */
    void (*run)(void *context, size_t index, struct opscope_progress progress);
    void *context;
};

/* They are begun in order, at most one for each core. The only error is a cancellation. */
opscope_error *parallel_for(const struct jobs *jobs);

#endif
