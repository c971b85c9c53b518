/* The main database's tasks, collectives and hardware counters. */
#include "codec/number.h"
#include "read/ascend/database.h"
#include "read/cann_codes.h"

#include <math.h>
#include <stdlib.h>

static uint32_t known_at(struct database_reader *reader, sqlite3_stmt *row, int column) {
    return ascend_known_text(reader->model, string_text(reader, row, column));
}

static const char *optional(struct database_reader *reader, const char *table, const char *column) {
    return database_column_or(&reader->database, table, column, "NULL");
}

/* What describes each global id: a task with nothing set but its name, kind, detail and
 * counters. */
struct descriptions {
    struct map rows;
    ARRAY(struct task) tasks;
};

static void descriptions_free(struct descriptions *descriptions) {
    map_free(&descriptions->rows);
    free(descriptions->tasks.items);
}

/* Every query of descriptions opens with the global id and the name. */
static void add_description(struct database_reader *reader, struct descriptions *descriptions,
                            sqlite3_stmt *row, struct task task, const struct task_detail *detail) {
    task.name = string_at(reader, row, 1);
    task.detail = model_add_detail(reader->model, detail);
    uint64_t id = (uint64_t)sqlite3_column_int64(row, 0);
    reader->model->out_of_memory |=
        MAP_PUSH(&descriptions->rows, id, 0, descriptions->tasks, task) == NO_ROW;
}

/* NULL if the global id in that column has no description. */
static struct task *description_at(const struct descriptions *descriptions, sqlite3_stmt *row,
                                   int column) {
    uint32_t found = map_get(&descriptions->rows, (uint64_t)sqlite3_column_int64(row, column), 0);
    return found == NO_ROW ? NULL : &descriptions->tasks.items[found];
}

static void read_descriptions(struct database_reader *reader, struct descriptions *descriptions) {
    const char *table = "COMPUTE_TASK_INFO";
    FOR_EACH_ROW_OF (row, &reader->database, table,
                     "globalTaskId, name, opType, taskType, %s, %s, inputShapes, inputDataTypes, "
                     "inputFormats, outputShapes, outputDataTypes, outputFormats, %s, %s, %s",
                     database_column_or(&reader->database, table, "blockNum", "blockDim"),
                     database_column_or(&reader->database, table, "mixBlockNum", "mixBlockDim"),
                     optional(reader, table, "opState"), optional(reader, table, "hf32Eligible"),
                     optional(reader, table, "attrInfo")) {
        struct task_detail detail = {
            .type = known_at(reader, row, 2),
            .core = known_at(reader, row, 3),
            .blocks = cell_at(reader->model, row, 4),
            .mix_blocks = cell_at(reader->model, row, 5),
            .input_shapes = known_at(reader, row, 6),
            .input_types = known_at(reader, row, 7),
            .input_formats = known_at(reader, row, 8),
            .output_shapes = known_at(reader, row, 9),
            .output_types = known_at(reader, row, 10),
            .output_formats = known_at(reader, row, 11),
            .state = known_at(reader, row, 12),
            .hf32 = known_at(reader, row, 13),
            .attributes = known_at(reader, row, 14),
        };
        add_description(reader, descriptions, row, BLANK_TASK, &detail);
    }
}

/* Kernels that serve collectives are described apart, and only in brief. */
static void read_schedule(struct database_reader *reader, struct descriptions *descriptions) {
    FOR_EACH_ROW_OF (row, &reader->database, "COMMUNICATION_SCHEDULE_TASK_INFO",
                     "globalTaskId, name, opType, taskType, %s",
                     has_table(reader, "COMMUNICATION_TASK_INFO")
                         ? "globalTaskId IN (SELECT globalTaskId FROM COMMUNICATION_TASK_INFO)"
                         : "0") {
        struct task_detail detail = {.type = known_at(reader, row, 2),
                                     .core = known_at(reader, row, 3)};
        struct task task = BLANK_TASK;
        task.kind = TASK_OTHER;
        task.is_listed =
            cann_role_of(string_text(reader, row, 1), model_text(reader->model, detail.core),
                         sqlite3_column_int(row, 4), true) == ROLE_SERVES;
        add_description(reader, descriptions, row, task, &detail);
    }
}

static void read_counter_names(struct database_reader *reader, struct map *columns) {
    struct model *model = reader->model;
    struct buffer *header = &reader->capture->scratch[0];
    FOR_EACH_ROW (row, &reader->database,
                  "SELECT name FROM TASK_PMU_INFO GROUP BY name ORDER BY min(rowid) LIMIT %d",
                  VENDOR_TABLE_MAX_COLUMNS / 2) {
        header->length = 0;
        cann_add_counter_header(header, string_text(reader, row, 0));
        uint64_t id = (uint64_t)sqlite3_column_int64(row, 0);
        uint32_t name = model_intern(model, buffer_text(header));
        model->out_of_memory |= MAP_PUSH(columns, id, 0, model->counter_names, name) == NO_ROW;
    }
}

/* With three decimals, as op_summary.csv has them. */
static uint32_t rounded_counter(struct database_reader *reader, uint32_t column, double value) {
    struct model *model = reader->model;
    struct buffer *text = &reader->capture->scratch[0];
    bool is_time = text_ends_with(model_text(model, model->counter_names.items[column]), "(us)");
    text->length = 0;
    number_add_real(text, nearbyint(is_time ? value : value * 1000) / 1000);
    return model_intern(model, buffer_text(text));
}

static void read_counters(struct database_reader *reader, struct descriptions *descriptions) {
    struct model *model = reader->model;
    CLEANUP(map_free) struct map columns = {0};
    read_counter_names(reader, &columns);
    FOR_EACH_ROW (row, &reader->database, "SELECT globalTaskId, name, value FROM TASK_PMU_INFO") {
        struct task *task = description_at(descriptions, row, 0);
        uint32_t column = map_get(&columns, (uint64_t)sqlite3_column_int64(row, 1), 0);
        if (!task || column == NO_ROW || model->out_of_memory)
            continue;
        if (task->counters == NO_ROW) {
            task->counters = (uint32_t)model->counter_values.count;
            for (size_t at = 0; at < model->counter_names.count; at++)
                MODEL_PUSH(model, counter_values, 0);
        }
        if (!model->out_of_memory)
            model->counter_values.items[task->counters + column] =
                rounded_counter(reader, column, sqlite3_column_double(row, 2));
    }
}

/* Every query opens with the start, the end, the connection and the device. */
static void add_task(struct database_reader *reader, sqlite3_stmt *row, struct task task,
                     const struct task_detail *detail, int64_t stream) {
    task.start = sqlite3_column_int64(row, 0);
    task.end = time_most(task.start, sqlite3_column_int64(row, 1));
    task.correlation = database_integer_or(row, 2, -1);
    task.track = builder_track(&reader->capture->builder, 0, sqlite3_column_int(row, 3), stream);
    task.detail = model_add_detail(reader->model, detail);
    MODEL_PUSH(reader->model, tasks, task);
}

static void read_stream_tasks(struct database_reader *reader,
                              const struct descriptions *descriptions) {
    struct model *model = reader->model;
    FOR_EACH_ROW_OF (row, &reader->database, "TASK",
                     "startNs, endNs, connectionId, deviceId, globalTaskId, taskType, streamId, "
                     "taskId, modelId, nullif(contextId, 4294967295)") {
        const struct task *described = description_at(descriptions, row, 4);
        struct task task = described ? *described : BLANK_TASK;
        struct task_detail detail = *model_detail(model, &task);
        if (!described) {
            task.name = detail.core = string_at(reader, row, 5);
            ascend_classify_task(&task, model_text(model, task.name), model_text(model, task.name));
        }
        task.number = (uint32_t)sqlite3_column_int64(row, 7);
        detail.model = cell_at(reader->model, row, 8);
        detail.context = cell_at(reader->model, row, 9);
        add_task(reader, row, task, &detail, sqlite3_column_int64(row, 6));
    }
}

static void read_collectives(struct database_reader *reader) {
    struct model *model = reader->model;
    const char *table = "COMMUNICATION_OP";
    FOR_EACH_ROW_OF (
        row, &reader->database, table,
        "startNs, endNs, connectionId, %s, opName, groupName, %s, %s, %s, %s, %s",
        database_column_or(&reader->database, table, "deviceId",
                           has_table(reader, "TASK") ? "(SELECT deviceId FROM TASK LIMIT 1)" : "0"),
        optional(reader, table, "opType"), optional(reader, table, "algType"),
        optional(reader, table, "dataType"), optional(reader, table, "count"),
        optional(reader, table, "rankSize")) {
        struct task_detail detail = {
            .group = known_at(reader, row, 5),
            .type = known_at(reader, row, 6),
            .algorithm = known_at(reader, row, 7),
            .data_type = ascend_known_text(
                model, cann_name_of(cann_data_types, database_integer_or(row, 8, -1))),
            .elements = cell_at(reader->model, row, 9),
            .group_size = cell_at(reader->model, row, 10),
        };
        struct task task = BLANK_TASK;
        task.name = string_at(reader, row, 4);
        task.kind = TASK_COMMUNICATION;
        add_task(reader, row, task, &detail, -1 - (int64_t)detail.group);
    }
}

static struct descriptions descriptions_of(struct database_reader *reader) {
    struct descriptions descriptions = {0};
    read_descriptions(reader, &descriptions);
    read_schedule(reader, &descriptions);
    if (has_table(reader, "TASK_PMU_INFO") && !reader->model->counter_names.count)
        read_counters(reader, &descriptions);
    return descriptions;
}

static void describe(struct model *model, struct task *task, const struct task *description) {
    struct task_detail detail = *model_detail(model, description);
    const struct task_detail *known = model_detail(model, task);
    detail.core = known->core ? known->core : detail.core;
    detail.model = known->model;
    detail.context = known->context;
    task->detail = model_add_detail(model, &detail);
    task->counters = description->counters;
}

opscope_error *ascend_describe_from_database(struct ascend *capture) {
    struct model *model = capture->model;
    struct database_reader reader = database_reader_open(capture, capture->database, SIDE_DEVICE);
    if (has_table(&reader, "COMPUTE_TASK_INFO") && has_table(&reader, "TASK")) {
        database_read_strings(&reader);
        CLEANUP(descriptions_free) struct descriptions descriptions = descriptions_of(&reader);
        size_t count = 0;
        AUTO_FREE struct sort_key *kernels = ascend_kernels_by_start(capture, &count);
        FOR_EACH_ROW (row, &reader.database, "SELECT startNs, globalTaskId, streamId FROM TASK") {
            const struct task *description = description_at(&descriptions, row, 1);
            if (!description || model->out_of_memory)
                continue;
            struct task *task = ascend_find_kernel(
                model, kernels, count, sqlite3_column_int64(row, 0),
                model_text(model, description->name), sqlite3_column_int64(row, 2));
            if (task)
                describe(model, task, description);
        }
    }
    return database_reader_close(&reader, "kernels' shapes and counters are missing");
}

void database_read_tasks(struct database_reader *reader) {
    CLEANUP(descriptions_free) struct descriptions descriptions = descriptions_of(reader);
    if (!reader->model->out_of_memory)
        read_stream_tasks(reader, &descriptions);
    read_collectives(reader);
}
