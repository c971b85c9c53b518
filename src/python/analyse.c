/* The binding of opscope_analyse(). */
#include "python/extension.h"

static PyObject *list_warnings(const opscope_profile *profile) {
    PyObject *warnings = PyList_New(0);
    for (size_t at = 0; warnings && profile && opscope_profile_warning(profile, at); at++) {
        PyObject *warning = PyUnicode_FromString(opscope_profile_warning(profile, at));
        if (!warning || PyList_Append(warnings, warning) < 0)
            Py_CLEAR(warnings);
        Py_XDECREF(warning);
    }
    return warnings;
}

/* It may run on a thread that Python has never seen. */
static void add_outcome(void *context, const struct opscope_outcome *outcome) {
    PyObject **outcomes = context;
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *row = Py_BuildValue("(yiyN)", outcome->capture,
                                  outcome->error ? opscope_error_code(outcome->error) : 0,
                                  outcome->error ? opscope_error_message(outcome->error) : "",
                                  list_warnings(outcome->profile));
    if (*outcomes && (!row || PyList_Append(*outcomes, row) < 0))
        Py_CLEAR(*outcomes);
    Py_XDECREF(row);
    PyGILState_Release(state);
}

static PyObject *analyse(PyObject *module, PyObject *arguments) {
    const char *path;
    PyObject *outcomes;
    struct opscope_open_options open = {.size = sizeof open};
    struct opscope_analyse_options options = {
        .size = sizeof options, .open = &open, .report = add_outcome, .context = &outcomes};
    if (!PyArg_ParseTuple(arguments, "yII|O&", &path, &options.tables, &options.jobs,
                          extension_convert_cann, &open.cann) ||
        !(outcomes = PyList_New(0)))
        return NULL;
    struct released_gil gil;
    open.progress = extension_release_gil(&gil);
    opscope_error *error = opscope_analyse(path, &options);
    PyEval_RestoreThread(gil.thread);
    if (!error)
        return outcomes ? outcomes : PyErr_NoMemory();
    Py_XDECREF(outcomes);
    return extension_result(error);
}

int analyse_register(PyObject *module) {
    static PyMethodDef functions[] = {{"analyse", analyse, METH_VARARGS, NULL}, {0}};
    return PyModule_AddFunctions(module, functions);
}
