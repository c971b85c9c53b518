/* Bindings of an open profile. Rows are tuples of numbers, which opscope/_rows.py names. */
#include "python/extension.h"

#include "base/array.h"

struct profile_object {
    PyObject_HEAD
    opscope_profile *profile;
};

static bool open_sources(struct profile_object *self, PyObject *given, bool salvage,
                         uint32_t cann) {
    size_t count = (size_t)PyTuple_GET_SIZE(given);
    struct opscope_source *sources = array_new(count, sizeof *sources);
    bool is_sound = sources || PyErr_NoMemory();
    for (size_t at = 0; sources && is_sound && at < count; at++) {
        unsigned long long from = 0, to = 0;
        is_sound = PyArg_Parse(PyTuple_GET_ITEM(given, at), "(yKK)", &sources[at].path, &from, &to);
        sources[at].from = from;
        sources[at].to = to;
    }
    if (is_sound) {
        struct released_gil gil;
        struct opscope_open_options options = {sizeof options, salvage, extension_release_gil(&gil),
                                               cann};
        opscope_error *error =
            opscope_profile_open_sources(sources, count, &options, &self->profile);
        PyEval_RestoreThread(gil.thread);
        is_sound = !error || extension_result(error);
    }
    free(sources);
    return is_sound;
}

static bool set_metadata(struct profile_object *self, PyObject *pairs) {
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(pairs); at++) {
        const char *key, *json;
        if (!PyArg_Parse(PyTuple_GET_ITEM(pairs, at), "(ss)", &key, &json))
            return false;
        opscope_error *error = opscope_profile_set_metadata(self->profile, key, json);
        if (error)
            return extension_result(error);
    }
    return true;
}

/* A profile never changes after this, so its methods may run on several threads at once. */
static PyObject *profile_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    PyObject *sources, *metadata;
    int salvage;
    uint32_t cann = OPSCOPE_CANN_DEFAULT;
    if (!PyArg_ParseTuple(arguments, "O!O!p|O&", &PyTuple_Type, &sources, &PyTuple_Type, &metadata,
                          &salvage, extension_convert_cann, &cann))
        return NULL;
    struct profile_object *self = (struct profile_object *)type->tp_alloc(type, 0);
    if (self && !(open_sources(self, sources, salvage, cann) && set_metadata(self, metadata)))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void profile_dealloc(struct profile_object *self) {
    opscope_profile_close(self->profile);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *write_with(opscope_error *(*write)(const opscope_profile *, const char *,
                                                    const struct opscope_export_options *),
                            const struct profile_object *self, const char *path,
                            struct opscope_export_options *options) {
    struct released_gil gil;
    options->progress = extension_release_gil(&gil);
    opscope_error *error = write(self->profile, path, options);
    PyEval_RestoreThread(gil.thread);
    return extension_result(error);
}

static PyObject *profile_export(struct profile_object *self, PyObject *arguments) {
    const char *path;
    struct opscope_export_options options = {.size = sizeof options};
    int by_device_time = false;
    if (!PyArg_ParseTuple(arguments, "yI|zp", &path, &options.format, &options.device,
                          &by_device_time))
        return NULL;
    options.by_device_time = by_device_time;
    return write_with(opscope_profile_export, self, path, &options);
}

enum {
    NOTICE_BYTES = 2 * PATH_MAX
};

static void take_notice(void *notice, const char *sentence) {
    snprintf(notice, NOTICE_BYTES, "%s", sentence);
}

static PyObject *profile_write_tables(struct profile_object *self, PyObject *arguments) {
    const char *folder;
    struct opscope_export_options options = {.size = sizeof options};
    if (!PyArg_ParseTuple(arguments, "y|I", &folder, &options.tables))
        return NULL;
    char notice[NOTICE_BYTES] = "";
    options.notify = take_notice;
    options.context = notice;
    PyObject *none = write_with(opscope_profile_write_tables, self, folder, &options);
    Py_XDECREF(none);
    return none ? PyUnicode_DecodeFSDefault(notice) : NULL;
}

static PyObject *profile_files(struct profile_object *self, PyObject *unused) {
    PyObject *paths = PyList_New(0);
    for (size_t at = 0; paths && opscope_profile_file(self->profile, at); at++)
        extension_append(&paths, PyBytes_FromString(opscope_profile_file(self->profile, at)));
    return paths;
}

static PyObject *numbers_tuple(const int64_t *numbers, size_t count) {
    PyObject *tuple = PyTuple_New((Py_ssize_t)count);
    for (size_t at = 0; tuple && at < count; at++) {
        PyObject *number = PyLong_FromLongLong(numbers[at]);
        if (number)
            PyTuple_SET_ITEM(tuple, at, number);
        else
            Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *event_row(const struct opscope_event *event, uint64_t count,
                           const struct opscope_cost *cost) {
    const int64_t numbers[] = {
        event->id, event->parent == OPSCOPE_NONE ? -1 : (int64_t)event->parent, event->name,
        event->key, event->overload, event->inputs, event->stack, event->module, event->scope,
        event->pid, event->tid, event->thread, event->forward_thread, event->start_ns,
        event->sequence, event->step, event->is_async, event->is_open, event->is_call,
        (int64_t)count, cost->total_ns, cost->self_ns, cost->host_bytes, cost->self_host_bytes,
        cost->device_bytes, cost->self_device_bytes, cost->flops, cost->device_ns,
        cost->self_device_ns, event->kind, event->correlation,
        event->launcher == OPSCOPE_NONE ? -1 : (int64_t)event->launcher, event->device,
        event->stream,
        /* Only a collective has the rest. */
        event->collective.operation, event->collective.group, event->collective.type,
        event->collective.group_size, event->collective.rank,
        (int64_t)event->collective.elements_in, (int64_t)event->collective.elements_out,
        (int64_t)event->collective.bytes, (int64_t)event->collective.sequence};
    return numbers_tuple(numbers, COUNT_OF(numbers) - (event->collective.operation ? 0 : 9));
}

static PyObject *profile_events(struct profile_object *self, PyObject *unused) {
    PyObject *rows = PyList_New(0);
    struct opscope_event event = {.size = sizeof event};
    for (size_t cursor = 0; rows && opscope_profile_next_event(self->profile, &cursor, &event);)
        extension_append(&rows, event_row(&event, 1, &event.cost));
    return rows;
}

static bool add_average(void *rows, const struct opscope_event *first, uint64_t count,
                        const struct opscope_cost *sum) {
    return extension_append(rows, event_row(first, count, sum));
}

static PyObject *profile_averages(struct profile_object *self, PyObject *arguments) {
    int shapes, overloads, modules, calls;
    unsigned depth;
    if (!PyArg_ParseTuple(arguments, "pIppp", &shapes, &depth, &overloads, &calls, &modules))
        return NULL;
    struct opscope_average_options options = {sizeof options, shapes, overloads,
                                              modules,        calls,  depth};
    PyObject *rows = PyList_New(0);
    opscope_error *error =
        rows ? opscope_profile_averages(self->profile, &options, add_average, &rows) : NULL;
    return extension_list_result(rows, error);
}

static PyObject *text_object(const struct profile_object *self, uint32_t id) {
    size_t length;
    const char *text = opscope_profile_text(self->profile, id, &length);
    return PyUnicode_FromStringAndSize(text, (Py_ssize_t)length);
}

static PyObject *profile_text(struct profile_object *self, PyObject *argument) {
    unsigned id;
    return PyArg_Parse(argument, "I", &id) ? text_object(self, id) : NULL;
}

static PyObject *profile_stack(struct profile_object *self, PyObject *argument) {
    unsigned stack;
    PyObject *texts = PyArg_Parse(argument, "I", &stack) ? PyList_New(0) : NULL;
    while (texts && stack)
        extension_append(&texts,
                         PyLong_FromUnsignedLong(opscope_profile_pop_frame(self->profile, &stack)));
    return texts;
}

static PyObject *input_value(const struct opscope_input *input) {
    switch (input->kind) {
    case OPSCOPE_INPUT_TENSOR:
        return Py_BuildValue(
            "sNN", input->as.tensor.type, numbers_tuple(input->as.tensor.sizes, input->count),
            numbers_tuple(input->as.tensor.strides, input->as.tensor.strides ? input->count : 0));
    case OPSCOPE_INPUT_TENSOR_LIST:
    case OPSCOPE_INPUT_SCALAR_LIST:
        return PyLong_FromUnsignedLong(input->count);
    case OPSCOPE_INPUT_INTEGER:
        return PyLong_FromLongLong(input->as.integer);
    case OPSCOPE_INPUT_BOOLEAN:
        return PyBool_FromLong(input->as.integer != 0);
    case OPSCOPE_INPUT_REAL:
        return PyFloat_FromDouble(input->as.real);
    case OPSCOPE_INPUT_TEXT:
        return PyUnicode_FromStringAndSize(input->as.text, input->count);
    default:
        Py_RETURN_NONE;
    }
}

static PyObject *profile_inputs(struct profile_object *self, PyObject *argument) {
    unsigned id;
    if (!PyArg_Parse(argument, "I", &id))
        return NULL;
    size_t count;
    const struct opscope_input *inputs = opscope_profile_inputs(self->profile, id, &count);
    PyObject *pairs = PyList_New(0);
    for (size_t at = 0; pairs && at < count; at++)
        extension_append(&pairs, Py_BuildValue("IN", inputs[at].kind, input_value(&inputs[at])));
    return pairs;
}

static PyObject *profile_health(struct profile_object *self, PyObject *unused) {
    PyObject *rows = PyList_New(0);
    struct opscope_health health = {.size = sizeof health};
    for (size_t at = 0; rows && opscope_profile_health(self->profile, at, &health); at++)
        extension_append(&rows, Py_BuildValue("sKs", health.name, (unsigned long long)health.count,
                                              health.meaning));
    return rows;
}

PyObject *profile_list_warnings(const opscope_profile *profile) {
    PyObject *texts = PyList_New(0);
    for (size_t at = 0; texts && profile && opscope_profile_warning(profile, at); at++)
        extension_append(&texts, PyUnicode_FromString(opscope_profile_warning(profile, at)));
    return texts;
}

static PyObject *profile_warnings(struct profile_object *self, PyObject *unused) {
    return profile_list_warnings(self->profile);
}

static PyObject *profile_metadata(struct profile_object *self, PyObject *unused) {
    PyObject *pairs = PyList_New(0);
    const char *key, *json;
    for (size_t at = 0; pairs && opscope_profile_metadata(self->profile, at, &key, &json); at++)
        extension_append(&pairs, Py_BuildValue("ss", key, json));
    return pairs;
}

static PyObject *profile_start_ns(struct profile_object *self, PyObject *unused) {
    return PyLong_FromLongLong(opscope_profile_start_ns(self->profile));
}

static PyObject *profile_job(struct profile_object *self, PyObject *unused) {
    return Py_BuildValue("sLs", opscope_profile_platform(self->profile),
                         (long long)opscope_profile_rank(self->profile),
                         opscope_profile_decoder(self->profile));
}

static PyObject *profile_arguments(struct profile_object *self, PyObject *argument) {
    unsigned event;
    if (!PyArg_Parse(argument, "I", &event))
        return NULL;
    char *json = opscope_profile_arguments(self->profile, event);
    PyObject *text = json ? PyUnicode_FromString(json) : PyErr_NoMemory();
    free(json);
    return text;
}

static bool add_block(void *rows, const struct opscope_block *block) {
    return extension_append(rows, Py_BuildValue("LLKIIIs", (long long)block->bytes,
                                                (long long)block->allocated_ns,
                                                (unsigned long long)block->address, block->owner,
                                                block->stack, block->module, block->category));
}

static PyObject *profile_memory_peak(struct profile_object *self, PyObject *argument) {
    const char *device;
    PyObject *blocks = PyArg_Parse(argument, "z", &device) ? PyList_New(0) : NULL;
    if (!blocks)
        return NULL;
    struct opscope_peak peak = {.size = sizeof peak};
    opscope_error *error =
        opscope_profile_memory_peak(self->profile, device, &peak, add_block, &blocks);
    blocks = extension_list_result(blocks, error);
    return blocks ? Py_BuildValue("sLLN", peak.device, (long long)peak.bytes,
                                  (long long)peak.time_ns, blocks)
                  : NULL;
}

static PyMethodDef profile_methods[] = {
    {"export", METHOD(profile_export), METH_VARARGS, NULL},
    {"write_tables", METHOD(profile_write_tables), METH_VARARGS, NULL},
    {"files", METHOD(profile_files), METH_NOARGS, NULL},
    {"events", METHOD(profile_events), METH_NOARGS, NULL},
    {"averages", METHOD(profile_averages), METH_VARARGS, NULL},
    {"text", METHOD(profile_text), METH_O, NULL},
    {"stack", METHOD(profile_stack), METH_O, NULL},
    {"inputs", METHOD(profile_inputs), METH_O, NULL},
    {"health", METHOD(profile_health), METH_NOARGS, NULL},
    {"warnings", METHOD(profile_warnings), METH_NOARGS, NULL},
    {"metadata", METHOD(profile_metadata), METH_NOARGS, NULL},
    {"start_ns", METHOD(profile_start_ns), METH_NOARGS, NULL},
    {"job", METHOD(profile_job), METH_NOARGS, NULL},
    {"arguments", METHOD(profile_arguments), METH_O, NULL},
    {"memory_peak", METHOD(profile_memory_peak), METH_O, NULL},
    {0},
};

static PyTypeObject profile_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "opscope._core.Profile",
    .tp_basicsize = sizeof(struct profile_object),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = profile_new,
    .tp_dealloc = (destructor)profile_dealloc,
    .tp_methods = profile_methods,
};

int profile_convert(PyObject *object, void *profile) {
    if (!PyObject_TypeCheck(object, &profile_type)) {
        PyErr_SetString(PyExc_TypeError, "a profile is needed");
        return false;
    }
    *(const opscope_profile **)profile = ((struct profile_object *)object)->profile;
    return true;
}

int profile_register(PyObject *module) {
    return PyModule_AddType(module, &profile_type);
}
