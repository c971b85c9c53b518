/* The text of EventList.table(), laid out as torch.profiler's so that whatever parses that one
 * reads this. It reads the events' attributes, because a caller may have edited them. Widths and
 * shares come from all of the events, whichever of them are shown. */
#include "python/extension.h"

#include "base/array.h"

#include <math.h>

enum format {
    /* Texts, which are cut to a width that the caller limits */
    FORMAT_NAME,
    FORMAT_SHAPES,
    FORMAT_MODULE,
    FORMAT_STACK, /* a line for each frame */
    /* Numbers */
    FORMAT_TIME,
    FORMAT_CPU_SHARE,
    FORMAT_DEVICE_SHARE,
    FORMAT_MEMORY,
    FORMAT_COUNT,
    FORMAT_FLOPS,
};

enum {
    NUMBER_WIDTH = 12
};

static const struct column {
    const char *title; /* %s is the device, or the prefix of the unit */
    const char *attribute;
    enum format format;
    const char *needs; /* it is left out unless an event has a value for this attribute */
} columns[] = {
    {"Name", "key", FORMAT_NAME, NULL},
    {"Overload Name", "overload_name", FORMAT_NAME, "overload_name"},
    {"Self CPU %%", "self_cpu_time_total", FORMAT_CPU_SHARE, NULL},
    {"Self CPU", "self_cpu_time_total", FORMAT_TIME, NULL},
    {"CPU total %%", "cpu_time_total", FORMAT_CPU_SHARE, NULL},
    {"CPU total", "cpu_time_total", FORMAT_TIME, NULL},
    {"CPU time avg", "cpu_time", FORMAT_TIME, NULL},
    {"Self %s", "self_device_time_total", FORMAT_TIME, "self_device_time_total"},
    {"Self %s %%", "self_device_time_total", FORMAT_DEVICE_SHARE, "self_device_time_total"},
    {"%s total", "device_time_total", FORMAT_TIME, "self_device_time_total"},
    {"%s time avg", "device_time", FORMAT_TIME, "self_device_time_total"},
    {"CPU Mem", "cpu_memory_usage", FORMAT_MEMORY, NULL},
    {"Self CPU Mem", "self_cpu_memory_usage", FORMAT_MEMORY, NULL},
    {"%s Mem", "device_memory_usage", FORMAT_MEMORY, "self_device_memory_usage"},
    {"Self %s Mem", "self_device_memory_usage", FORMAT_MEMORY, "self_device_memory_usage"},
    {"# of Calls", "count", FORMAT_COUNT, NULL},
    {"Input Shapes", "input_shapes", FORMAT_SHAPES, "input_shapes"},
    {"Module", "module_hierarchy", FORMAT_MODULE, "module_hierarchy"},
    {"Total %sFLOPs", "flops", FORMAT_FLOPS, NULL},
    {"Source Location", "stack", FORMAT_STACK, "stack"},
};

struct shown_column {
    const struct column *column;
    PyObject *title;
    Py_ssize_t width;
};

/* Functions that return a bool or an object fail with an exception. */
struct table {
    PyObject *events, *format_time;
    const char *device;
    double cpu_time, device_time;
    Py_ssize_t name_limit, shapes_limit, source_limit;
    int has_memory, has_flops;
    int flops_power; /* of 1000, in the unit of FLOPs */
    struct shown_column columns[COUNT_OF(columns)];
    size_t column_count;
    ARRAY(Py_UCS4) line;
    PyObject *lines;
};

/* Choosing the columns */

/* A list with the attribute of each event. */
static PyObject *values_of(const struct table *table, const char *attribute) {
    PyObject *name = PyUnicode_InternFromString(attribute);
    PyObject *values = name ? PyList_New(0) : NULL;
    for (Py_ssize_t at = 0; values && at < PyTuple_GET_SIZE(table->events); at++)
        extension_append(&values, PyObject_GetAttr(PyTuple_GET_ITEM(table->events, at), name));
    Py_XDECREF(name);
    return values;
}

/* 1 or 0; -1 with an exception. */
static int is_wanted(const struct table *table, const struct column *column) {
    if ((column->format == FORMAT_MEMORY && !table->has_memory) ||
        (column->format == FORMAT_FLOPS && !table->has_flops))
        return 0;
    if (!column->needs)
        return 1;
    PyObject *name = PyUnicode_InternFromString(column->needs);
    int found = name ? 0 : -1;
    for (Py_ssize_t at = 0; !found && at < PyTuple_GET_SIZE(table->events); at++) {
        PyObject *value = PyObject_GetAttr(PyTuple_GET_ITEM(table->events, at), name);
        found = value ? PyObject_IsTrue(value) : -1;
        Py_XDECREF(value);
    }
    Py_XDECREF(name);
    return found;
}

/* Raises `longest` to the length of the longest text. With `is_nested`, each value is a list. */
static bool measure_texts(PyObject *values, bool is_nested, Py_ssize_t *longest) {
    PyObject *items = PySequence_Tuple(values);
    bool is_sound = items != NULL;
    for (Py_ssize_t at = 0; is_sound && at < PyTuple_GET_SIZE(items); at++) {
        PyObject *item = PyTuple_GET_ITEM(items, at);
        PyObject *text = is_nested ? NULL : PyObject_Str(item);
        is_sound = is_nested ? measure_texts(item, false, longest) : text != NULL;
        if (text)
            *longest = Py_MAX(*longest, PyUnicode_GET_LENGTH(text));
        Py_XDECREF(text);
    }
    Py_XDECREF(items);
    return is_sound;
}

static bool fit_width(const struct table *table, struct shown_column *shown) {
    enum format format = shown->column->format;
    PyObject *values = values_of(table, shown->column->attribute);
    Py_ssize_t longest = 0;
    bool is_sound = values && measure_texts(values, format == FORMAT_STACK, &longest);
    Py_XDECREF(values);
    Py_ssize_t limit = format == FORMAT_NAME     ? table->name_limit
                       : format == FORMAT_SHAPES ? table->shapes_limit
                                                 : table->source_limit;
    Py_ssize_t least = format == FORMAT_STACK ? 0 : PyUnicode_GET_LENGTH(shown->title);
    shown->width = Py_MAX(Py_MIN(longest + 4, limit), least);
    return is_sound;
}

static const char *const flops_prefixes[] = {"", "K", "M", "G", "T", "P"};

/* The unit is the largest in which the smallest count is 1 or more. */
static bool choose_flops_unit(struct table *table) {
    PyObject *values = values_of(table, "flops");
    double smallest = 0;
    for (Py_ssize_t at = 0; !PyErr_Occurred() && values && at < PyList_GET_SIZE(values); at++) {
        double flops = PyFloat_AsDouble(PyList_GET_ITEM(values, at));
        if (flops > 0 && (!smallest || flops < smallest))
            smallest = flops;
    }
    Py_XDECREF(values);
    while (table->flops_power + 1 < (int)COUNT_OF(flops_prefixes) &&
           smallest >= pow(1000, table->flops_power + 1))
        table->flops_power++;
    return !PyErr_Occurred();
}

static bool add_column(struct table *table, const struct column *column) {
    bool is_flops = column->format == FORMAT_FLOPS;
    if (is_flops && !choose_flops_unit(table))
        return false;
    PyObject *title = PyUnicode_FromFormat(
        column->title, is_flops ? flops_prefixes[table->flops_power] : table->device);
    if (!title)
        return false;
    struct shown_column *shown = &table->columns[table->column_count++];
    *shown = (struct shown_column){column, title, NUMBER_WIDTH};
    return column->format > FORMAT_STACK || fit_width(table, shown);
}

static bool choose_columns(struct table *table) {
    for (size_t at = 0; at < COUNT_OF(columns); at++) {
        int wanted = is_wanted(table, &columns[at]);
        if (wanted < 0 || (wanted && !add_column(table, &columns[at])))
            return false;
    }
    return true;
}

/* Cells */

/* Unlike printf, this does not follow the job's locale. */
static PyObject *format_decimal(double number, int digits, const char *suffix) {
    char *decimal = PyOS_double_to_string(number, 'f', digits, 0, NULL);
    PyObject *text = decimal ? PyUnicode_FromFormat("%s%s", decimal, suffix) : NULL;
    PyMem_Free(decimal);
    return text;
}

static PyObject *format_share(double part, double whole) {
    return whole ? format_decimal(100 * part / whole, 2, "%") : PyUnicode_FromString("NaN");
}

static PyObject *format_memory(double bytes) {
    return fabs(bytes) >= 1 << 30   ? format_decimal(bytes / (1 << 30), 2, " GB")
           : fabs(bytes) >= 1 << 20 ? format_decimal(bytes / (1 << 20), 2, " MB")
           : fabs(bytes) >= 1 << 10 ? format_decimal(bytes / (1 << 10), 2, " KB")
                                    : format_decimal(bytes, 0, " B");
}

static PyObject *format_flops(const struct table *table, PyObject *event, double flops) {
    if (flops)
        return format_decimal(flops / pow(1000, table->flops_power), 3, "");
    PyObject *is_known = PyObject_GetAttrString(event, "flops_known");
    PyObject *text = is_known ? PyUnicode_FromString(is_known == Py_True ? "--" : "unknown") : NULL;
    Py_XDECREF(is_known);
    return text;
}

/* Paths of modules and of files keep their end, and other texts their start. */
static PyObject *format_text(const struct shown_column *shown, PyObject *value) {
    PyObject *text = PyObject_Str(value);
    if (!text || PyUnicode_GET_LENGTH(text) <= shown->width)
        return text;
    Py_ssize_t kept = Py_MAX(shown->width - 3, 0), length = PyUnicode_GET_LENGTH(text);
    bool keeps_end = shown->column->format >= FORMAT_MODULE;
    Py_SETREF(text, keeps_end ? PyUnicode_Substring(text, length - kept, length)
                              : PyUnicode_Substring(text, 0, kept));
    if (text)
        Py_SETREF(text, PyUnicode_FromFormat(keeps_end ? "...%U" : "%U...", text));
    return text;
}

static PyObject *format_number(const struct table *table, enum format format, PyObject *event,
                               PyObject *value) {
    double number = PyFloat_AsDouble(value);
    if (PyErr_Occurred())
        return NULL;
    switch (format) {
    case FORMAT_TIME:
        return PyObject_CallOneArg(table->format_time, value);
    case FORMAT_CPU_SHARE:
        return format_share(number, table->cpu_time);
    case FORMAT_DEVICE_SHARE:
        return format_share(number, table->device_time);
    case FORMAT_MEMORY:
        return format_memory(number);
    case FORMAT_FLOPS:
        return format_flops(table, event, number);
    default:
        return PyObject_Str(value);
    }
}

/* Lines */

static bool add_repeated(struct table *table, Py_UCS4 letter, Py_ssize_t count) {
    for (Py_ssize_t at = 0; at < count; at++) {
        if (!ARRAY_PUSH(table->line, letter))
            return PyErr_NoMemory();
    }
    return true;
}

/* Consumes `text`, which is NULL after a failure. No control character reaches the terminal. */
static bool add_cell(struct table *table, const struct shown_column *shown, PyObject *text) {
    Py_ssize_t length = text ? PyUnicode_GetLength(text) : -1;
    Py_ssize_t padding = Py_MAX(shown->width - length, 0);
    Py_ssize_t before = shown->column->format == FORMAT_STACK ? 0 : padding;
    bool is_added = length >= 0 && add_repeated(table, ' ', before);
    for (Py_ssize_t at = 0; is_added && at < length; at++) {
        Py_UCS4 letter = PyUnicode_READ_CHAR(text, at);
        bool is_control = letter < 0x20 || (letter >= 0x7f && letter < 0xa0);
        is_added = add_repeated(table, is_control ? '?' : letter, 1);
    }
    Py_XDECREF(text);
    return is_added && add_repeated(table, ' ', padding - before + 2);
}

static bool end_line(struct table *table) {
    PyObject *line = PyUnicode_FromKindAndData(PyUnicode_4BYTE_KIND, table->line.items,
                                               (Py_ssize_t)table->line.count);
    table->line.count = 0;
    return extension_append(&table->lines, line);
}

static bool add_rule(struct table *table) {
    for (size_t at = 0; at < table->column_count; at++) {
        if (!add_repeated(table, '-', table->columns[at].width) || !add_repeated(table, ' ', 2))
            return false;
    }
    return end_line(table);
}

static bool add_titles(struct table *table) {
    for (size_t at = 0; at < table->column_count; at++) {
        if (!add_cell(table, &table->columns[at], Py_NewRef(table->columns[at].title)))
            return false;
    }
    return end_line(table);
}

/* The first frame is on the event's line. The others, and then a blank, get a line each. */
static bool add_stack(struct table *table, const struct shown_column *shown, PyObject *stack) {
    Py_ssize_t indent = 0;
    for (const struct shown_column *before = table->columns; before < shown; before++)
        indent += before->width + 2;
    PyObject *frames = PySequence_Tuple(stack);
    bool is_added = frames != NULL;
    Py_ssize_t count = frames ? PyTuple_GET_SIZE(frames) : 0;
    for (Py_ssize_t at = 0; is_added && at <= Py_MAX(count, 1); at++) {
        is_added = (!at || (end_line(table) && add_repeated(table, ' ', indent))) &&
                   add_cell(table, shown,
                            at < count ? format_text(shown, PyTuple_GET_ITEM(frames, at))
                                       : PyUnicode_FromString(""));
    }
    Py_XDECREF(frames);
    return is_added;
}

static bool add_value(struct table *table, const struct shown_column *shown, PyObject *event,
                      PyObject *value) {
    enum format format = shown->column->format;
    if (format == FORMAT_STACK)
        return add_stack(table, shown, value);
    return add_cell(table, shown,
                    format < FORMAT_STACK ? format_text(shown, value)
                                          : format_number(table, format, event, value));
}

static bool add_event(struct table *table, PyObject *event) {
    bool is_added = true;
    for (size_t at = 0; is_added && at < table->column_count; at++) {
        const struct shown_column *shown = &table->columns[at];
        PyObject *value = PyObject_GetAttrString(event, shown->column->attribute);
        is_added = value && add_value(table, shown, event, value);
        Py_XDECREF(value);
    }
    return is_added && end_line(table);
}

/* None is no limit. */
static int convert_limit(PyObject *given, void *limit) {
    *(Py_ssize_t *)limit = given == Py_None ? PY_SSIZE_T_MAX : PyNumber_AsSsize_t(given, NULL);
    return !PyErr_Occurred();
}

static PyObject *format_table(PyObject *module, PyObject *arguments) {
    struct table table = {0};
    PyObject *shown;
    if (!PyArg_ParseTuple(arguments, "O!O!sO(dd)(O&O&O&)pp", &PyTuple_Type, &table.events,
                          &PyTuple_Type, &shown, &table.device, &table.format_time, &table.cpu_time,
                          &table.device_time, convert_limit, &table.name_limit, convert_limit,
                          &table.shapes_limit, convert_limit, &table.source_limit,
                          &table.has_memory, &table.has_flops))
        return NULL;
    table.lines = PyList_New(0);
    bool is_sound = table.lines && choose_columns(&table) && add_rule(&table) &&
                    add_titles(&table) && add_rule(&table);
    for (Py_ssize_t at = 0; is_sound && at < PyTuple_GET_SIZE(shown); at++)
        is_sound = add_event(&table, PyTuple_GET_ITEM(shown, at));
    if (!(is_sound && add_rule(&table)))
        Py_CLEAR(table.lines);
    for (size_t at = 0; at < table.column_count; at++)
        Py_DECREF(table.columns[at].title);
    free(table.line.items);
    return table.lines;
}

int text_table_register(PyObject *module) {
    static PyMethodDef functions[] = {
        {"format_table", format_table, METH_VARARGS, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions);
}
