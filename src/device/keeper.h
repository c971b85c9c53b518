/* The thread that flushes and stops a vendor's library, so that a call which never returns costs
 * the job only a time limit. It also flushes by itself, which bounds what a crash loses.
 *
 * Calls must not overlap. */
#ifndef DEVICE_KEEPER_H
#define DEVICE_KEEPER_H

#include "device/driver.h"

/* Whether its thread is alive, which it is until the driver's `stop` has returned. */
bool keeper_is_busy(void);
opscope_error *keeper_start(const struct driver *driver, uint32_t timeout_ms);
void keeper_flush_regularly(void);
opscope_error *keeper_flush(void);
/* Also gives the first error of the flushes that nobody waited for. */
opscope_error *keeper_stop(void);
void keeper_after_fork(void);

#endif
