/* Each thread's state, and the hook that brings it up to date before a range begins. */
#include "python/thread.h"

#include "python/hooks.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

FAST_THREAD_LOCAL struct python_thread *python_thread;
static pthread_key_t exit_key;

static void free_thread(void *argument) {
    struct python_thread *thread = argument;
    python_thread = NULL;
    tracer_free_stack(&thread->stack);
    free(thread);
}

struct python_thread *thread_create(void) {
    int saved_errno = errno;
    struct python_thread *thread = calloc(1, sizeof *thread);
    if (thread && pthread_setspecific(exit_key, thread) == 0) {
        PyThreadState *state = PyGILState_GetThisThreadState();
        if (state && state->id == 1 && syscall(SYS_gettid) == getpid())
            thread->main_state = state;
        python_thread = thread;
    } else {
        free(thread);
    }
    errno = saved_errno;
    return python_thread;
}

__attribute__((noinline)) static bool catch_up(const struct opscope_range_info *info,
                                               uint64_t recording) {
    struct python_thread *thread = thread_get();
    if (!thread)
        return tracer_detail() == TRACER_OFF;
    PyThreadState *state = thread_state(thread);
    if (!fibers_are_known(&thread->fibers, state, info, recording))
        fibers_record(&thread->fibers, state, recording, thread->main_state != NULL);
    return tracer_detail() == TRACER_OFF ||
           (hooks_keep(state) && tracer_confirm(&thread->stack, frame_current(state)));
}

/* It runs for every operator, so the usual case calls nothing. */
static bool before_range(const struct opscope_range_info *info, uint64_t recording) {
    const struct python_thread *thread = python_thread;
    return LIKELY(thread && thread->main_state && tracer_detail() == TRACER_OFF &&
                  fibers_are_known(&thread->fibers, thread->main_state, info, recording)) ||
           catch_up(info, recording);
}

static PyObject *current_fiber(PyObject *module, PyObject *unused) {
    struct python_thread *thread = thread_get();
    return thread ? PyLong_FromUnsignedLongLong(fibers_innermost(
                        &thread->fibers, PyThreadState_Get(), thread->main_state != NULL))
                  : PyErr_NoMemory();
}

static void remove_range_hook(void) {
    opscope_range_set_hook(NULL);
}

int thread_register(PyObject *module) {
    static PyMethodDef functions[] = {
        {"current_fiber", current_fiber, METH_NOARGS, NULL},
        {0},
    };
    if ((errno = pthread_key_create(&exit_key, free_thread))) {
        PyErr_SetFromErrno(PyExc_OSError);
        return -1;
    }
    opscope_range_set_hook(before_range);
    Py_AtExit(remove_range_hook); /* a C program may record on after its interpreter is gone */
    return PyModule_AddFunctions(module, functions);
}
