/* CANN's tables of devices, tasks, API calls and marks. A task's global id is its row. */
#include "codec/number.h"
#include "model/counters.h"
#include "write/ascend/database/main.h"

/* The timeline calls all that run on an AI Core AI_CORE, and the table of kernels tells the vector
 * cores apart. Gives the table's core for each task that has one there. */
static struct value *find_listed_cores(struct main_database *output) {
    const struct model *model = output->model;
    const struct vendor_table *table = model_vendor_table(model, "kernel_details");
    if (!table && !(table = model_vendor_table(model, "op_summary")))
        return NULL;
    struct value *cores = array_new(model->tasks.count, sizeof *cores);
    database_check_memory(&output->database, cores);
    uint32_t name = cann_kernel_column(table, "Op Name"),
             core = cann_kernel_column(table, "Task Type"),
             start = cann_kernel_column(table, "Task Start Time(us)");
    for (size_t row = 1; cores && row < table->row_ends.count; row++) {
        struct text cells[VENDOR_TABLE_MAX_COLUMNS];
        size_t count = vendor_table_row(table, row, cells);
        int64_t time;
        if (name >= count || core >= count || start >= count || !cells[core].length ||
            !number_read_microseconds(cells[start], &time))
            continue;
        struct task_span near = main_tasks_near(model, time);
        for (uint32_t task = near.first; task < near.end; task++)
            if (!text_is(cells[core], NOT_AVAILABLE) &&
                text_equals(model_text(model, model->tasks.items[task].name), cells[name]))
                cores[task] = main_string(output, cells[core]);
    }
    return cores;
}

/* Where the text gives the kind of a task's queue entry, the vendor's database has the task's name.
 * Readers find copies by it, and the tools leave PROFILING_ENABLE out of a job's time. */
static struct text type_of(const struct model *model, const struct task *task) {
    struct text type = kernels_task_type(model, task), name = model_text(model, task->name);
    if (task->kind == TASK_COPY)
        return text_of("MEMCPY_ASYNC");
    return task->kind == TASK_OTHER && !task->is_listed && text_ends_with(type, "_SQE") &&
                   !text_starts_with(name, "hcom_")
               ? name
               : type;
}

static void add_tasks(struct main_database *output) {
    const struct model *model = output->model;
    struct inserter *rows =
        main_begin_new(output, "TASK",
                       "startNs, endNs, deviceId, connectionId, globalTaskId, globalPid, taskType, "
                       "contextId, streamId, taskId, modelId");
    for (uint32_t row = 0; rows && row < model->tasks.count; row++) {
        const struct task *task = &model->tasks.items[row];
        const struct task_detail *detail = model_detail(model, task);
        const struct track *track = &model->tracks.items[task->track];
        uint32_t pid = track->pid ? track->pid : model_main_pid(model);
        if (kernels_is_on_stream(model, task))
            INSERT(rows, integer_value(task->start), integer_value(task->end),
                   integer_value(track->device), integer_value(task->correlation),
                   integer_value(row), integer_value(pid),
                   main_string(output, type_of(model, task)),
                   main_number_or(output, detail->context, NO_ID), integer_value(track->stream),
                   integer_value(task->number), main_number_or(output, detail->model, NO_ID));
    }
}

static struct value shapes(struct main_database *output, uint32_t text, uint32_t types) {
    return main_string(output, kernels_shapes(output->model, text, types, &output->scratch));
}

static void add_kernels(struct main_database *output) {
    const struct model *model = output->model;
    struct inserter *rows =
        main_begin_new(output, "COMPUTE_TASK_INFO",
                       "name, globalTaskId INTEGER PRIMARY KEY, blockNum, mixBlockNum, taskType, "
                       "opType, inputFormats, inputDataTypes, inputShapes, outputFormats, "
                       "outputDataTypes, outputShapes, attrInfo, opState, hf32Eligible");
    AUTO_FREE struct value *cores = rows ? find_listed_cores(output) : NULL;
    for (uint32_t row = 0; rows && row < model->tasks.count; row++) {
        const struct task *task = &model->tasks.items[row];
        const struct task_detail *detail = model_detail(model, task);
        if (task->kind == TASK_COMPUTE)
            INSERT(rows, main_text(output, task->name), integer_value(row),
                   main_number_or(output, detail->blocks, 0),
                   main_number_or(output, detail->mix_blocks, 0),
                   cores && cores[row].type ? cores[row] : main_known(output, detail->core),
                   main_known(output, detail->type), main_known(output, detail->input_formats),
                   main_known(output, detail->input_types),
                   shapes(output, detail->input_shapes, detail->input_types),
                   main_known(output, detail->output_formats),
                   main_known(output, detail->output_types),
                   shapes(output, detail->output_shapes, detail->output_types),
                   main_known(output, detail->attributes), main_known(output, detail->state),
                   main_known(output, detail->hf32));
    }
}

/* Whoever reads COMPUTE_TASK_INFO takes its rows for computing, so these are kept out of it. */
static void add_schedule(struct main_database *output) {
    const struct model *model = output->model;
    struct inserter *rows = main_begin_new(output, SCHEDULE_SCHEMA);
    for (uint32_t row = 0; rows && row < model->tasks.count; row++) {
        const struct task *task = &model->tasks.items[row];
        if (task->is_listed)
            INSERT(rows, main_text(output, task->name), integer_value(row),
                   main_known(output, model_detail(model, task)->core),
                   main_known(output, model_detail(model, task)->type));
    }
}

struct counter {
    struct value name;
    double scale;
};

static void add_counters(struct main_database *output) {
    const struct model *model = output->model;
    struct inserter *rows =
        main_begin_new(output, "TASK_PMU_INFO", "globalTaskId, name, value NUMERIC");
    if (!rows)
        return;
    AUTO_FREE struct counter *counters = array_new(model->counter_names.count, sizeof *counters);
    database_check_memory(&output->database, counters);
    for (size_t at = 0; counters && at < model->counter_names.count; at++) {
        struct text header = model_text(model, model->counter_names.items[at]);
        counters[at] = (struct counter){main_string(output, cann_counter_name(header)),
                                        text_ends_with(header, "(us)") ? 1000 : 1};
    }
    for (uint32_t row = 0; counters && row < model->tasks.count; row++) {
        const struct task *task = &model->tasks.items[row];
        char room[COUNTER_ROOM];
        double value;
        for (size_t at = 0; task->counters != NO_ROW && at < model->counter_names.count; at++)
            if (number_read_real(counter_text(model, task, at, room), &value))
                INSERT(rows, integer_value(row), counters[at].name,
                       real_value(value * counters[at].scale));
    }
}

/* CANN's timeline has it in an argument, and Kineto in the name. */
static struct value *find_directions(struct main_database *output) {
    static const char *const signs[] = {"HtoH", "HtoD", "DtoH", "DtoD"}; /* by CANN's code */
    const struct model *model = output->model;
    struct value *directions = array_new(model->tasks.count, sizeof *directions);
    database_check_memory(&output->database, directions);
    for (size_t row = 0; directions && row < model->tasks.count; row++)
        for (size_t code = 0; model->tasks.items[row].kind == TASK_COPY && code < COUNT_OF(signs);
             code++)
            if (text_has_one_of(model_text(model, model->tasks.items[row].name), signs[code]))
                directions[row] = integer_value((int64_t)code);
    for (size_t row = 0;
         directions && model->run.has_vendor_timeline && row < model->other_events.count; row++) {
        const struct other_event *kept = &model->other_events.items[row];
        if (!kept->repeats_model)
            continue;
        struct task_span near = main_tasks_near(model, kept->start);
        for (uint32_t task = near.first; task < near.end; task++) {
            const struct task *copy = &model->tasks.items[task];
            if (copy->kind != TASK_COPY || copy->start != kept->start)
                continue;
            struct json_value event = main_event(model, row, "\"operation\"", &output->scratch);
            struct text name = json_bare(json_get(json_get(event, "args"), "operation"));
            if (name.length && json_integer_or(json_get(event, "tid"), -1) ==
                                   model->tracks.items[copy->track].view_tid)
                directions[task] = integer_value(cann_code_of(cann_directions, name));
        }
    }
    return directions;
}

static void add_copies(struct main_database *output) {
    const struct model *model = output->model;
    struct inserter *rows = main_begin_new(output, MEMCPY_INFO_SCHEMA);
    AUTO_FREE struct value *directions = NULL;
    for (uint32_t row = 0; rows && row < model->tasks.count; row++) {
        const struct task *task = &model->tasks.items[row];
        if (task->kind != TASK_COPY || !model_detail(model, task)->bytes)
            continue;
        if (!directions && !(directions = find_directions(output)))
            return;
        INSERT(rows, integer_value(row),
               main_number_or(output, model_detail(model, task)->bytes, 0), directions[row]);
    }
}

/* MindStudio Insight draws overlap and communication only for the devices that are listed here. */
static void add_devices(struct main_database *output) {
    const struct model *model = output->model;
    struct inserter *rows = main_begin_new(output, NPU_INFO_SCHEMA);
    CLEANUP(map_free) struct map devices = {0};
    bool failed = false;
    for (size_t row = 0; rows && row < model->tracks.count; row++)
        if (map_is_new(&devices, (uint32_t)model->tracks.items[row].device, 0, &failed))
            INSERT(rows, integer_value(model->tracks.items[row].device),
                   text_value(text_of(NOT_AVAILABLE)));
    database_check_memory(&output->database, !failed);
}

/* Below Level1, the moment is all that is left of a launch. */
static bool is_bare_launch(const struct api_call *call) {
    return call->kind == API_LAUNCH_POINT && call->has_task;
}

static int64_t next_unused(const struct sort_key *keys, size_t count, int64_t id) {
    do
        id++;
    while (sort_count_up_to(keys, count, id) > sort_count_up_to(keys, count, id - 1));
    return id;
}

/* MindStudio Insight finds a call by its connection in some queries and by its rowid in others, so
 * the two are one. A call with no correlation id of its own gets a connection that leads nowhere.
 */
static void add_api_calls(struct main_database *output) {
    const struct model *model = output->model;
    struct inserter *rows =
        main_begin_new(output, "CANN_API",
                       "startNs, endNs, type, globalTid, connectionId INTEGER PRIMARY KEY, name");
    /* Of the calls with one id, the earliest keeps it, and a bare launch comes last. */
    bool (*const kinds[])(const struct api_call *) = {api_call_is_to_library, is_bare_launch};
    AUTO_FREE ARRAY(struct sort_key) order = {0};
    bool has_memory = true;
    for (size_t kind = 0; rows && kind < COUNT_OF(kinds); kind++)
        for (uint32_t row = 0; row < model->api_calls.count; row++)
            if (kinds[kind](&model->api_calls.items[row]))
                has_memory &= ARRAY_PUSH(
                    order, (struct sort_key){model->api_calls.items[row].correlation, row, 0});
    database_check_memory(&output->database, has_memory && SORT_KEYS(order));
    int64_t unused = (int64_t)1 << 33; /* above those of the framework and of marks */
    FOR_EACH_WHILE (key, order, !output->database.error) {
        const struct api_call *call = &model->api_calls.items[key->row];
        bool is_bare = is_bare_launch(call),
             has_id = key->key >= 0 && (key == order.items || key[-1].key != key->key);
        if (!has_id && is_bare)
            continue;
        unused = has_id ? unused : next_unused(order.items, order.count, unused);
        struct text level = is_bare ? text_of("node") : kernels_api_level(model, call);
        INSERT(rows, integer_value(call->start), integer_value(call->end),
               integer_value(cann_code_of(cann_api_levels, level)),
               main_thread(output, call->thread), integer_value(has_id ? key->key : unused),
               is_bare ? main_string(output, text_of("launch")) : main_text(output, call->name));
    }
    if (order.count)
        main_add_codes(output, "ENUM_API_TYPE", cann_api_levels);
}

/* MindStudio Insight draws the tasks whose connection is NOT IN those of the marks. A NULL in a
 * task would hide that task, and a NULL in a mark would hide all tasks. */
static void add_marks(struct main_database *output) {
    const struct model *model = output->model;
    struct inserter *rows = main_begin_new(output, "MSTX_EVENTS",
                                           "startNs, endNs, eventType, rangeId, category, message, "
                                           "globalTid, endGlobalTid, domainId, connectionId");
    FOR_EACH_WHILE (mark, model->marks, rows)
        INSERT(rows, integer_value(mark->start), integer_value(mark->end),
               integer_value(mark->kind), integer_value(NO_ID), integer_value(NO_ID),
               main_text(output, mark->message), main_thread(output, mark->thread),
               main_thread(output, mark->end_thread),
               mark->domain ? main_text(output, mark->domain)
                            : main_string(output, text_of("default")),
               integer_value(mark->correlation < 0 ? NO_MARK_CONNECTION : mark->correlation));
}

static bool has_device_side(struct main_database *output) {
    return output->model->tasks.count || database_has_table(&output->database, "CANN_API");
}

static void add_session(struct main_database *output) {
    struct inserter *rows = main_begin_new(output, SESSION_TIME_SCHEMA);
    if (rows && has_device_side(output))
        INSERT(rows, integer_value(output->model->start), integer_value(output->model->end));
}

/* MindStudio Insight joins some of these even where no row refers to them. */
static void add_enumerations(struct main_database *output) {
    main_add_codes(output, "ENUM_HCCL_DATA_TYPE", cann_data_types);
    main_add_codes(output, "ENUM_HCCL_LINK_TYPE", cann_links);
    main_add_codes(output, "ENUM_HCCL_TRANSPORT_TYPE", cann_transports);
    main_add_codes(output, "ENUM_HCCL_RDMA_TYPE", cann_rdma_types);
    main_add_codes(output, "ENUM_MEMCPY_OPERATION", cann_directions);
    main_add_codes(output, "ENUM_MSTX_EVENT_TYPE", cann_mark_kinds);
}

void main_add_device(struct main_database *output) {
    /* These refer to our tasks by their global ids. */
    if (!database_has_table(&output->database, "TASK")) {
        add_tasks(output);
        add_kernels(output);
        add_schedule(output);
        add_counters(output);
        add_copies(output);
        main_add_collectives(output);
        main_add_samples(output);
    }
    add_devices(output);
    add_api_calls(output);
    add_marks(output);
    add_session(output);
    if (output->model->marks.count || has_device_side(output))
        add_enumerations(output);
}
