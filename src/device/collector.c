/* The life of the process's one native collector. */
#include "base/array.h"
#include "base/sized.h"
#include "device/intake.h"
#include "device/keeper.h"

#include <pthread.h>

static const struct driver *const drivers[] = {&cupti_driver, &mspti_driver, &acl_driver};

static struct collector {
    pthread_mutex_t lock; /* taken before all others */
    const struct driver *driver;
    bool takes_marks, is_started, is_paused;
    bool is_inherited; /* the parent of this process was collecting */
} collector = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void after_fork_in_child(void) {
    collector = (struct collector){.lock = PTHREAD_MUTEX_INITIALIZER,
                                   .is_inherited = collector.driver || collector.is_inherited};
    keeper_after_fork();
    intake_after_fork();
    mstx_set_collecting(false);
}

static void follow_forks(void) {
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

static void take_lock(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, follow_forks);
    pthread_mutex_lock(&collector.lock);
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

opscope_error *opscope_collector_check(const char *name) {
    const struct driver *driver;
    RETURN_IF_ERROR(find_driver(name, &driver));
    return driver->load(true);
}

static opscope_error *release(void) {
    mstx_set_collecting(false);
    opscope_error *error = keeper_stop();
    intake_set_state(INTAKE_CLOSED);
    device_stream_trim();
    collector.driver = NULL;
    collector.is_started = collector.is_paused = false;
    return error;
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
    if (keeper_is_busy())
        return error_new(EBUSY, "an earlier collector is still stuck in its vendor's library; "
                                "restart the process");
    RETURN_IF_ERROR(driver->load(false));
    RETURN_IF_ERROR(keeper_start(driver, options->timeout_ms));
    collector.driver = driver;
    collector.takes_marks = options->collect & OPSCOPE_COLLECT_MARKS && driver != &cupti_driver;
    intake_set_state(INTAKE_WARMING);
    opscope_error *error = driver->prepare(options);
    if (error)
        opscope_error_free(release());
    return error;
}

opscope_error *opscope_collector_prepare(const struct opscope_collector_options *given) {
    struct opscope_collector_options options;
    const struct driver *driver;
    RETURN_IF_ERROR(sized_read_options(&options, sizeof options, given));
    RETURN_IF_ERROR(find_driver(options.name, &driver));
    take_lock();
    return unlock(prepare(driver, &options));
}

static opscope_error *start(void) {
    if (!collector.driver || collector.is_started)
        return error_new(EINVAL, "no collector is waiting to start; prepare one first");
    /* What the warm-up left is told from the rest by when it arrives, and not by its times: a
     * device's clock can be off by enough to put the first kernels before the start. */
    RETURN_IF_ERROR(keeper_flush());
    intake_set_state(INTAKE_OPEN);
    RETURN_IF_ERROR(collector.driver->start());
    collector.is_started = true;
    mstx_set_collecting(collector.takes_marks);
    keeper_flush_regularly();
    return NULL;
}

opscope_error *opscope_collector_start(void) {
    take_lock();
    return unlock(start());
}

opscope_error *opscope_collector_pause(bool paused) {
    take_lock();
    if (!collector.is_started || collector.is_paused == paused)
        return unlock(NULL);
    if (!collector.driver->pause)
        return unlock(error_new(ENOTSUP, "the %s collector cannot pause; stop it instead",
                                collector.driver->name));
    collector.is_paused = paused;
    return unlock(collector.driver->pause(paused));
}

opscope_error *opscope_collector_flush(void) {
    take_lock();
    return unlock(collector.is_started ? keeper_flush() : NULL);
}

opscope_error *opscope_collector_stop(void) {
    take_lock();
    return unlock(collector.driver ? release() : NULL);
}
