#include "device/keeper.h"

#include "base/time_now.h"
#include "base/workers.h"
#include "device/intake.h"

enum {
    FLUSH_PERIOD_MS = 250,
    NS_PER_MS = 1000000,
    NS_PER_SECOND = 1000000000,
};

static struct keeper {
    pthread_mutex_t lock; /* guards the rest, and is not held while the driver runs */
    pthread_cond_t changed;
    pthread_t thread;
    const struct driver *driver; /* NULL while there is no thread */
    bool has_condition, flushes_regularly, is_stopping, is_stuck;
    keeper_work *asked;     /* until the thread takes it */
    bool is_awaited;        /* from the asking until the work ends, or its caller gives up */
    opscope_error *outcome; /* of the awaited work */
    opscope_error *error;   /* the first of all other work */
} keeper = {.lock = PTHREAD_MUTEX_INITIALIZER};

static struct timespec after_ms(uint32_t ms) {
    int64_t ns = clock_ns(CLOCK_MONOTONIC) + (int64_t)ms * NS_PER_MS;
    return (struct timespec){ns / NS_PER_SECOND, ns % NS_PER_SECOND};
}

/* False once the deadline has passed. */
static bool wait_for_change(const struct timespec *deadline) {
    return pthread_cond_timedwait(&keeper.changed, &keeper.lock, deadline) != ETIMEDOUT;
}

static opscope_error *run(keeper_work *work) {
    const struct driver *driver = keeper.driver;
    pthread_mutex_unlock(&keeper.lock);
    device_clock_look();
    opscope_error *error = work(driver);
    intake_write_lost();
    pthread_mutex_lock(&keeper.lock);
    return error;
}

static void run_asked(void) {
    keeper_work *work = keeper.asked;
    keeper.asked = NULL;
    opscope_error *error = run(work);
    /* If other work is asked for by now, the one who waits is waiting for that. */
    bool is_awaited = keeper.is_awaited && !keeper.asked;
    keep_first_error(is_awaited ? &keeper.outcome : &keeper.error, error);
    keeper.is_awaited &= !is_awaited;
}

static opscope_error *flush_unasked(const struct driver *driver) {
    return driver->flush ? driver->flush(false) : NULL;
}

static void *keep(void *unused) {
    pthread_setname_np(pthread_self(), "opscope flush");
    pthread_mutex_lock(&keeper.lock);
    while (!keeper.is_stopping) {
        struct timespec deadline = after_ms(FLUSH_PERIOD_MS);
        while (!keeper.is_stopping && !keeper.asked && wait_for_change(&deadline)) {
        }
        if (keeper.is_stopping)
            break;
        if (keeper.asked)
            run_asked();
        else if (keeper.flushes_regularly)
            keep_first_error(&keeper.error, run(flush_unasked));
        keeper.is_stuck = false;
        pthread_cond_broadcast(&keeper.changed);
    }
    if (keeper.asked)
        run_asked();
    keeper.driver = NULL;
    pthread_cond_broadcast(&keeper.changed);
    pthread_mutex_unlock(&keeper.lock);
    return NULL;
}

bool keeper_is_busy(void) {
    pthread_mutex_lock(&keeper.lock);
    bool is_busy = keeper.driver != NULL;
    pthread_mutex_unlock(&keeper.lock);
    return is_busy;
}

bool keeper_is_stuck(void) {
    pthread_mutex_lock(&keeper.lock);
    bool is_stuck = keeper.driver && keeper.is_stuck;
    pthread_mutex_unlock(&keeper.lock);
    return is_stuck;
}

static void make_condition(void) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&keeper.changed, &attributes);
    pthread_condattr_destroy(&attributes);
    keeper.has_condition = true;
}

opscope_error *keeper_start(const struct driver *driver) {
    pthread_mutex_lock(&keeper.lock);
    if (!keeper.has_condition)
        make_condition();
    opscope_error_free(keeper.error);
    keeper.error = NULL;
    keeper.flushes_regularly = keeper.is_stopping = keeper.is_stuck = false;
    bool has_started = workers_start_thread(&keeper.thread, keep, NULL);
    keeper.driver = has_started ? driver : NULL;
    pthread_mutex_unlock(&keeper.lock);
    return has_started ? NULL : error_system(EAGAIN, "cannot start a thread for the collector");
}

void keeper_flush_regularly(void) {
    pthread_mutex_lock(&keeper.lock);
    keeper.flushes_regularly = true;
    pthread_mutex_unlock(&keeper.lock);
}

static opscope_error *give_up(uint32_t timeout_ms) {
    keeper.is_stuck = true;
    return error_new(ETIMEDOUT,
                     "the %s collector's library did not answer within %g s; if it is only slow, "
                     "raise OPSCOPE_FLUSH_SECONDS",
                     keeper.driver->name, timeout_ms / 1000.0);
}

opscope_error *keeper_call(keeper_work *work, uint32_t timeout_ms) {
    pthread_mutex_lock(&keeper.lock);
    struct timespec deadline = after_ms(timeout_ms);
    keeper.asked = work;
    keeper.is_awaited = true;
    pthread_cond_broadcast(&keeper.changed);
    while (keeper.is_awaited && wait_for_change(&deadline)) {
    }
    opscope_error *error = keeper.is_awaited ? give_up(timeout_ms) : keeper.outcome;
    keeper.asked = NULL;
    keeper.outcome = NULL;
    keeper.is_awaited = false;
    pthread_mutex_unlock(&keeper.lock);
    return error;
}

opscope_error *keeper_stop(keeper_work *work, uint32_t timeout_ms) {
    pthread_mutex_lock(&keeper.lock);
    struct timespec deadline = after_ms(timeout_ms);
    keeper.asked = work;
    keeper.is_stopping = true;
    pthread_cond_broadcast(&keeper.changed);
    while (keeper.driver && wait_for_change(&deadline)) {
    }
    bool is_done = !keeper.driver;
    opscope_error *error = keeper.error;
    keeper.error = NULL;
    if (!is_done)
        keep_first_error(&error, give_up(timeout_ms));
    pthread_mutex_unlock(&keeper.lock);
    if (is_done)
        pthread_join(keeper.thread, NULL);
    else
        pthread_detach(keeper.thread);
    return error;
}

void keeper_after_fork(void) {
    keeper = (struct keeper){.lock = PTHREAD_MUTEX_INITIALIZER};
}
