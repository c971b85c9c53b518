#include "base/parallel_for.h"

#include "base/workers.h"

#include <stdatomic.h>
#include <time.h>

enum {
    POLL_NS = 1000000
};

struct loop {
    const struct jobs *jobs;
    atomic_size_t next, done;
    atomic_bool is_cancelled;
};

static bool check_cancellation(void *context, const char *stage, uint64_t done, uint64_t total) {
    return !((struct loop *)context)->is_cancelled;
}

static bool report_to_caller(void *context, const char *stage, uint64_t done, uint64_t total) {
    struct loop *loop = context;
    const struct jobs *jobs = loop->jobs;
    const struct opscope_progress *caller = &jobs->progress;
    if (caller->report && !loop->is_cancelled)
        loop->is_cancelled = !(
            jobs->count > 1 ? caller->report(caller->context, jobs->stage, loop->done, jobs->count)
                            : caller->report(caller->context, stage, done, total));
    return !loop->is_cancelled;
}

static void work(void *context, bool is_caller) {
    struct loop *loop = context;
    const struct jobs *jobs = loop->jobs;
    struct opscope_progress progress = {is_caller ? report_to_caller : check_cancellation, loop};
    for (size_t at; (at = loop->next++) < jobs->count && progress.report(loop, "", 0, 0);
         loop->done++)
        jobs->run(jobs->context, at, progress);
    /* Only the caller's thread hears of a cancellation, so it listens until the others are done. */
    while (is_caller && loop->done < jobs->count && report_to_caller(loop, "", 0, 0))
        nanosleep(&(struct timespec){.tv_nsec = POLL_NS}, NULL);
}

opscope_error *parallel_for(const struct jobs *jobs) {
    struct loop loop = {.jobs = jobs};
    workers_run(jobs->most_at_once < jobs->count ? jobs->most_at_once : jobs->count, work, &loop);
    return loop.is_cancelled ? error_new(ECANCELED, "interrupted") : NULL;
}
