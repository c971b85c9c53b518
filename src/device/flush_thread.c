#include "device/flush_thread.h"

#include "base/time_now.h"
#include "base/workers.h"
#include "device/intake.h"

enum {
    FLUSH_PERIOD_MS = 250,
    NS_PER_MS = 1000000,
    NS_PER_SECOND = 1000000000,
};

static struct flush_thread {
    pthread_mutex_t lock; /* guards the rest, and is not held while the driver runs */
    pthread_cond_t changed;
    pthread_t thread;
    const struct driver *driver; /* NULL while there is no thread */
    bool has_condition, flushes_regularly, is_stopping, is_stuck;
    flush_thread_work *asked; /* until the thread takes it */
    bool is_awaited;          /* from the asking until the work ends, or its caller gives up */
    opscope_error *outcome;   /* of the awaited work */
    opscope_error *error;     /* the first of all other work */
} flush_thread = {.lock = PTHREAD_MUTEX_INITIALIZER};

static struct timespec after_ms(uint32_t ms) {
    int64_t ns = clock_ns(CLOCK_MONOTONIC) + (int64_t)ms * NS_PER_MS;
    return (struct timespec){ns / NS_PER_SECOND, ns % NS_PER_SECOND};
}

/* False once the deadline has passed. */
static bool wait_for_change(const struct timespec *deadline) {
    return pthread_cond_timedwait(&flush_thread.changed, &flush_thread.lock, deadline) != ETIMEDOUT;
}

static opscope_error *run(flush_thread_work *work) {
    const struct driver *driver = flush_thread.driver;
    pthread_mutex_unlock(&flush_thread.lock);
    device_clock_look();
    opscope_error *error = work(driver);
    intake_write_lost();
    pthread_mutex_lock(&flush_thread.lock);
    return error;
}

static void run_asked(void) {
    flush_thread_work *work = flush_thread.asked;
    flush_thread.asked = NULL;
    opscope_error *error = run(work);
    /* If other work is asked for by now, the one who waits is waiting for that. */
    bool is_awaited = flush_thread.is_awaited && !flush_thread.asked;
    keep_first_error(is_awaited ? &flush_thread.outcome : &flush_thread.error, error);
    flush_thread.is_awaited &= !is_awaited;
}

static opscope_error *flush_unasked(const struct driver *driver) {
    return driver->flush ? driver->flush(false) : NULL;
}

static void *keep(void *unused) {
    pthread_setname_np(pthread_self(), "opscope flush");
    pthread_mutex_lock(&flush_thread.lock);
    while (!flush_thread.is_stopping) {
        struct timespec deadline = after_ms(FLUSH_PERIOD_MS);
        while (!flush_thread.is_stopping && !flush_thread.asked && wait_for_change(&deadline)) {
        }
        if (flush_thread.is_stopping)
            break;
        if (flush_thread.asked)
            run_asked();
        else if (flush_thread.flushes_regularly)
            keep_first_error(&flush_thread.error, run(flush_unasked));
        flush_thread.is_stuck = false;
        pthread_cond_broadcast(&flush_thread.changed);
    }
    if (flush_thread.asked)
        run_asked();
    flush_thread.driver = NULL;
    pthread_cond_broadcast(&flush_thread.changed);
    pthread_mutex_unlock(&flush_thread.lock);
    return NULL;
}

bool flush_thread_is_busy(void) {
    pthread_mutex_lock(&flush_thread.lock);
    bool is_busy = flush_thread.driver != NULL;
    pthread_mutex_unlock(&flush_thread.lock);
    return is_busy;
}

bool flush_thread_is_stuck(void) {
    pthread_mutex_lock(&flush_thread.lock);
    bool is_stuck = flush_thread.driver && flush_thread.is_stuck;
    pthread_mutex_unlock(&flush_thread.lock);
    return is_stuck;
}

static void make_condition(void) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&flush_thread.changed, &attributes);
    pthread_condattr_destroy(&attributes);
    flush_thread.has_condition = true;
}

opscope_error *flush_thread_start(const struct driver *driver) {
    pthread_mutex_lock(&flush_thread.lock);
    if (!flush_thread.has_condition)
        make_condition();
    opscope_error_free(flush_thread.error);
    flush_thread.error = NULL;
    flush_thread.flushes_regularly = flush_thread.is_stopping = flush_thread.is_stuck = false;
    bool has_started = workers_start_thread(&flush_thread.thread, keep, NULL);
    flush_thread.driver = has_started ? driver : NULL;
    pthread_mutex_unlock(&flush_thread.lock);
    return has_started ? NULL : error_system(EAGAIN, "cannot start a thread for the collector");
}

void flush_thread_flush_regularly(void) {
    pthread_mutex_lock(&flush_thread.lock);
    flush_thread.flushes_regularly = true;
    pthread_mutex_unlock(&flush_thread.lock);
}

static opscope_error *give_up(uint32_t timeout_ms) {
    flush_thread.is_stuck = true;
    return error_new(ETIMEDOUT,
                     "the %s collector's library did not answer within %g s; if it is only slow, "
                     "raise OPSCOPE_FLUSH_SECONDS",
                     flush_thread.driver->name, timeout_ms / 1000.0);
}

opscope_error *flush_thread_call(flush_thread_work *work, uint32_t timeout_ms) {
    pthread_mutex_lock(&flush_thread.lock);
    struct timespec deadline = after_ms(timeout_ms);
    flush_thread.asked = work;
    flush_thread.is_awaited = true;
    pthread_cond_broadcast(&flush_thread.changed);
    while (flush_thread.is_awaited && wait_for_change(&deadline)) {
    }
    opscope_error *error = flush_thread.is_awaited ? give_up(timeout_ms) : flush_thread.outcome;
    flush_thread.asked = NULL;
    flush_thread.outcome = NULL;
    flush_thread.is_awaited = false;
    pthread_mutex_unlock(&flush_thread.lock);
    return error;
}

opscope_error *flush_thread_stop(flush_thread_work *work, uint32_t timeout_ms) {
    pthread_mutex_lock(&flush_thread.lock);
    struct timespec deadline = after_ms(timeout_ms);
    flush_thread.asked = work;
    flush_thread.is_stopping = true;
    pthread_cond_broadcast(&flush_thread.changed);
    while (flush_thread.driver && wait_for_change(&deadline)) {
    }
    bool is_done = !flush_thread.driver;
    opscope_error *error = flush_thread.error;
    flush_thread.error = NULL;
    if (!is_done)
        keep_first_error(&error, give_up(timeout_ms));
    pthread_mutex_unlock(&flush_thread.lock);
    if (is_done)
        pthread_join(flush_thread.thread, NULL);
    else
        pthread_detach(flush_thread.thread);
    return error;
}

void flush_thread_after_fork(void) {
    flush_thread = (struct flush_thread){.lock = PTHREAD_MUTEX_INITIALIZER};
}
