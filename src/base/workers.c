#include "base/workers.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>

enum {
    MAX_WORKERS = 64
};

struct job {
    void (*work)(void *context, bool is_caller);
    void *context;
};

static void *run_job(void *argument) {
    struct job *job = argument;
    job->work(job->context, false);
    return NULL;
}

static size_t usable_cores(void) {
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) != 0)
        return MAX_WORKERS; /* more cores than the set can hold */
    return (size_t)CPU_COUNT(&cores);
}

void workers_run(size_t wanted, void (*work)(void *context, bool is_caller), void *context) {
    struct job job = {work, context};
    pthread_t threads[MAX_WORKERS];
    size_t cores = usable_cores(), started = 0;

    /* The host's signals stay with the host's threads. */
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &previous);
    while (started + 1 < wanted && started + 1 < cores && started + 1 < MAX_WORKERS &&
           pthread_create(&threads[started], NULL, run_job, &job) == 0)
        started++;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);

    work(context, true);
    while (started)
        pthread_join(threads[--started], NULL);
}
