/* The base of opscope.record_function: a range that costs no Python frame. */
#include "python/thread.h"

#include <dlfcn.h>
#include <structmember.h>

struct range_object {
    PyObject_HEAD
    PyObject *name, *args;
    opscope_range range;
    PyObject *stand_in; /* PyTorch's own range, while that is open in place of ours */
};

/* Another observer of PyTorch wants our ranges too, and our callback records them from there. */
static bool goes_through_torch;
/* PyTorch's execution trace wants them, whether or not a profiler runs. */
static bool is_execution_traced;

/* The globals of torch.autograd.profiler, or NULL while it is not imported. */
static PyObject *torch_profiler_globals(void) {
    static PyObject *globals;
    if (!globals) {
        PyObject *module =
            PyDict_GetItemString(PyImport_GetModuleDict(), "torch.autograd.profiler");
        globals = module && PyModule_Check(module) ? Py_NewRef(PyModule_GetDict(module)) : NULL;
    }
    return globals;
}

static bool is_torch_profiling(void) {
    static PyObject *flag;
    PyObject *globals = torch_profiler_globals();
    if (!flag && !(flag = PyUnicode_InternFromString("_is_profiler_enabled")))
        PyErr_Clear();
    return globals && flag && PyDict_GetItem(globals, flag) == Py_True;
}

/* torch.jit.trace puts PyTorch's ranges into its graph. Asking through Python would cost more than
 * a range does, so this calls getTracingState(), which gives the thread's shared_ptr. */
static bool is_jit_tracing(void) {
    static void *const *(*get_state)(void);
    static bool has_looked;
    if (!has_looked && torch_profiler_globals()) {
        void *library = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
        if (library)
            *(void **)&get_state = dlsym(library, "_ZN5torch3jit6tracer15getTracingStateEv");
        has_looked = true;
    }
    return get_state && *get_state();
}

static bool enter_stand_in(struct range_object *self) {
    PyObject *globals = torch_profiler_globals();
    PyObject *type = globals ? PyDict_GetItemString(globals, "record_function") : NULL;
    PyObject *range =
        type ? PyObject_CallFunctionObjArgs(type, self->name, self->args, NULL) : NULL;
    PyObject *entered = range ? PyObject_CallMethod(range, "__enter__", NULL) : NULL;
    Py_XDECREF(entered);
    if (entered)
        Py_XSETREF(self->stand_in, range);
    else
        Py_XDECREF(range);
    return !PyErr_Occurred();
}

/* `owner` receives a reference if the text needed a copy. */
static const char *utf8_of(PyObject *string, size_t *length, PyObject **owner) {
    Py_ssize_t size = 0;
    const char *bytes = PyUnicode_AsUTF8AndSize(string, &size);
    if (!bytes) {
        PyErr_Clear();
        if ((*owner = extension_encode(string))) {
            bytes = PyBytes_AS_STRING(*owner);
            size = PyBytes_GET_SIZE(*owner);
        }
    }
    *length = (size_t)size;
    return bytes;
}

static bool begin_range(struct range_object *self) {
    PyObject *name_copy = NULL, *args_copy = NULL;
    struct opscope_input input = {.kind = OPSCOPE_INPUT_TEXT};
    struct opscope_range_info info = {.size = sizeof info, .scope = OPSCOPE_SCOPE_USER};
    info.name = utf8_of(self->name, &info.name_length, &name_copy);
    if (info.name && self->args != Py_None) {
        size_t length;
        input.as.text = utf8_of(self->args, &length, &args_copy);
        input.count = (uint32_t)length;
        info.inputs = &input;
        info.input_count = 1;
    }
    bool is_ready = info.name && (!info.input_count || input.as.text);
    if (is_ready)
        self->range = thread_begin_range(&info);
    Py_XDECREF(name_copy);
    Py_XDECREF(args_copy);
    return is_ready;
}

static PyObject *range_enter(struct range_object *self, PyObject *unused) {
    /* Entering it again ends the earlier range, as in PyTorch; that would otherwise never end. */
    if (self->range.stream) {
        opscope_range_end(self->range);
        self->range = (opscope_range){0};
    }
    bool is_recording = opscope_record_is_on();
    if (is_execution_traced || is_jit_tracing() ||
        (is_recording ? goes_through_torch : is_torch_profiling()))
        return enter_stand_in(self) ? Py_NewRef(self) : NULL;
    return !is_recording || begin_range(self) ? Py_NewRef(self) : NULL;
}

static PyObject *range_exit(struct range_object *self, PyObject *const *arguments,
                            Py_ssize_t count) {
    opscope_range_end(self->range);
    self->range = (opscope_range){0};
    PyObject *stand_in = self->stand_in;
    if (!stand_in)
        Py_RETURN_NONE;
    self->stand_in = NULL;
    PyObject *result = PyObject_CallMethod(stand_in, "__exit__", "OOO", Py_None, Py_None, Py_None);
    Py_DECREF(stand_in);
    return result;
}

static bool set_fields(struct range_object *self, PyObject *name, PyObject *args) {
    if (!PyUnicode_Check(name) || (args != Py_None && !PyUnicode_Check(args))) {
        AUTO_DECREF PyObject *problems = PyImport_ImportModule("opscope._problems");
        AUTO_DECREF PyObject *type =
            problems ? PyObject_GetAttrString(problems, "RangeError") : NULL;
        if (type)
            PyErr_SetString(
                type,
                "record_function takes a name, and optionally args, which must both be strings");
        return false;
    }
    Py_XSETREF(self->name, Py_NewRef(name));
    Py_XSETREF(self->args, Py_NewRef(args));
    return true;
}

static PyObject *create(PyTypeObject *type, PyObject *name, PyObject *args) {
    PyObject *self = name ? type->tp_alloc(type, 0) : NULL;
    if (self && !set_fields((struct range_object *)self, name, args))
        Py_CLEAR(self);
    return self;
}

static PyObject *range_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    PyObject *empty = PyUnicode_FromString("");
    PyObject *self = create(type, empty, Py_None);
    Py_XDECREF(empty);
    return self;
}

static int range_init(struct range_object *self, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"name", "args", NULL};
    PyObject *name, *args = Py_None;
    return PyArg_ParseTupleAndKeywords(arguments, keywords, "O|O:record_function", names, &name,
                                       &args) &&
                   set_fields(self, name, args)
               ? 0
               : -1;
}

/* Takes the place of __new__ and __init__ when the interpreter calls the class. */
static PyObject *construct(PyObject *type, PyObject *const *arguments, size_t flags,
                           PyObject *keywords) {
    static const char *const names[] = {"name", "args"};
    PyObject *values[2] = {NULL, NULL};
    Py_ssize_t positional = PyVectorcall_NARGS(flags);
    Py_ssize_t count = positional + (keywords ? PyTuple_GET_SIZE(keywords) : 0), taken = 0;
    for (; taken < count; taken++) {
        Py_ssize_t slot = taken < positional ? taken : 0;
        while (taken >= positional && slot < 2 &&
               PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(keywords, taken - positional),
                                                names[slot]) != 0)
            slot++;
        if (slot >= 2 || values[slot])
            break;
        values[slot] = arguments[taken];
    }
    if (taken < count || !values[0])
        return PyErr_Format(PyExc_TypeError, "record_function takes (name, args=None)");
    return create((PyTypeObject *)type, values[0], values[1] ? values[1] : Py_None);
}

static PyObject *range_hand_over(struct range_object *self, PyObject *unused) {
    struct range_object *heir =
        (struct range_object *)create(Py_TYPE(self), self->name, self->args);
    if (heir) {
        heir->range = self->range;
        heir->stand_in = self->stand_in;
        self->range = (opscope_range){0};
        self->stand_in = NULL;
    }
    return (PyObject *)heir;
}

static void range_dealloc(struct range_object *self) {
    opscope_range_end(self->range);
    Py_XDECREF(self->name);
    Py_XDECREF(self->args);
    Py_XDECREF(self->stand_in);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef range_methods[] = {
    {"__enter__", METHOD(range_enter), METH_NOARGS, NULL},
    {"__exit__", METHOD(range_exit), METH_FASTCALL, NULL},
    {"_hand_over", METHOD(range_hand_over), METH_NOARGS, NULL},
    {0},
};

static PyMemberDef range_members[] = {
    {"name", T_OBJECT, offsetof(struct range_object, name), READONLY, NULL},
    {"args", T_OBJECT, offsetof(struct range_object, args), READONLY, NULL},
    {0},
};

static PyTypeObject range_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "opscope._core.Range",
    .tp_basicsize = sizeof(struct range_object),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = range_new,
    .tp_init = (initproc)range_init,
    .tp_dealloc = (destructor)range_dealloc,
    .tp_methods = range_methods,
    .tp_members = range_members,
};

static PyObject *construct_directly(PyObject *module, PyObject *type) {
    if (!PyType_Check(type) || !PyType_IsSubtype((PyTypeObject *)type, &range_type))
        return PyErr_Format(PyExc_TypeError, "expected a subclass of Range");
    ((PyTypeObject *)type)->tp_vectorcall = construct;
    Py_RETURN_NONE;
}

static PyObject *route_ranges_through_torch(PyObject *module, PyObject *wanted) {
    goes_through_torch = wanted == Py_True;
    Py_RETURN_NONE;
}

static PyObject *note_execution_trace(PyObject *module, PyObject *is_running) {
    is_execution_traced = is_running == Py_True;
    Py_RETURN_NONE;
}

int range_register(PyObject *module) {
    static PyMethodDef functions[] = {
        {"construct_directly", construct_directly, METH_O, NULL},
        {"route_ranges_through_torch", route_ranges_through_torch, METH_O, NULL},
        {"note_execution_trace", note_execution_trace, METH_O, NULL},
        {0},
    };
    return PyModule_AddType(module, &range_type) < 0 ? -1
                                                     : PyModule_AddFunctions(module, functions);
}
