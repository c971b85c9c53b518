/* The tracer's hook from Python 3.12: the callbacks of sys.monitoring. */
#include "python/hooks.h"

#if PY_VERSION_HEX >= 0x030c0000

/* The frame that runs the code of the first argument, or NULL. */
static inline python_frame *event_frame(const struct python_thread *thread,
                                        PyObject *const *arguments, Py_ssize_t count,
                                        Py_ssize_t least) {
    if (!thread || count < least)
        return NULL;
    python_frame *frame = frame_innermost(LIKELY(thread->lasting_state) ? thread->lasting_state
                                                                        : PyThreadState_Get());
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
    if (UNLIKELY(frame && arguments[2] == setprofile_function) &&
        !PyThreadState_Get()->c_profilefunc)
        setprofile_intercept();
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

void hooks_update(void) {}

PyMethodDef hooks_callbacks[] = {
    {"on_enter", METHOD(on_enter), METH_FASTCALL, NULL},
    {"on_leave", METHOD(on_leave), METH_FASTCALL, NULL},
    {"on_call", METHOD(on_call), METH_FASTCALL, NULL},
    {"on_builtin_return", METHOD(on_builtin_return), METH_FASTCALL, NULL},
    {0},
};

#endif
