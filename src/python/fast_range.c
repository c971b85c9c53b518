/* Keeping PyTorch's _RecordFunctionFast from failing the job.
 *
 * Its __exit__ raises if the thread's profiler slot is filled and was empty at __enter__. The
 * bridge fills that slot at a thread's first operator, which may well be inside such a range. The
 * method's C function is swapped, and not its entry in the class, because a `with` block that is
 * already running has bound the method. */
#include "python/extension.h"

#include <sys/mman.h>
#include <unistd.h>

static PyCFunction strict_exit;

static PyObject *tolerant_exit(PyObject *self, PyObject *arguments) {
    PyObject *result = strict_exit(self, arguments);
    if (result || !PyErr_ExceptionMatches(PyExc_RuntimeError))
        return result;
    PyErr_Clear();
    Py_RETURN_NONE;
}

static bool make_writable(PyCFunction *place) {
    size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    char *page = (char *)place - (uintptr_t)place % page_bytes;
    return mprotect(page, page_bytes, PROT_READ | PROT_WRITE) == 0;
}

/* Returns whether the method now is as wanted. */
static PyObject *tolerate_unmatched_exit(PyObject *module, PyObject *arguments) {
    PyObject *descriptor;
    int is_wanted;
    if (!PyArg_ParseTuple(arguments, "Op", &descriptor, &is_wanted))
        return NULL;
    if (!Py_IS_TYPE(descriptor, &PyMethodDescr_Type))
        Py_RETURN_FALSE;
    PyMethodDef *method = ((PyMethodDescrObject *)descriptor)->d_method;
    if (method->ml_flags != METH_VARARGS || !make_writable(&method->ml_meth))
        Py_RETURN_FALSE;
    if (!strict_exit)
        strict_exit = method->ml_meth;
    method->ml_meth = is_wanted ? tolerant_exit : strict_exit;
    Py_RETURN_TRUE;
}

PyMethodDef fast_range_functions[] = {
    {"tolerate_unmatched_exit", tolerate_unmatched_exit, METH_VARARGS, NULL},
    {0},
};
