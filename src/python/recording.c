/* Bindings of the recorder's controls. */
#include "python/extension.h"

static PyObject *start_with(opscope_error *(*start)(const struct opscope_record_options *),
                            PyObject *arguments) {
    PyObject *folder;
    unsigned long long max_bytes, ring_bytes = 0;
    int buffered = false;
    if (!PyArg_ParseTuple(arguments, "O&K|pK", PyUnicode_FSConverter, &folder, &max_bytes,
                          &buffered, &ring_bytes))
        return NULL;
    struct opscope_record_options options = {sizeof options, PyBytes_AS_STRING(folder), max_bytes,
                                             buffered, ring_bytes};
    WITHOUT_GIL(opscope_error *error = start(&options));
    Py_DECREF(folder);
    return extension_result(error);
}

static PyObject *record_start(PyObject *module, PyObject *arguments) {
    return start_with(opscope_record_start, arguments);
}

static PyObject *ring_open_tap(PyObject *module, PyObject *arguments) {
    return start_with(opscope_ring_open_tap, arguments);
}

static PyObject *ring_close_tap(PyObject *module, PyObject *unused) {
    return extension_call(opscope_ring_close_tap);
}

static PyObject *ring_save(PyObject *module, PyObject *arguments) {
    const char *path;
    unsigned long long from, until;
    struct opscope_save_options options = {.size = sizeof options};
    if (!PyArg_ParseTuple(arguments, "yKK|ss", &path, &from, &until, &options.key, &options.json))
        return NULL;
    options.from = from;
    options.until = until;
    WITHOUT_GIL(opscope_error *error = opscope_ring_save_own(path, &options));
    return extension_result(error);
}

static PyObject *record_stop(PyObject *module, PyObject *unused) {
    return extension_call(opscope_record_stop);
}

static PyObject *record_flush(PyObject *module, PyObject *unused) {
    WITHOUT_GIL(opscope_record_flush());
    Py_RETURN_NONE;
}

static PyObject *record_pause(PyObject *module, PyObject *paused) {
    opscope_record_pause(paused == Py_True);
    Py_RETURN_NONE;
}

static PyObject *record_moment(PyObject *module, PyObject *unused) {
    return PyLong_FromUnsignedLongLong(opscope_record_moment());
}

static PyObject *record_dropped(PyObject *module, PyObject *unused) {
    int cause;
    unsigned long long count = opscope_record_dropped(&cause);
    return Py_BuildValue("Ks", count, opscope_record_drop_reason(cause));
}

static PyObject *record_size_limit(PyObject *module, PyObject *unused) {
    WITHOUT_GIL(uint64_t limit = opscope_record_size_limit());
    return PyLong_FromUnsignedLongLong(limit);
}

static PyObject *record_metadata(PyObject *module, PyObject *arguments) {
    const char *key, *json;
    if (!PyArg_ParseTuple(arguments, "ss", &key, &json))
        return NULL;
    opscope_record_metadata(key, json);
    Py_RETURN_NONE;
}

static PyObject *record_run(PyObject *module, PyObject *arguments) {
    struct opscope_run_info info = {.size = sizeof info};
    int wants_device, rank;
    long long shortest;
    if (!PyArg_ParseTuple(arguments, "spiIIIL", &info.platform, &wants_device, &rank,
                          &info.world_size, &info.level, &info.tables, &shortest))
        return NULL;
    info.wants_device = wants_device;
    info.has_rank = rank >= 0;
    info.rank = (uint32_t)rank;
    info.shortest_collection_ns = shortest;
    opscope_record_run(&info);
    Py_RETURN_NONE;
}

static PyObject *record_text(void (*record)(const char *), PyObject *string) {
    PyObject *bytes = extension_encode(string);
    if (!bytes)
        return NULL;
    record(PyBytes_AS_STRING(bytes));
    Py_DECREF(bytes);
    Py_RETURN_NONE;
}

static PyObject *record_problem(PyObject *module, PyObject *sentence) {
    return record_text(opscope_record_problem, sentence);
}

static PyObject *record_companion(PyObject *module, PyObject *name) {
    return record_text(opscope_record_companion, name);
}

PyMethodDef recording_functions[] = {
    {"record_start", record_start, METH_VARARGS, NULL},
    {"ring_open_tap", ring_open_tap, METH_VARARGS, NULL},
    {"ring_close_tap", ring_close_tap, METH_NOARGS, NULL},
    {"ring_save", ring_save, METH_VARARGS, NULL},
    {"record_stop", record_stop, METH_NOARGS, NULL},
    {"record_flush", record_flush, METH_NOARGS, NULL},
    {"record_pause", record_pause, METH_O, NULL},
    {"record_moment", record_moment, METH_NOARGS, NULL},
    {"record_dropped", record_dropped, METH_NOARGS, NULL},
    {"record_size_limit", record_size_limit, METH_NOARGS, NULL},
    {"record_metadata", record_metadata, METH_VARARGS, NULL},
    {"record_run", record_run, METH_VARARGS, NULL},
    {"record_problem", record_problem, METH_O, NULL},
    {"record_companion", record_companion, METH_O, NULL},
    {0},
};
