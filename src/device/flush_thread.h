/* The thread that calls a vendor's library, so that a call which never returns costs the job only
 * a time limit. It also flushes by itself, which bounds what a crash loses.
 *
 * Calls must not overlap. */
#ifndef DEVICE_FLUSH_THREAD_H
#define DEVICE_FLUSH_THREAD_H

#include "device/driver.h"

typedef opscope_error *flush_thread_work(const struct driver *driver);

/* Whether its thread is alive, which it is until the work given to flush_thread_stop() has
 * returned. */
bool flush_thread_is_busy(void);
opscope_error *flush_thread_start(const struct driver *driver);
/* Gives the work's error, or ETIMEDOUT. Work that has begun goes on after the time limit, so it
 * must use nothing of the caller's. */
opscope_error *flush_thread_call(flush_thread_work *work, uint32_t timeout_ms);
/* Whether work that passed its time limit is still running. */
bool flush_thread_is_stuck(void);
void flush_thread_flush_regularly(void);
/* Ends the thread with `work`, which runs however late, and may be NULL. Also gives the first error
 * of the work that nobody waited for. */
opscope_error *flush_thread_stop(flush_thread_work *work, uint32_t timeout_ms);
void flush_thread_after_fork(void);

#endif
