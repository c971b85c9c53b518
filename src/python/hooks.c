/* What the interpreter calls: sys.monitoring's callbacks from Python 3.12, the profile hook before,
 * and the garbage collector's callback. opscope/_record/tracing.py registers them. */
#include "python/thread.h"

/* NULL while the tracer is off. */
static inline struct python_thread *traced_thread(void) {
    return tracer_detail() == TRACER_OFF ? NULL : thread_get();
}

#if PY_VERSION_HEX >= 0x030c0000

/* The frame that runs the code of the first argument, or NULL. */
static inline python_frame *event_frame(const struct python_thread *thread,
                                        PyObject *const *arguments, Py_ssize_t count,
                                        Py_ssize_t least) {
    if (!thread || count < least)
        return NULL;
    python_frame *frame =
        frame_innermost(LIKELY(thread->main_state) ? thread->main_state : PyThreadState_Get());
    return frame && (PyObject *)frame_code(frame) == arguments[0] ? frame : NULL;
}

static PyObject *on_enter(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    struct python_thread *thread = traced_thread();
    python_frame *frame = event_frame(thread, arguments, count, 1);
    if (frame)
        tracer_enter_code(&thread->stack, frame);
    Py_RETURN_NONE;
}

static PyObject *on_leave(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    struct python_thread *thread = traced_thread();
    python_frame *frame = event_frame(thread, arguments, count, 1);
    if (frame)
        tracer_leave_code(&thread->stack, frame);
    Py_RETURN_NONE;
}

/* The arguments are the code, the offset, the callable and its first argument. */
static const PyMethodDef *called_builtin(PyObject *const *arguments, PyObject **self) {
    PyObject *callable = arguments[2];
    if (PyFunction_Check(callable))
        return NULL;
    if (Py_IS_TYPE(callable, &PyMethodDescr_Type)) {
        *self = arguments[3];
        return ((PyMethodDescrObject *)callable)->d_method;
    }
    if (PyMethod_Check(callable))
        callable = PyMethod_GET_FUNCTION(callable);
    if (!PyCFunction_Check(callable))
        return NULL;
    *self = ((PyCFunctionObject *)callable)->m_self;
    return ((PyCFunctionObject *)callable)->m_ml;
}

static PyObject *on_call(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    PyObject *self;
    const PyMethodDef *method = count >= 4 ? called_builtin(arguments, &self) : NULL;
    struct python_thread *thread = method ? traced_thread() : NULL;
    python_frame *frame = event_frame(thread, arguments, count, 4);
    if (frame)
        tracer_enter_builtin(&thread->stack, frame, method, self);
    Py_RETURN_NONE;
}

static PyObject *on_builtin_return(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    struct python_thread *thread = traced_thread();
    python_frame *frame = event_frame(thread, arguments, count, 4);
    if (frame)
        tracer_leave_builtin(&thread->stack, frame);
    Py_RETURN_NONE;
}

/* Each tool has callbacks of its own, for all threads. */
bool hooks_keep(PyThreadState *state) {
    return true;
}

static void hook_threads(void) {}

#else

static void hook_thread(PyThreadState *state);

static int on_profile_event(PyObject *adopter, PyFrameObject *object, int event,
                            PyObject *argument) {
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
    }
    return 0;
}

static bool is_hooked(const PyThreadState *state) {
    /* Relaxed: another thread may set it, and this one does not always have the GIL. */
    return __atomic_load_n(&state->c_profilefunc, __ATOMIC_RELAXED) == on_profile_event;
}

static void forget_stack_if_unhooked(void) {
    if (python_thread && !is_hooked(PyThreadState_Get()))
        tracer_forget_stack(&python_thread->stack);
}

/* A thread has one hook, and tools such as cProfile leave it empty when they stop. This takes an
 * empty hook without the GIL, as far as that can be done; its first event does the rest. */
bool hooks_keep(PyThreadState *state) {
    if (!state || LIKELY(is_hooked(state)))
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
static void hook_threads(void) {
    for (PyThreadState *state = PyInterpreterState_ThreadHead(PyInterpreterState_Get()); state;
         state = PyThreadState_Next(state))
        if (is_hooked(state) || (!state->c_profilefunc && tracer_detail() != TRACER_OFF))
            hook_thread(state);
}

#endif

static PyObject *configure_tracer(PyObject *module, PyObject *arguments) {
    int detail;
    PyObject *module_call, *prefixes;
    if (!PyArg_ParseTuple(arguments, "iOO!", &detail, &module_call, &PyTuple_Type, &prefixes))
        return NULL;
    if (detail == TRACER_OFF && tracer_detail() == TRACER_OFF)
        Py_RETURN_NONE;
    if (traced_thread())
        hooks_keep(PyThreadState_Get());
    tracer_configure((enum tracer_detail)detail, module_call, prefixes);
    hook_threads();
    Py_RETURN_NONE;
}

static opscope_frame collection_frame;

/* Frames belong to one recording, so this is called at the start of each. */
static PyObject *prepare_for_collections(PyObject *module, PyObject *unused) {
    struct opscope_frame_info info = {
        .size = sizeof info, .name = "Python GC", .is_garbage_collection = true};
    collection_frame = opscope_frame_define(&info);
    Py_RETURN_NONE;
}

static PyObject *on_collection(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    struct python_thread *thread = thread_get();
    PyThreadState *state = PyThreadState_Get();
    if (!thread)
        Py_RETURN_NONE;
    /* A frame may be there before its event, so frames are added only if none is known. */
    if (tracer_detail() != TRACER_OFF && !state->tracing && hooks_keep(state) &&
        !tracer_confirm(&thread->stack, frame_current(state)) && !thread->stack.entries.count)
        tracer_catch_up(&thread->stack, frame_current(state));
    tracer_leave_collection(&thread->stack);
    if (count > 0 && PyUnicode_Check(arguments[0]) &&
        PyUnicode_CompareWithASCIIString(arguments[0], "start") == 0)
        tracer_enter_collection(&thread->stack, collection_frame);
    Py_RETURN_NONE;
}

int hooks_register(PyObject *module) {
    static PyMethodDef functions[] = {
#if PY_VERSION_HEX >= 0x030c0000
        {"on_enter", METHOD(on_enter), METH_FASTCALL, NULL},
        {"on_leave", METHOD(on_leave), METH_FASTCALL, NULL},
        {"on_call", METHOD(on_call), METH_FASTCALL, NULL},
        {"on_builtin_return", METHOD(on_builtin_return), METH_FASTCALL, NULL},
#else
        {"adopt_thread", adopt_thread, METH_VARARGS, NULL},
#endif
        {"configure_tracer", configure_tracer, METH_VARARGS, NULL},
        {"prepare_for_collections", prepare_for_collections, METH_NOARGS, NULL},
        {"on_collection", METHOD(on_collection), METH_FASTCALL, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions);
}
