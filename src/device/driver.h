/* What a native collector has to do for one vendor's library. Each keeps its state to itself. */
#ifndef DEVICE_DRIVER_H
#define DEVICE_DRIVER_H

#include "base/error.h"

#include <opscope/device.h>

/* All but `note_thread` run on the flush thread, and none overlaps another. */
struct driver {
    const char *name;
    uint32_t usual_timeout_ms;
    /* Finds the library and its functions. It changes nothing if `is_trial`. */
    opscope_error *(*load)(bool is_trial);
    /* On the job's thread before `prepare` and `start`, to read what the library keeps for each
     * thread. It must not wait for anything. May be NULL. */
    void (*note_thread)(void);
    bool has_steady_clock; /* its library reads device_clock_steady_ns() */
    /* The options last until `stop` has returned. */
    opscope_error *(*prepare)(const struct opscope_collector_options *options);
    opscope_error *(*start)(void);
    opscope_error *(*pause)(bool paused); /* may be NULL */
    /* The job runs on beside a flush that it has not asked for. May be NULL. */
    opscope_error *(*flush)(bool is_asked);
    /* Undoes whatever has been done since `prepare` began, and goes on after a failure. */
    opscope_error *(*stop)(void);
};

extern const struct driver acl_driver, mspti_driver, cupti_driver;

/* For work that goes on after a failure. */
static inline void keep_first_error(opscope_error **first, opscope_error *next) {
    *first = error_first(*first, next);
}

/* Tells opscope_mstx_is_heard() that a collector takes marks. */
void mstx_set_collecting(bool is_collecting);

#endif
