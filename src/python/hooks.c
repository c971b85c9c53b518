/* What the interpreter calls: sys.monitoring's callbacks from Python 3.12, the profile hook before,
 * and the garbage collector's callback. opscope/_tracing.py registers them. */
#include "python/tracer.h"

#if PY_VERSION_HEX >= 0x030c0000

static bool is_wanted(PyObject *const *arguments, Py_ssize_t count, Py_ssize_t least) {
    return tracer_detail() != TRACER_OFF && count >= least && PyCode_Check(arguments[0]);
}

static PyObject *on_enter(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    if (is_wanted(arguments, count, 1))
        tracer_enter_code((PyCodeObject *)arguments[0]);
    Py_RETURN_NONE;
}

static PyObject *on_leave(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    if (is_wanted(arguments, count, 1))
        tracer_leave_code((PyCodeObject *)arguments[0]);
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
    const PyMethodDef *method =
        is_wanted(arguments, count, 4) ? called_builtin(arguments, &self) : NULL;
    if (method)
        tracer_enter_builtin(method, self);
    Py_RETURN_NONE;
}

static PyObject *on_builtin_return(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    if (is_wanted(arguments, count, 4))
        tracer_leave_builtin();
    Py_RETURN_NONE;
}

#else

static int on_profile_event(PyObject *unused, PyFrameObject *frame, int event, PyObject *argument) {
    if (tracer_detail() == TRACER_OFF)
        return 0;
    if (event == PyTrace_CALL || event == PyTrace_RETURN) {
        PyCodeObject *code = PyFrame_GetCode(frame);
        (event == PyTrace_CALL ? tracer_enter_code : tracer_leave_code)(code);
        Py_DECREF(code);
    } else if (event != PyTrace_C_CALL) {
        tracer_leave_builtin();
    } else if (PyCFunction_Check(argument)) {
        PyCFunctionObject *function = (PyCFunctionObject *)argument;
        tracer_enter_builtin(function->m_ml, function->m_self);
    }
    return 0;
}

/* Set as a new thread's profile function, this swaps itself for the C hook at its first event. It
 * is also what sys.getprofile() returns, so code that saves and restores the hook keeps it. */
static PyObject *adopt_thread(PyObject *module, PyObject *arguments) {
    PyObject *self = PyObject_GetAttrString(module, "adopt_thread");
    if (!self)
        return NULL;
    tracer_forget_stack();
    bool is_on = tracer_detail() != TRACER_OFF;
    PyEval_SetProfile(is_on ? on_profile_event : NULL, is_on ? self : NULL);
    Py_DECREF(self);
    Py_RETURN_NONE;
}

/* Returns how many threads were left alone because another profiler has their hook. */
static PyObject *hook_threads(PyObject *module, PyObject *wanted) {
    PyObject *adopter = PyObject_GetAttrString(module, "adopt_thread");
    if (!adopter)
        return NULL;
    bool is_on = wanted == Py_True;
    long taken = 0;
    for (PyThreadState *thread = PyInterpreterState_ThreadHead(PyInterpreterState_Get()); thread;
         thread = PyThreadState_Next(thread)) {
        if (thread->c_profilefunc && thread->c_profileobj != adopter)
            taken++;
        else if (_PyEval_SetProfile(thread, is_on ? on_profile_event : NULL,
                                    is_on ? adopter : NULL) < 0)
            PyErr_Clear();
    }
    Py_DECREF(adopter);
    return PyLong_FromLong(taken);
}

#endif

static PyObject *configure_tracer(PyObject *module, PyObject *arguments) {
    int detail;
    PyObject *module_call, *prefixes;
    if (!PyArg_ParseTuple(arguments, "iOO!", &detail, &module_call, &PyTuple_Type, &prefixes))
        return NULL;
    tracer_configure((enum tracer_detail)detail, module_call, prefixes);
    Py_RETURN_NONE;
}

static opscope_frame collection_frame;
static bool is_in_collection;

/* Frames belong to one recording, so this is called at the start of each. */
static PyObject *prepare_for_collections(PyObject *module, PyObject *unused) {
    struct opscope_frame_info info = {
        .size = sizeof info, .name = "Python GC", .is_garbage_collection = true};
    collection_frame = opscope_frame_define(&info);
    is_in_collection = false;
    Py_RETURN_NONE;
}

static PyObject *on_collection(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    if (is_in_collection)
        opscope_call_leave();
    is_in_collection = count > 0 && PyUnicode_Check(arguments[0]) &&
                       PyUnicode_CompareWithASCIIString(arguments[0], "start") == 0;
    if (is_in_collection) {
        tracer_catch_up();
        opscope_call_enter(collection_frame, true);
    }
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
        {"hook_threads", hook_threads, METH_O, NULL},
#endif
        {"configure_tracer", configure_tracer, METH_VARARGS, NULL},
        {"prepare_for_collections", prepare_for_collections, METH_NOARGS, NULL},
        {"on_collection", METHOD(on_collection), METH_FASTCALL, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions);
}
