/* Makes the objects of opscope/_results/events.py from a profile. */
#include "python/events.h"

#include "base/map.h"

/* Evaluates to whether it succeeded. It consumes `value`, which is NULL after a failure. */
#define SET(object, name, value)                                                                   \
    __extension__({                                                                                \
        static PyObject *interned;                                                                 \
        set_attribute(object, name, &interned, value);                                             \
    })

static bool set_attribute(PyObject *object, const char *name, PyObject **interned,
                          PyObject *value) {
    if (value && !*interned)
        *interned = PyUnicode_InternFromString(name);
    bool is_set = value && *interned && PyObject_SetAttr(object, *interned, value) == 0;
    Py_XDECREF(value);
    return is_set;
}

/* Appends to the list that is an attribute of `object`. It consumes `item`. */
static bool append_to(PyObject *object, const char *name, PyObject *item) {
    PyObject *list = item ? PyObject_GetAttrString(object, name) : NULL;
    bool is_added = extension_append(&list, item);
    Py_XDECREF(list);
    return is_added;
}

static PyObject *microseconds(int64_t nanoseconds) {
    return PyFloat_FromDouble((double)nanoseconds / 1000);
}

static PyObject *number_or_none(int64_t number) {
    return number < 0 ? Py_NewRef(Py_None) : PyLong_FromLongLong(number);
}

/* Texts, stacks and inputs are made once for each id, and the events share them. */

enum shared_kind {
    SHARED_TEXT,
    SHARED_STACK,
    SHARED_INPUTS,
};

/* From the module of the Python classes. */
struct classes {
    PyObject *event, *average, *interval, *kernel, *collective;
    PyObject *unknown_flops;
};

struct builder {
    const opscope_profile *profile;
    struct classes classes;
    PyObject *host_type, *device_type; /* members of DeviceType */
    PyObject *device_name;
    int64_t start_ns;  /* from which the times of events count */
    PyObject *results; /* a list; NULL after a failure */
    PyObject *shared;  /* a list, which owns all other objects here */
    struct map shared_rows;
};

static PyObject *shared_object(struct builder *builder, enum shared_kind kind, uint32_t id,
                               PyObject *(*make)(struct builder *, uint32_t)) {
    uint32_t row = map_get(&builder->shared_rows, id, kind);
    if (row != NO_ROW)
        return Py_NewRef(PyList_GET_ITEM(builder->shared, row));
    PyObject *made = make(builder, id);
    row = (uint32_t)PyList_GET_SIZE(builder->shared);
    if (made && PyList_Append(builder->shared, made) == 0 &&
        (map_put(&builder->shared_rows, id, kind, row) || PyErr_NoMemory()))
        return made;
    Py_XDECREF(made);
    return NULL;
}

static PyObject *make_text(struct builder *builder, uint32_t id) {
    size_t length;
    const char *text = opscope_profile_text(builder->profile, id, &length);
    return PyUnicode_FromStringAndSize(text, (Py_ssize_t)length);
}

static PyObject *text_of_id(struct builder *builder, uint32_t id) {
    return shared_object(builder, SHARED_TEXT, id, make_text);
}

/* The innermost frame is first. */
static PyObject *make_frames(struct builder *builder, uint32_t stack, uint32_t depth) {
    PyObject *frames = PyList_New(0);
    for (uint32_t at = 0; frames && stack && at < depth; at++)
        extension_append(&frames,
                         text_of_id(builder, opscope_profile_pop_frame(builder->profile, &stack)));
    return frames;
}

static PyObject *make_stack(struct builder *builder, uint32_t stack) {
    return make_frames(builder, stack, UINT32_MAX);
}

static PyObject *stack_of_id(struct builder *builder, uint32_t id) {
    return shared_object(builder, SHARED_STACK, id, make_stack);
}

/* Each of these describes one input. The elements of a list follow it in memory. */
typedef PyObject *input_view(const struct opscope_input *input);

static size_t element_count(const struct opscope_input *input) {
    bool is_list =
        input->kind == OPSCOPE_INPUT_TENSOR_LIST || input->kind == OPSCOPE_INPUT_SCALAR_LIST;
    return is_list ? input->count : 0;
}

static PyObject *list_inputs(const struct opscope_input *inputs, size_t count, input_view *view) {
    PyObject *list = PyList_New(0);
    for (size_t at = 0; list && at < count; at += 1 + element_count(&inputs[at]))
        extension_append(&list, view(&inputs[at]));
    return list;
}

static PyObject *list_dimensions(const struct opscope_input *input, const int64_t *numbers) {
    PyObject *list = PyList_New(0);
    size_t count = input->kind == OPSCOPE_INPUT_TENSOR && numbers ? input->count : 0;
    for (size_t at = 0; list && at < count; at++)
        extension_append(&list, PyLong_FromLongLong(numbers[at]));
    return list;
}

static PyObject *input_shape(const struct opscope_input *input) {
    return list_dimensions(input, input->as.tensor.sizes);
}

static PyObject *input_structured_shape(const struct opscope_input *input) {
    return input->kind == OPSCOPE_INPUT_TENSOR_LIST
               ? list_inputs(input + 1, input->count, input_shape)
               : input_shape(input);
}

static PyObject *input_strides(const struct opscope_input *input) {
    return input->kind == OPSCOPE_INPUT_TENSOR_LIST
               ? list_inputs(input + 1, input->count, input_strides)
               : list_dimensions(input, input->as.tensor.strides);
}

static PyObject *input_type(const struct opscope_input *input) {
    switch (input->kind) {
    case OPSCOPE_INPUT_TENSOR:
        return Py_BuildValue("s", input->as.tensor.type);
    case OPSCOPE_INPUT_TENSOR_LIST:
        return PyUnicode_InternFromString("TensorList");
    case OPSCOPE_INPUT_SCALAR_LIST:
        return PyUnicode_InternFromString("ScalarList");
    case OPSCOPE_INPUT_OTHER:
    case OPSCOPE_INPUT_TEXT:
        return PyUnicode_FromString("");
    default:
        return PyUnicode_InternFromString("Scalar");
    }
}

static PyObject *input_value(const struct opscope_input *input) {
    switch (input->kind) {
    case OPSCOPE_INPUT_SCALAR_LIST:
        return list_inputs(input + 1, input->count, input_value);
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

static PyObject *view_inputs(const struct builder *builder, uint32_t id, input_view *view) {
    size_t count;
    const struct opscope_input *inputs = opscope_profile_inputs(builder->profile, id, &count);
    return list_inputs(inputs, count, view);
}

static const struct {
    const char *attribute;
    input_view *view;
} input_attributes[] = {
    {"input_shapes", input_shape},
    {"input_dtypes", input_type},
    {"concrete_inputs", input_value},
    {"structured_input_shapes", input_structured_shape},
    {"structured_input_strides", input_strides},
};

/* A list with the value of each of input_attributes. */
static PyObject *make_inputs(struct builder *builder, uint32_t id) {
    PyObject *values = PyList_New(0);
    for (size_t at = 0; values && at < COUNT_OF(input_attributes); at++)
        extension_append(&values, view_inputs(builder, id, input_attributes[at].view));
    return values;
}

static bool set_inputs(struct builder *builder, PyObject *object, uint32_t id) {
    static PyObject *interned[COUNT_OF(input_attributes)];
    PyObject *values = shared_object(builder, SHARED_INPUTS, id, make_inputs);
    bool is_set = values != NULL;
    for (size_t at = 0; is_set && at < COUNT_OF(input_attributes); at++)
        is_set = set_attribute(object, input_attributes[at].attribute, &interned[at],
                               Py_NewRef(PyList_GET_ITEM(values, at)));
    Py_XDECREF(values);
    return is_set;
}

/* What events and averages have in common */

static bool is_on_device(const struct opscope_event *event) {
    return event->kind >= OPSCOPE_EVENT_KERNEL;
}

static bool set_identity(struct builder *builder, PyObject *object,
                         const struct opscope_event *event) {
    return SET(object, "key", text_of_id(builder, event->key)) &&
           SET(object, "overload_name", text_of_id(builder, event->overload)) &&
           SET(object, "module_hierarchy", text_of_id(builder, event->module)) &&
           SET(object, "scope", PyLong_FromUnsignedLong(event->scope)) &&
           SET(object, "device_type",
               Py_NewRef(is_on_device(event) ? builder->device_type : builder->host_type)) &&
           SET(object, "use_device", Py_NewRef(builder->device_name)) &&
           SET(object, "is_async", PyBool_FromLong(event->is_async)) &&
           SET(object, "is_user_annotation", PyBool_FromLong(event->scope == OPSCOPE_SCOPE_USER));
}

static bool set_cost(const struct builder *builder, PyObject *object,
                     const struct opscope_cost *cost) {
    return SET(object, "cpu_time_total", microseconds(cost->total_ns)) &&
           SET(object, "self_cpu_time_total", microseconds(cost->self_ns)) &&
           SET(object, "device_time_total", microseconds(cost->device_ns)) &&
           SET(object, "self_device_time_total", microseconds(cost->self_device_ns)) &&
           SET(object, "cpu_memory_usage", PyLong_FromLongLong(cost->host_bytes)) &&
           SET(object, "self_cpu_memory_usage", PyLong_FromLongLong(cost->self_host_bytes)) &&
           SET(object, "device_memory_usage", PyLong_FromLongLong(cost->device_bytes)) &&
           SET(object, "self_device_memory_usage", PyLong_FromLongLong(cost->self_device_bytes)) &&
           SET(object, "flops",
               cost->flops == OPSCOPE_FLOPS_UNKNOWN
                   ? Py_NewRef(builder->classes.unknown_flops)
                   : PyLong_FromLongLong(cost->flops < 0 ? 0 : cost->flops));
}

/* Starting and finishing */

/* Consumes `object`, and lends it for as long as the builder lives. */
static PyObject *keep(struct builder *builder, PyObject *object) {
    return extension_append(&builder->shared, object) ? object : NULL;
}

/* NULL if `owner` is, or after an earlier failure. */
static PyObject *look_up(struct builder *builder, PyObject *owner, const char *name) {
    return owner && builder->shared ? keep(builder, PyObject_GetAttrString(owner, name)) : NULL;
}

static const char *device_type_name(const char *device) {
    return !*device || strcmp(device, "cuda") == 0 ? "CUDA"
           : strcmp(device, "xpu") == 0            ? "XPU"
           : strcmp(device, "mtia") == 0           ? "MTIA"
                                                   : "PrivateUse1";
}

static void name_devices(struct builder *builder, PyObject *module) {
    const char *platform = opscope_profile_platform(builder->profile);
    const char *device = strcmp(platform, "rocm") == 0 ? "cuda" : platform; /* as PyTorch says */
    builder->device_name = keep(builder, Py_BuildValue("z", *device ? device : NULL));
    /* PyTorch's enumeration equals only itself, so it is used where it is loaded. */
    PyObject *torch = PyDict_GetItemString(PyImport_GetModuleDict(), "torch.autograd");
    bool is_loaded = torch && PyObject_HasAttrString(torch, "DeviceType");
    PyObject *types = look_up(builder, is_loaded ? torch : module, "DeviceType");
    builder->host_type = look_up(builder, types, "CPU");
    builder->device_type = look_up(builder, types, device_type_name(device));
}

static bool builder_init(struct builder *builder, const opscope_profile *profile) {
    *builder = (struct builder){
        .profile = profile, .start_ns = opscope_profile_start_ns(profile), .shared = PyList_New(0)};
    PyObject *module =
        builder->shared ? keep(builder, PyImport_ImportModule("opscope._results.events")) : NULL;
    builder->classes = (struct classes){
        .event = look_up(builder, module, "FunctionEvent"),
        .average = look_up(builder, module, "FunctionEventAvg"),
        .interval = look_up(builder, module, "Interval"),
        .kernel = look_up(builder, module, "Kernel"),
        .collective = look_up(builder, module, "Collective"),
        .unknown_flops = look_up(builder, module, "UNKNOWN_FLOPS"),
    };
    if (builder->shared)
        name_devices(builder, module);
    builder->results = builder->shared ? PyList_New(0) : NULL;
    return builder->results != NULL;
}

/* Returns the results, or NULL with an exception. */
static PyObject *builder_finish(struct builder *builder, opscope_error *error) {
    Py_XDECREF(builder->shared);
    map_free(&builder->shared_rows);
    return extension_list_result(builder->results, error);
}

/* Events */

static PyObject *activity_type(const struct opscope_event *event) {
    /* Kineto's names for its categories */
    static const char *const names[] = {
        [OPSCOPE_EVENT_HOST] = "cpu_op",
        [OPSCOPE_EVENT_RUNTIME] = "cuda_runtime",
        [OPSCOPE_EVENT_KERNEL] = "kernel",
        [OPSCOPE_EVENT_COMMUNICATION] = "kernel",
        [OPSCOPE_EVENT_COPY] = "gpu_memcpy",
        [OPSCOPE_EVENT_FILL] = "gpu_memset",
        [OPSCOPE_EVENT_DEVICE_OTHER] = "device_task",
    };
    return PyUnicode_InternFromString(event->scope == OPSCOPE_SCOPE_USER ? "user_annotation"
                                                                         : names[event->kind]);
}

/* Interval's constructor is Python code. So at each event, signals are handled and other threads
 * may run. */
static PyObject *time_range(const struct builder *builder, const struct opscope_event *event) {
    double start = (double)(event->start_ns - builder->start_ns);
    double length = (double)(is_on_device(event) ? event->cost.device_ns : event->cost.total_ns);
    return PyObject_CallFunction(builder->classes.interval, "dd", start / 1000,
                                 (start + length) / 1000);
}

static bool set_place(struct builder *builder, PyObject *object,
                      const struct opscope_event *event) {
    int64_t device = is_on_device(event) ? (int64_t)event->device : event->pid;
    int64_t resource = is_on_device(event) ? event->stream : event->tid;
    return SET(object, "time_range", time_range(builder, event)) &&
           SET(object, "step", number_or_none(event->step)) &&
           SET(object, "is_open", PyBool_FromLong(event->is_open)) &&
           SET(object, "device_index", PyLong_FromLongLong(device)) &&
           SET(object, "device_resource_id", PyLong_FromLongLong(resource)) &&
           SET(object, "thread",
               PyLong_FromUnsignedLong(event->thread ? event->thread : event->tid)) &&
           SET(object, "fwd_thread", PyLong_FromUnsignedLong(event->forward_thread)) &&
           SET(object, "sequence_nr", PyLong_FromLongLong(event->sequence)) &&
           SET(object, "correlation_id", number_or_none(event->correlation));
}

static bool set_arguments(const struct builder *builder, PyObject *object, uint32_t id) {
    char *json = opscope_profile_arguments(builder->profile, id);
    bool is_set = SET(object, "_arguments", json ? PyUnicode_FromString(json) : PyErr_NoMemory());
    free(json);
    return is_set;
}

static PyObject *make_collective(struct builder *builder, const struct opscope_event *event) {
    return PyObject_CallFunction(
        builder->classes.collective, "NNNIILLLL", text_of_id(builder, event->collective.operation),
        text_of_id(builder, event->collective.group), text_of_id(builder, event->collective.type),
        event->collective.group_size, event->collective.rank,
        (long long)event->collective.elements_in, (long long)event->collective.elements_out,
        (long long)event->collective.bytes, (long long)event->collective.sequence);
}

static bool fill_event(struct builder *builder, PyObject *object,
                       const struct opscope_event *event) {
    /* In the trace of a capture, the id is the event's "External id". */
    return SET(object, "id", PyLong_FromLongLong(event->id + 1LL)) &&
           set_identity(builder, object, event) && set_cost(builder, object, &event->cost) &&
           set_place(builder, object, event) && set_inputs(builder, object, event->inputs) &&
           set_arguments(builder, object, event->id) &&
           SET(object, "trace_name", text_of_id(builder, event->name)) &&
           SET(object, "stack", stack_of_id(builder, event->stack)) &&
           SET(object, "activity_type", activity_type(event)) &&
           SET(object, "is_communication",
               PyBool_FromLong(event->kind == OPSCOPE_EVENT_COMMUNICATION)) &&
           SET(object, "cpu_children", PyList_New(0)) && SET(object, "kernels", PyList_New(0)) &&
           (!event->collective.operation ||
            SET(object, "collective", make_collective(builder, event)));
}

static bool link_kernel(struct builder *builder, PyObject *object,
                        const struct opscope_event *event, PyObject *launcher) {
    return SET(object, "launched_by", Py_NewRef(launcher)) &&
           append_to(launcher, "kernels",
                     PyObject_CallFunction(builder->classes.kernel, "Nid",
                                           text_of_id(builder, event->key), event->device,
                                           (double)event->cost.device_ns / 1000));
}

/* An event, for sorting. The rows are those of the builder's results. */
struct node {
    int64_t start_ns;
    uint32_t row, parent_row;
};

struct tree {
    ARRAY(struct node) nodes;
    struct map rows; /* by the event's id */
};

static bool add_event(struct builder *builder, struct tree *tree,
                      const struct opscope_event *event) {
    uint32_t parent = map_get(&tree->rows, event->parent, 0);
    uint32_t launcher = map_get(&tree->rows, event->launcher, 0);
    struct node node = {event->start_ns, (uint32_t)tree->nodes.count, parent};
    if (MAP_PUSH(&tree->rows, event->id, 0, tree->nodes, node) == NO_ROW)
        return PyErr_NoMemory();
    PyObject *object = PyObject_CallNoArgs(builder->classes.event);
    return extension_append(&builder->results, object) && fill_event(builder, object, event) &&
           (launcher == NO_ROW ||
            link_kernel(builder, object, event, PyList_GET_ITEM(builder->results, launcher)));
}

static int compare_nodes(const void *first, const void *second) {
    const struct node *left = first, *right = second;
    return left->start_ns != right->start_ns ? COMPARE(left->start_ns, right->start_ns)
                                             : COMPARE(left->row, right->row);
}

static bool link_child(PyObject *child, PyObject *parent) {
    return SET(child, "cpu_parent", Py_NewRef(parent)) &&
           append_to(parent, "cpu_children", Py_NewRef(child));
}

/* A new list of the events by start. Each joins its parent's children in that order too. */
static PyObject *sort_and_link(PyObject *events, struct tree *tree) {
    array_sort(tree->nodes.items, tree->nodes.count, sizeof *tree->nodes.items, compare_nodes);
    PyObject *sorted = PyList_New(0);
    for (size_t at = 0; sorted && at < tree->nodes.count; at++) {
        const struct node *node = &tree->nodes.items[at];
        PyObject *event = PyList_GET_ITEM(events, node->row);
        bool is_linked = node->parent_row == NO_ROW ||
                         link_child(event, PyList_GET_ITEM(events, node->parent_row));
        extension_append(&sorted, is_linked ? Py_NewRef(event) : NULL);
    }
    return sorted;
}

PyObject *events_list(const opscope_profile *profile) {
    struct builder builder;
    struct tree tree = {0};
    struct opscope_event event = {.size = sizeof event};
    bool is_sound = builder_init(&builder, profile);
    for (size_t cursor = 0; is_sound && opscope_profile_next_event(profile, &cursor, &event);)
        is_sound = add_event(&builder, &tree, &event);
    Py_XSETREF(builder.results, is_sound ? sort_and_link(builder.results, &tree) : NULL);
    free(tree.nodes.items);
    map_free(&tree.rows);
    return builder_finish(&builder, NULL);
}

/* Averages */

struct grouping {
    struct builder builder;
    const struct opscope_average_options *options;
};

static bool add_average(void *context, const struct opscope_event *first, uint64_t count,
                        const struct opscope_cost *sum) {
    struct grouping *grouping = context;
    struct builder *builder = &grouping->builder;
    const struct opscope_average_options *options = grouping->options;
    /* It keeps only what all events of the group have in common. */
    struct opscope_event common = *first;
    common.overload = options->by_overload ? first->overload : 0;
    common.module = options->by_module ? first->module : 0;
    PyObject *object = PyObject_CallNoArgs(builder->classes.average);
    bool is_filled =
        object && set_identity(builder, object, &common) && set_cost(builder, object, sum) &&
        SET(object, "count", PyLong_FromUnsignedLongLong(count)) &&
        SET(object, "is_python_function", PyBool_FromLong(first->is_call)) &&
        SET(object, "stack", make_frames(builder, first->stack, options->by_stack_depth)) &&
        (!options->by_input_shape ||
         SET(object, "input_shapes", view_inputs(builder, first->inputs, input_shape))) &&
        /* An average has no one parent. This tells that its first event was not top-level. */
        (first->parent == OPSCOPE_NONE ||
         SET(object, "cpu_parent", PyObject_CallNoArgs(builder->classes.event)));
    if (!is_filled)
        Py_CLEAR(object);
    return extension_append(&builder->results, object);
}

PyObject *events_list_averages(const opscope_profile *profile,
                               const struct opscope_average_options *options) {
    struct grouping grouping = {.options = options};
    opscope_error *error = builder_init(&grouping.builder, profile)
                               ? opscope_profile_averages(profile, options, add_average, &grouping)
                               : NULL;
    return builder_finish(&grouping.builder, error);
}

/* Blocks of memory */

static bool add_block(void *context, const struct opscope_block *block) {
    struct builder *builder = context;
    return extension_append(
        &builder->results,
        Py_BuildValue("LKLNNNs", (long long)block->bytes, (unsigned long long)block->address,
                      (long long)block->allocated_ns, text_of_id(builder, block->owner),
                      text_of_id(builder, block->module), stack_of_id(builder, block->stack),
                      block->category));
}

PyObject *events_list_blocks(const opscope_profile *profile, const char *device,
                             struct opscope_peak *peak) {
    struct builder builder;
    opscope_error *error =
        builder_init(&builder, profile)
            ? opscope_profile_memory_peak(profile, device, peak, add_block, &builder)
            : NULL;
    return builder_finish(&builder, error);
}
