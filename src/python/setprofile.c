/* Keeping the tracer from failing a tool that calls sys.setprofile.
 *
 * As we watch that call, Python reports its return to the tool's new hook, which saw no call. The
 * `profile` module then raises. So for that one call the C function is swapped for one that drops
 * the event. */
#include "python/hooks.h"

PyObject *setprofile_function; /* NULL if something else had replaced it */
static PyMethodDef *own_method, our_method;
static _Thread_local Py_tracefunc next_hook;

static int drop_return(PyObject *hook, PyFrameObject *frame, int event, PyObject *argument) {
    PyThreadState_Get()->c_profilefunc = next_hook;
    return event == PyTrace_C_RETURN ? 0 : next_hook(hook, frame, event, argument);
}

static PyObject *set_profile(PyObject *module, PyObject *hook) {
    setprofile_restore();
    PyObject *result = own_method->ml_meth(module, hook);
    PyThreadState *state = PyThreadState_Get();
    if (result && state->c_profilefunc) {
        next_hook = state->c_profilefunc;
        state->c_profilefunc = drop_return;
    }
    return result;
}

void setprofile_find(void) {
    PyObject *function = PySys_GetObject("setprofile");
    if (!function || !PyCFunction_CheckExact(function) || PyCFunction_GET_FLAGS(function) != METH_O)
        return;
    setprofile_function = Py_NewRef(function);
    own_method = ((PyCFunctionObject *)function)->m_ml;
    our_method = *own_method;
    our_method.ml_meth = set_profile;
}

void setprofile_intercept(void) {
    ((PyCFunctionObject *)setprofile_function)->m_ml = &our_method;
}

void setprofile_restore(void) {
    if (setprofile_function)
        ((PyCFunctionObject *)setprofile_function)->m_ml = own_method;
}
