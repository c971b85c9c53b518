/* What the extension knows of each thread. Only that thread uses it, with or without the GIL. */
#ifndef PYTHON_THREAD_H
#define PYTHON_THREAD_H

#include "base/thread_local.h"
#include "python/fibers.h"
#include "python/tracer.h"

struct python_thread {
    PyThreadState *main_state; /* NULL on other threads, whose states may be deleted unannounced */
    struct fiber_watch fibers;
    struct call_stack stack;
};

extern FAST_THREAD_LOCAL struct python_thread *python_thread;

struct python_thread *thread_create(void);

/* NULL if there is no memory. */
static inline struct python_thread *thread_get(void) {
    return LIKELY(python_thread) ? python_thread : thread_create();
}

/* NULL if Python does not know the thread. */
static inline PyThreadState *thread_state(const struct python_thread *thread) {
    return LIKELY(thread->main_state) ? thread->main_state : PyGILState_GetThisThreadState();
}

#endif
