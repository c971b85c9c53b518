#include "base/parallel_for.h"

#include "base/workers.h"

#include <stdatomic.h>
#include <time.h>

enum {
    POLL_NS = 1000000
};

struct sharing {
    const struct jobs *jobs;
    atomic_size_t next, done;
    atomic_bool is_cancelled;
};

static bool goes_on(void *context, const char *stage, uint64_t done, uint64_t total) {
    return !((struct sharing *)context)->is_cancelled;
}

static bool tell_caller(void *context, const char *stage, uint64_t done, uint64_t total) {
    struct sharing *sharing = context;
    const struct jobs *jobs = sharing->jobs;
    const struct opscope_progress *caller = &jobs->progress;
    if (caller->report && !sharing->is_cancelled)
        sharing->is_cancelled =
            !(jobs->count > 1
                  ? caller->report(caller->context, jobs->stage, sharing->done, jobs->count)
                  : caller->report(caller->context, stage, done, total));
    return !sharing->is_cancelled;
}

static void work(void *context, bool is_caller) {
    struct sharing *sharing = context;
    const struct jobs *jobs = sharing->jobs;
    struct opscope_progress progress = {is_caller ? tell_caller : goes_on, sharing};
    for (size_t at; (at = sharing->next++) < jobs->count && progress.report(sharing, "", 0, 0);
         sharing->done++)
        jobs->run(jobs->context, at, progress);
    /* Only the caller's thread hears of a cancellation, so it listens until the others are done. */
    while (is_caller && sharing->done < jobs->count && tell_caller(sharing, "", 0, 0))
        nanosleep(&(struct timespec){.tv_nsec = POLL_NS}, NULL);
}

opscope_error *parallel_for(const struct jobs *jobs) {
    struct sharing sharing = {.jobs = jobs};
    workers_run(jobs->most_at_once < jobs->count ? jobs->most_at_once : jobs->count, work,
                &sharing);
    return sharing.is_cancelled ? error_new(ECANCELED, "interrupted") : NULL;
}
