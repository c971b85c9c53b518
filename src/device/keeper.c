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
    uint32_t timeout_ms;
    bool flushes_regularly, is_stopping;
    uint64_t flushes_asked, flushes_done;
    opscope_error *error;
} keeper = {.lock = PTHREAD_MUTEX_INITIALIZER};

static struct timespec after_ms(uint32_t ms) {
    int64_t ns = clock_ns(CLOCK_MONOTONIC) + (int64_t)ms * NS_PER_MS;
    return (struct timespec){ns / NS_PER_SECOND, ns % NS_PER_SECOND};
}

/* False once the deadline has passed. */
static bool wait_for_change(const struct timespec *deadline) {
    return pthread_cond_timedwait(&keeper.changed, &keeper.lock, deadline) != ETIMEDOUT;
}

static void call_driver(opscope_error *(*function)(void)) {
    pthread_mutex_unlock(&keeper.lock);
    opscope_error *error = function();
    intake_write_lost();
    pthread_mutex_lock(&keeper.lock);
    keep_first_error(&keeper.error, error);
}

static void *keep(void *unused) {
    pthread_setname_np(pthread_self(), "opscope flush");
    pthread_mutex_lock(&keeper.lock);
    while (!keeper.is_stopping) {
        struct timespec deadline = after_ms(FLUSH_PERIOD_MS);
        while (!keeper.is_stopping && keeper.flushes_done == keeper.flushes_asked &&
               wait_for_change(&deadline)) {
        }
        uint64_t asked = keeper.flushes_asked;
        if (!keeper.is_stopping && keeper.driver->flush &&
            (keeper.flushes_regularly || asked != keeper.flushes_done))
            call_driver(keeper.driver->flush);
        keeper.flushes_done = asked;
        pthread_cond_broadcast(&keeper.changed);
    }
    call_driver(keeper.driver->stop);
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

static void make_condition(void) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&keeper.changed, &attributes);
    pthread_condattr_destroy(&attributes);
}

opscope_error *keeper_start(const struct driver *driver, uint32_t timeout_ms) {
    pthread_mutex_lock(&keeper.lock);
    if (!keeper.timeout_ms)
        make_condition();
    opscope_error_free(keeper.error);
    keeper.error = NULL;
    keeper.timeout_ms = timeout_ms ? timeout_ms : driver->usual_timeout_ms;
    keeper.flushes_regularly = keeper.is_stopping = false;
    keeper.flushes_asked = keeper.flushes_done = 0;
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

/* Releases the lock. */
static opscope_error *outcome(bool is_done) {
    opscope_error *error = keeper.error;
    keeper.error = NULL;
    if (!is_done)
        keep_first_error(&error, error_new(ETIMEDOUT,
                                           "the %s collector's library did not hand over its "
                                           "records within %g s; if it is only slow, raise "
                                           "OPSCOPE_FLUSH_SECONDS",
                                           keeper.driver->name, keeper.timeout_ms / 1000.0));
    pthread_mutex_unlock(&keeper.lock);
    return error;
}

opscope_error *keeper_flush(void) {
    pthread_mutex_lock(&keeper.lock);
    struct timespec deadline = after_ms(keeper.timeout_ms);
    uint64_t asked = ++keeper.flushes_asked;
    pthread_cond_broadcast(&keeper.changed);
    while (keeper.flushes_done < asked && wait_for_change(&deadline)) {
    }
    return outcome(keeper.flushes_done >= asked);
}

opscope_error *keeper_stop(void) {
    pthread_mutex_lock(&keeper.lock);
    struct timespec deadline = after_ms(keeper.timeout_ms);
    keeper.is_stopping = true;
    pthread_cond_broadcast(&keeper.changed);
    while (keeper.driver && wait_for_change(&deadline)) {
    }
    bool is_done = !keeper.driver;
    opscope_error *error = outcome(is_done);
    if (is_done)
        pthread_join(keeper.thread, NULL);
    else
        pthread_detach(keeper.thread);
    return error;
}

void keeper_after_fork(void) {
    keeper = (struct keeper){.lock = PTHREAD_MUTEX_INITIALIZER};
}
