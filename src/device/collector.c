/* The life of the process's one native collector. */
#include "base/array.h"
#include "base/sized.h"
#include "device/flush_thread.h"
#include "device/intake.h"

#include <pthread.h>
#include <stdlib.h>

/* A library's first use loads and instruments all of the job's device code. */
enum {
    USUAL_START_TIMEOUT_MS = 120000
};

static const struct driver *const drivers[] = {&cupti_driver, &mspti_driver, &acl_driver};

static struct collector {
    pthread_mutex_t lock; /* taken before all others */
    const struct driver *driver;
    uint32_t timeout_ms, start_timeout_ms;
    bool takes_marks, is_started;
    bool is_inherited; /* the parent of this process was collecting */
} collector = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* What the flush thread's work uses, and may go on using after a time limit. Others change it only
 * while there is no flush thread. */
static struct {
    struct opscope_collector_options options;
    char *domains, *folder, *host_system;
    bool has_prepared, is_paused;
} kept;

static void after_fork_in_child(void) {
    collector = (struct collector){.lock = PTHREAD_MUTEX_INITIALIZER,
                                   .is_inherited = collector.driver || collector.is_inherited};
    flush_thread_after_fork();
    intake_after_fork();
    mstx_set_collecting(false);
}

__attribute__((constructor)) static void follow_forks(void) {
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

static opscope_error *unlock(opscope_error *error) {
    pthread_mutex_unlock(&collector.lock);
    return error;
}

static opscope_error *find_driver(const char *name, const struct driver **driver) {
    for (size_t at = 0; name && at < COUNT_OF(drivers); at++) {
        *driver = drivers[at];
        if (strcmp(name, drivers[at]->name) == 0)
            return NULL;
    }
    return error_new(EINVAL, "'%s' is no native collector; use cupti, mspti or acl",
                     name ? name : "");
}

static opscope_error *try_driver(const struct driver *driver) {
    return driver->load(true);
}

static opscope_error *load_driver(const struct driver *driver) {
    return driver->load(false);
}

static opscope_error *prepare_driver(const struct driver *driver) {
    kept.has_prepared = true;
    device_clock_start(driver->has_steady_clock);
    return driver->prepare(&kept.options);
}

static opscope_error *start_driver(const struct driver *driver) {
    return driver->start();
}

static opscope_error *set_paused(const struct driver *driver, bool paused) {
    bool is_change = kept.is_paused != paused;
    kept.is_paused = paused;
    return is_change ? driver->pause(paused) : NULL;
}

static opscope_error *pause_driver(const struct driver *driver) {
    return set_paused(driver, true);
}

static opscope_error *resume_driver(const struct driver *driver) {
    return set_paused(driver, false);
}

static opscope_error *flush_driver(const struct driver *driver) {
    return driver->flush ? driver->flush(true) : NULL;
}

static opscope_error *stop_driver(const struct driver *driver) {
    return kept.has_prepared ? driver->stop() : NULL;
}

static opscope_error *check_not_stuck(void) {
    return flush_thread_is_busy() ? error_new(EBUSY, "an earlier collector is still stuck in its "
                                                     "vendor's library; restart the process")
                                  : NULL;
}

static opscope_error *check(const struct driver *driver) {
    if (collector.driver)
        return driver == collector.driver ? NULL : try_driver(driver);
    RETURN_IF_ERROR(check_not_stuck());
    RETURN_IF_ERROR(flush_thread_start(driver));
    return flush_thread_stop(try_driver, USUAL_START_TIMEOUT_MS);
}

opscope_error *opscope_collector_check(const char *name) {
    const struct driver *driver;
    RETURN_IF_ERROR(find_driver(name, &driver));
    pthread_mutex_lock(&collector.lock);
    return unlock(check(driver));
}

static opscope_error *release(void) {
    mstx_set_collecting(false);
    /* A library that got stuck before the start has nothing to wait for, and that has been told. */
    bool is_abandoned = !collector.is_started && flush_thread_is_stuck();
    opscope_error *error = flush_thread_stop(stop_driver, is_abandoned ? 0 : collector.timeout_ms);
    intake_set_state(INTAKE_CLOSED);
    /* A library that is stuck in the midst of a buffer has the stream's lock. */
    if (!flush_thread_is_busy())
        device_stream_trim();
    collector.driver = NULL;
    collector.is_started = false;
    if (is_abandoned)
        opscope_error_free(error);
    return is_abandoned ? NULL : error;
}

static bool keep_text(char **copy, const char **text) {
    free(*copy);
    *copy = *text ? strdup(*text) : NULL;
    bool is_kept = *copy || !*text;
    *text = *copy;
    return is_kept;
}

static bool keep_options(const struct driver *driver,
                         const struct opscope_collector_options *options) {
    kept.options = *options;
    kept.options.name = driver->name;
    kept.has_prepared = kept.is_paused = false;
    return keep_text(&kept.domains, &kept.options.domains) &&
           keep_text(&kept.folder, &kept.options.folder) &&
           keep_text(&kept.host_system, &kept.options.host_system);
}

static opscope_error *call_for_this_thread(flush_thread_work *work) {
    if (collector.driver->note_thread)
        collector.driver->note_thread();
    return flush_thread_call(work, collector.start_timeout_ms);
}

static opscope_error *prepare(const struct driver *driver,
                              const struct opscope_collector_options *options) {
    if (collector.driver)
        return error_new(EBUSY,
                         "the %s collector is already running in this process; stop it first",
                         collector.driver->name);
    if (collector.is_inherited)
        return error_new(EBUSY, "this process was forked while its parent collected device "
                                "activity; start it with the spawn method");
    RETURN_IF_ERROR(check_not_stuck());
    if (!keep_options(driver, options))
        return error_no_memory();
    RETURN_IF_ERROR(flush_thread_start(driver));
    collector.driver = driver;
    collector.timeout_ms = options->timeout_ms ? options->timeout_ms : driver->usual_timeout_ms;
    collector.start_timeout_ms = options->timeout_ms ? options->timeout_ms : USUAL_START_TIMEOUT_MS;
    collector.takes_marks = options->collect & OPSCOPE_COLLECT_MARKS && driver != &cupti_driver;
    intake_set_state(INTAKE_WARMING);
    opscope_error *error = flush_thread_call(load_driver, collector.start_timeout_ms);
    if (!error)
        error = call_for_this_thread(prepare_driver);
    if (error)
        opscope_error_free(release());
    return error;
}

opscope_error *opscope_collector_prepare(const struct opscope_collector_options *given) {
    struct opscope_collector_options options;
    const struct driver *driver;
    RETURN_IF_ERROR(sized_read_options(&options, sizeof options, given));
    RETURN_IF_ERROR(find_driver(options.name, &driver));
    pthread_mutex_lock(&collector.lock);
    return unlock(prepare(driver, &options));
}

static opscope_error *start(void) {
    if (!collector.driver || collector.is_started)
        return error_new(EINVAL, "no collector is waiting to start; prepare one first");
    /* What the warm-up left is told from the rest by when it arrives, and not by its times: a
     * device's clock can be off by enough to put the first kernels before the start. */
    RETURN_IF_ERROR(flush_thread_call(flush_driver, collector.timeout_ms));
    intake_set_state(INTAKE_OPEN);
    RETURN_IF_ERROR(call_for_this_thread(start_driver));
    collector.is_started = true;
    mstx_set_collecting(collector.takes_marks);
    flush_thread_flush_regularly();
    return NULL;
}

opscope_error *opscope_collector_start(void) {
    pthread_mutex_lock(&collector.lock);
    return unlock(start());
}

opscope_error *opscope_collector_pause(bool paused) {
    pthread_mutex_lock(&collector.lock);
    if (!collector.is_started || (!collector.driver->pause && !paused))
        return unlock(NULL);
    if (!collector.driver->pause)
        return unlock(error_new(ENOTSUP, "the %s collector cannot pause; stop it instead",
                                collector.driver->name));
    return unlock(flush_thread_call(paused ? pause_driver : resume_driver, collector.timeout_ms));
}

opscope_error *opscope_collector_flush(void) {
    pthread_mutex_lock(&collector.lock);
    return unlock(collector.is_started ? flush_thread_call(flush_driver, collector.timeout_ms)
                                       : NULL);
}

opscope_error *opscope_collector_stop(void) {
    pthread_mutex_lock(&collector.lock);
    return unlock(collector.driver ? release() : NULL);
}
