/* How the interpreter reports to the tracer: monitoring.c or profile_hook.c, by Python's version.
 * opscope/_record/tracing.py registers the callbacks. */
#ifndef PYTHON_HOOKS_H
#define PYTHON_HOOKS_H

#include "python/thread.h"

extern PyMethodDef hooks_callbacks[];
/* After the tracer was turned on or off. */
void hooks_update(void);
/* Whether the calling thread still reports to the tracer; if not, it does again once it can. It
 * needs no GIL. */
bool hooks_keep(PyThreadState *state);

#if PY_VERSION_HEX < 0x030c0000
int on_profile_event(PyObject *adopter, PyFrameObject *object, int event, PyObject *argument);

static inline bool hooks_are_ours(const PyThreadState *state) {
    /* Relaxed: another thread may set it, and this one does not always have the GIL. */
    return __atomic_load_n(&state->c_profilefunc, __ATOMIC_RELAXED) == on_profile_event;
}
#else
static inline bool hooks_are_ours(const PyThreadState *state) {
    return true;
}
#endif

/* In setprofile.c. Intercept a call of that function from its event; this holds for one call. */
extern PyObject *setprofile_function;
void setprofile_find(void);
void setprofile_intercept(void);
void setprofile_restore(void);

/* NULL while the tracer is off. */
static inline struct python_thread *traced_thread(void) {
    return tracer_detail() == TRACER_OFF ? NULL : thread_get();
}

#endif
