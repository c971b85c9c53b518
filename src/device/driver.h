/* What a native collector has to do for one vendor's library. Each keeps its state to itself. */
#ifndef DEVICE_DRIVER_H
#define DEVICE_DRIVER_H

#include "base/error.h"

#include <opscope/device.h>

/* `flush` and `stop` run on the keeper's thread, and the rest on the caller's. Only `pause` may
 * overlap another call, which is `flush`. */
struct driver {
    const char *name;
    uint32_t usual_timeout_ms;
    /* Finds the library and its functions. It changes nothing if `is_trial`. */
    opscope_error *(*load)(bool is_trial);
    opscope_error *(*prepare)(const struct opscope_collector_options *options);
    opscope_error *(*start)(void);
    opscope_error *(*pause)(bool paused); /* may be NULL */
    opscope_error *(*flush)(void);        /* may be NULL */
    /* Undoes whatever has been done since `load`, and goes on after a failure. */
    opscope_error *(*stop)(void);
};

extern const struct driver acl_driver, mspti_driver, cupti_driver;

/* For work that goes on after a failure. */
static inline void keep_first_error(opscope_error **first, opscope_error *next) {
    if (*first)
        opscope_error_free(next);
    else
        *first = next;
}

/* Tells opscope_mstx_is_heard() that a collector takes marks. */
void mstx_set_collecting(bool is_collecting);

#endif
