/* Turning the tracer on and off, and the garbage collector's callback. */
#include "python/hooks.h"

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
    hooks_update();
    setprofile_restore(); /* a call with wrong arguments never gets to the function */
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
        {"configure_tracer", configure_tracer, METH_VARARGS, NULL},
        {"prepare_for_collections", prepare_for_collections, METH_NOARGS, NULL},
        {"on_collection", METHOD(on_collection), METH_FASTCALL, NULL},
        {0},
    };
    setprofile_find();
    return PyModule_AddFunctions(module, hooks_callbacks) |
           PyModule_AddFunctions(module, functions);
}
