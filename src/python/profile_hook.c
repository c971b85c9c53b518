/* The tracer's hook before Python 3.12: each thread's one profile hook, which other tools want too.
 */
#include "python/hooks.h"

#if PY_VERSION_HEX < 0x030c0000

static void hook_thread(PyThreadState *state);

int on_profile_event(PyObject *adopter, PyFrameObject *object, int event, PyObject *argument) {
    struct python_thread *thread = traced_thread();
    if (UNLIKELY(!thread || !adopter)) {
        hook_thread(PyThreadState_Get());
        if (!thread)
            return 0;
    }
    python_frame *frame = frame_of_object(object);
    if (event == PyTrace_CALL) {
        tracer_enter_code(&thread->stack, frame);
    } else if (event == PyTrace_RETURN) {
        tracer_leave_code(&thread->stack, frame);
    } else if (event != PyTrace_C_CALL) {
        tracer_leave_builtin(&thread->stack, frame);
    } else if (PyCFunction_Check(argument)) {
        PyCFunctionObject *function = (PyCFunctionObject *)argument;
        tracer_enter_builtin(&thread->stack, frame, function->m_ml, function->m_self);
        if (UNLIKELY(argument == setprofile_function))
            setprofile_intercept();
    }
    return 0;
}

static void forget_stack_if_unhooked(void) {
    if (python_thread && !hooks_are_ours(PyThreadState_Get()))
        tracer_forget_stack(&python_thread->stack);
}

/* A thread has one hook, and tools such as cProfile leave it empty when they stop. This takes an
 * empty hook without the GIL, as far as that can be done; its first event does the rest. */
bool hooks_keep(PyThreadState *state) {
    if (!state || LIKELY(hooks_are_ours(state)))
        return true;
    tracer_forget_stack(&python_thread->stack);
    if (!frame_innermost(state))
        return true;
    Py_tracefunc none = NULL;
    if (!state->tracing &&
        __atomic_compare_exchange_n(&state->c_profilefunc, &none, on_profile_event, false,
                                    __ATOMIC_RELAXED, __ATOMIC_RELAXED))
        state->cframe->use_tracing = PY_VERSION_HEX >= 0x030b0000 ? 255 : 1;
    return false;
}

/* Set as a thread's profile function, this swaps itself for the C hook at its first event. It is
 * also what sys.getprofile() returns, so code that saves and restores the hook keeps it. A tool
 * that only passes its events on to it keeps the hook. */
static PyObject *adopt_thread(PyObject *self, PyObject *arguments) {
    PyThreadState *state = PyThreadState_Get();
    PyObject *hook = state->c_profileobj;
    if (!hook || !PyCFunction_Check(hook) || PyCFunction_GET_FUNCTION(hook) != adopt_thread)
        Py_RETURN_NONE;
    forget_stack_if_unhooked();
    hook_thread(state);
    struct python_thread *thread = traced_thread();
    if (thread)
        tracer_catch_up(&thread->stack, frame_current(state));
    Py_RETURN_NONE;
}

/* So the thread's calls end when a tool takes its hook, even if no range follows. */
static void on_adopter_dropped(PyObject *capsule) {
    forget_stack_if_unhooked();
}

static void hook_thread(PyThreadState *state) {
    static PyMethodDef method = {"adopt_thread", adopt_thread, METH_VARARGS, NULL};
    PyObject *capsule =
        tracer_detail() == TRACER_OFF ? NULL : PyCapsule_New(&method, NULL, on_adopter_dropped);
    int was_collecting = PyGC_Disable(); /* a finalizer could let the thread end */
    PyObject *adopter = capsule ? PyCFunction_New(&method, capsule) : NULL;
    if (was_collecting)
        PyGC_Enable();
    PyErr_Clear();
    if (_PyEval_SetProfile(state, adopter ? on_profile_event : NULL, adopter) < 0)
        PyErr_Clear();
    Py_XDECREF(adopter);
    Py_XDECREF(capsule);
}

/* A thread whose hook another tool has is left alone. */
void hooks_update(void) {
    for (PyThreadState *state = PyInterpreterState_ThreadHead(PyInterpreterState_Get()); state;
         state = PyThreadState_Next(state))
        if (hooks_are_ours(state) || (!state->c_profilefunc && tracer_detail() != TRACER_OFF))
            hook_thread(state);
}

PyMethodDef hooks_callbacks[] = {
    {"adopt_thread", adopt_thread, METH_VARARGS, NULL},
    {0},
};

#endif
