/* What the extension knows of each thread. Only that thread uses it, with or without the GIL. */
#ifndef PYTHON_THREAD_H
#define PYTHON_THREAD_H

#include "base/thread_local.h"
#include "python/fibers.h"
#include "python/tracer.h"

struct python_thread {
    /* Only if Python started the thread. A native one's state may be deleted unannounced. */
    PyThreadState *lasting_state;
    uint64_t skips_hook_in; /* a native thread's: the recording in which its operators do, or 0 */
    struct fiber_watch fibers;
    struct call_stack stack;
};

extern FAST_THREAD_LOCAL struct python_thread *python_thread;

struct python_thread *thread_create(void);
/* For a range that Python code asks for. The caller holds the GIL. */
opscope_range thread_begin_range(const struct opscope_range_info *info);

/* NULL if there is no memory. */
static inline struct python_thread *thread_get(void) {
    return LIKELY(python_thread) ? python_thread : thread_create();
}

/* NULL if Python does not know the thread. */
static inline PyThreadState *thread_state(const struct python_thread *thread) {
    return LIKELY(thread->lasting_state) ? thread->lasting_state : PyGILState_GetThisThreadState();
}

#endif
