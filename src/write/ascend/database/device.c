/* CANN's tables of tasks, collectives, API calls and marks. A task's global id is its row. */
#include "codec/number.h"
#include "model/counters.h"
#include "write/ascend/database/main.h"

/* CANN's value for an id that does not apply. */
#define NO_ID UINT32_MAX

static struct value known(struct main_database *output, uint32_t text) {
    return text ? main_text(output, text) : main_string(output, text_of(NOT_AVAILABLE));
}

static struct value number_or(const struct main_database *output, uint32_t text, int64_t number) {
    number_read_integer(model_text(output->model, text), &number);
    return integer_value(number);
}

static struct value connection(int64_t correlation) {
    return integer_if(correlation >= 0, correlation);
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
                   integer_value(track->device), connection(task->correlation), integer_value(row),
                   integer_value(pid), main_string(output, kernels_task_type(model, task)),
                   number_or(output, detail->context, NO_ID), integer_value(track->stream),
                   integer_value(task->number), number_or(output, detail->model, NO_ID));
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
    for (uint32_t row = 0; rows && row < model->tasks.count; row++) {
        const struct task *task = &model->tasks.items[row];
        const struct task_detail *detail = model_detail(model, task);
        if (task->kind == TASK_COMPUTE)
            INSERT(rows, main_text(output, task->name), integer_value(row),
                   number_or(output, detail->blocks, 0), number_or(output, detail->mix_blocks, 0),
                   known(output, detail->core), known(output, detail->type),
                   known(output, detail->input_formats), known(output, detail->input_types),
                   shapes(output, detail->input_shapes, detail->input_types),
                   known(output, detail->output_formats), known(output, detail->output_types),
                   shapes(output, detail->output_shapes, detail->output_types),
                   known(output, detail->attributes), known(output, detail->state),
                   known(output, detail->hf32));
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
                   known(output, model_detail(model, task)->core),
                   known(output, model_detail(model, task)->type));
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

static void add_codes(struct main_database *output, const char *table,
                      const struct cann_code *codes) {
    struct inserter *rows = main_begin_new(output, table, "id, name TEXT");
    for (size_t at = 0; rows && codes[at].name; at++)
        if (!at || codes[at].code != codes[at - 1].code)
            INSERT(rows, integer_value(codes[at].code), text_value(text_of(codes[at].name)));
}

static void add_collectives(struct main_database *output) {
    const struct model *model = output->model;
    struct inserter *rows = main_begin_new(output, COMMUNICATION_OP_SCHEMA);
    int64_t count = 0;
    for (size_t row = 0; rows && row < model->tasks.count; row++) {
        const struct task *task = &model->tasks.items[row];
        const struct task_detail *detail = model_detail(model, task);
        if (task->kind == TASK_COMMUNICATION)
            INSERT(
                rows, main_text(output, task->name), integer_value(task->start),
                integer_value(task->end), connection(task->correlation),
                known(output, detail->group), integer_value(++count), integer_value(0),
                integer_value(0),
                integer_value(cann_code_of(cann_data_types, model_text(model, detail->data_type))),
                known(output, detail->algorithm), number_or(output, detail->elements, 0),
                known(output, detail->type), integer_value(model->tracks.items[task->track].device),
                number_or(output, detail->group_size, 0));
    }
    if (count)
        add_codes(output, "ENUM_HCCL_DATA_TYPE", cann_data_types);
}

static void add_api_calls(struct main_database *output) {
    const struct model *model = output->model;
    struct inserter *rows =
        main_begin_new(output, "CANN_API", "startNs, endNs, type, globalTid, connectionId, name");
    for (size_t row = 0; rows && row < model->api_calls.count; row++) {
        const struct api_call *call = &model->api_calls.items[row];
        /* Below Level1, the moment is all that is left of a launch. */
        bool is_bare_launch = call->kind == API_LAUNCH_POINT && call->has_task;
        if (api_call_is_to_library(call) || is_bare_launch)
            INSERT(rows, integer_value(call->start), integer_value(call->end),
                   integer_value(cann_code_of(cann_api_levels,
                                              is_bare_launch ? text_of("node")
                                                             : kernels_api_level(model, call))),
                   main_thread(output, call->thread), connection(call->correlation),
                   is_bare_launch ? main_string(output, text_of("launch"))
                                  : main_text(output, call->name));
    }
    if (rows && rows->width)
        add_codes(output, "ENUM_API_TYPE", cann_api_levels);
}

static void add_marks(struct main_database *output) {
    const struct model *model = output->model;
    struct inserter *rows = main_begin_new(output, "MSTX_EVENTS",
                                           "startNs, endNs, eventType, rangeId, category, message, "
                                           "globalTid, endGlobalTid, domainId, connectionId");
    for (size_t row = 0; rows && row < model->marks.count; row++) {
        const struct mark *mark = &model->marks.items[row];
        INSERT(rows, integer_value(mark->start), integer_value(mark->end),
               integer_value(mark->kind), integer_value(NO_ID), integer_value(NO_ID),
               main_text(output, mark->message), main_thread(output, mark->thread),
               main_thread(output, mark->end_thread),
               mark->domain ? main_text(output, mark->domain)
                            : main_string(output, text_of("default")),
               connection(mark->correlation));
    }
    if (rows && rows->width)
        add_codes(output, "ENUM_MSTX_EVENT_TYPE", cann_mark_kinds);
}

static void add_session(struct main_database *output) {
    struct inserter *rows = main_begin_new(output, SESSION_TIME_SCHEMA);
    if (rows && output->model->tasks.count)
        INSERT(rows, integer_value(output->model->start), integer_value(output->model->end));
}

void main_add_device(struct main_database *output) {
    /* These refer to our tasks by their global ids. */
    if (!database_has_table(&output->database, "TASK")) {
        add_tasks(output);
        add_kernels(output);
        add_schedule(output);
        add_counters(output);
        add_collectives(output);
    }
    add_api_calls(output);
    add_marks(output);
    add_session(output);
}
