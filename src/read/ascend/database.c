/* The main database: its strings, its description of the run, and its calls on the host. */
#include "read/ascend/database.h"

#include "base/progress.h"
#include "read/cann_codes.h"

#include <fcntl.h>
#include <unistd.h>

void database_read_strings(struct database_reader *reader) {
    FOR_EACH_ROW (row, &reader->database, "SELECT id, value FROM STRING_IDS")
        reader->model->out_of_memory |=
            !map_put(&reader->strings, (uint64_t)sqlite3_column_int64(row, 0), 0,
                     cell_at(reader->model, row, 1));
}

static void read_run(struct database_reader *reader) {
    struct model *model = reader->model;
    if (model->run.rank < 0 && has_table(reader, "RANK_DEVICE_MAP"))
        FOR_EACH_ROW (row, &reader->database, "SELECT rankId FROM RANK_DEVICE_MAP LIMIT 1")
            model->run.rank = database_integer_or(row, 0, -1);
    if (has_table(reader, "HOST_INFO"))
        FOR_EACH_ROW (row, &reader->database, "SELECT hostName FROM HOST_INFO LIMIT 1")
            model->run.host_name = cell_at(model, row, 0);
    /* Our own databases are of any platform. */
    if (has_table(reader, "OPSCOPE_RUN"))
        FOR_EACH_ROW (row, &reader->database, "SELECT platform FROM OPSCOPE_RUN LIMIT 1") {
            model->run.platform = cell_at(model, row, 0);
            model->run.has_step_windows = false;
        }
    if (!model->metadata.count && has_table(reader, "META_DATA"))
        FOR_EACH_ROW (row, &reader->database,
                      "SELECT name, value FROM META_DATA WHERE name NOT LIKE 'SCHEMA_VERSION%%'")
            model_set_metadata(model, database_text(row, 0), database_text(row, 1));
}

static void read_chains(struct database_reader *reader, struct map *stacks) {
    if (!has_table(reader, "PYTORCH_CALLCHAINS"))
        return;
    FOR_EACH_ROW (row, &reader->database,
                  "SELECT id, stack FROM PYTORCH_CALLCHAINS ORDER BY id, stackDepth DESC") {
        uint64_t id = (uint64_t)sqlite3_column_int64(row, 0);
        uint32_t caller = map_get(stacks, id, 0);
        uint32_t frame = builder_frame(&reader->capture->builder,
                                       (struct frame){.name = string_at(reader, row, 1)});
        reader->model->out_of_memory |= !map_put(
            stacks, id, 0, model_push_frame(reader->model, caller == NO_ROW ? 0 : caller, frame));
    }
}

/* Releases of early 2025 put the types and the shapes in each other's columns. */
static uint32_t inputs_at(struct database_reader *reader, sqlite3_stmt *row, int column) {
    struct text types = string_text(reader, row, column);
    struct text shapes = string_text(reader, row, column + 1);
    return shapes.bytes[strspn(shapes.bytes, "0123456789-,; \r\n")]
               ? ascend_inputs(reader->capture, shapes, types)
               : ascend_inputs(reader->capture, types, shapes);
}

static void add_range(struct database_reader *reader, sqlite3_stmt *row, const struct map *stacks) {
    struct model *model = reader->model;
    uint32_t stack = map_get(stacks, (uint64_t)database_integer_or(row, 9, -1), 0);
    struct new_range range = {
        .start = sqlite3_column_int64(row, 0),
        .end = sqlite3_column_int64(row, 1),
        .sequence = database_integer_or(row, 5, -1),
        .thread = thread_at(reader, row, 2),
        .forward_thread = (uint32_t)sqlite3_column_int64(row, 6),
        .name = string_at(reader, row, 3),
        .inputs = inputs_at(reader, row, 7),
        .stack = stack == NO_ROW ? 0 : stack,
    };
    range.scope = ascend_guess_scope(model, &range);
    builder_add_range(&reader->capture->builder, &range);
}

static void read_operators(struct database_reader *reader) {
    struct builder *builder = &reader->capture->builder;
    CLEANUP(map_free) struct map stacks = {0};
    read_chains(reader, &stacks);
    FOR_EACH_ROW (row, &reader->database,
                  "SELECT startNs, endNs, globalTid, name, type, sequenceNumber, fwdThreadId, "
                  "inputDtypes, inputShapes, callchainId "
                  "FROM PYTORCH_API WHERE type IS NOT %d",
                  CALL_TYPE_QUEUE) {
        if (sqlite3_column_int64(row, 4) != CALL_TYPE_PYTHON)
            add_range(reader, row, &stacks);
        else
            builder_add_call(
                builder, thread_at(reader, row, 2),
                builder_frame(builder, (struct frame){.name = string_at(reader, row, 3)}),
                sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1), NO_ROW);
    }
}

static void read_queue(struct database_reader *reader) {
    struct model *model = reader->model;
    FOR_EACH_ROW (row, &reader->database,
                  "SELECT startNs, endNs, globalTid, name, c.connectionId FROM PYTORCH_API a "
                  "JOIN CONNECTION_IDS c ON c.id = a.connectionId WHERE type = %d",
                  CALL_TYPE_QUEUE) {
        int64_t id = sqlite3_column_int64(row, 4);
        struct api_call call = {.start = sqlite3_column_int64(row, 0),
                                .end = sqlite3_column_int64(row, 1),
                                .correlation = id >= FIRST_CONNECTION ? id - FIRST_CONNECTION : id,
                                .thread = thread_at(reader, row, 2),
                                .name = string_at(reader, row, 3)};
        call.kind =
            text_starts_with(model_text(model, call.name), "Dequeue") ? API_DEQUEUE : API_ENQUEUE;
        MODEL_PUSH(model, api_calls, call);
    }
}

static void read_collections(struct database_reader *reader) {
    uint32_t thread = NO_ROW;
    FOR_EACH_ROW (row, &reader->database, "SELECT startNs, endNs, globalTid >> 32 FROM GC_RECORD")
        ascend_add_collection(reader->capture, &thread, (uint32_t)sqlite3_column_int64(row, 2),
                              sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1));
}

/* Releases name the levels differently, so the database's own names come first. */
static void read_levels(struct database_reader *reader, struct map *levels) {
    struct model *model = reader->model;
    for (const struct cann_code *level = cann_api_levels; level->name; level++)
        model->out_of_memory |=
            !map_put(levels, (uint64_t)level->code, 0,
                     model_intern(model, cann_name_of(cann_api_levels, level->code)));
    FOR_EACH_ROW_OF (row, &reader->database, "ENUM_API_TYPE", "id, name")
        model->out_of_memory |=
            !map_put(levels, (uint64_t)sqlite3_column_int64(row, 0), 0, cell_at(model, row, 1));
}

static void read_api_calls(struct database_reader *reader) {
    struct model *model = reader->model;
    CLEANUP(map_free) struct map levels = {0};
    read_levels(reader, &levels);
    FOR_EACH_ROW_OF (row, &reader->database, "CANN_API",
                     "startNs, endNs, globalTid, name, connectionId, type") {
        uint32_t level = map_get(&levels, (uint64_t)sqlite3_column_int64(row, 5), 0);
        MODEL_PUSH(model, api_calls,
                   (struct api_call){.start = sqlite3_column_int64(row, 0),
                                     .end = sqlite3_column_int64(row, 1),
                                     .correlation = database_integer_or(row, 4, -1),
                                     .thread = thread_at(reader, row, 2),
                                     .name = string_at(reader, row, 3),
                                     .level = level == NO_ROW ? 0 : level});
    }
}

static void read_frequencies(struct database_reader *reader) {
    FOR_EACH_ROW_OF (row, &reader->database, "AICORE_FREQ", "timestampNs, freq, deviceId")
        MODEL_PUSH(reader->model, clock_rates,
                   (struct clock_rate){sqlite3_column_int64(row, 0), sqlite3_column_double(row, 1),
                                       sqlite3_column_int(row, 2)});
}

static void read_marks(struct database_reader *reader) {
    FOR_EACH_ROW (row, &reader->database,
                  "SELECT startNs, coalesce(endNs, startNs), globalTid, coalesce(endGlobalTid, "
                  "globalTid), message, domainId, connectionId, eventType FROM MSTX_EVENTS") {
        int64_t kind = sqlite3_column_int64(row, 7);
        struct mark mark = {.start = sqlite3_column_int64(row, 0),
                            .end = sqlite3_column_int64(row, 1),
                            .correlation = database_integer_or(row, 6, -1),
                            .thread = thread_at(reader, row, 2),
                            .message = string_at(reader, row, 4),
                            .domain = string_at(reader, row, 5),
                            .kind = kind == MARK_PUSH_POP || kind == MARK_START_END ? (uint8_t)kind
                                                                                    : MARK_INSTANT};
        mark.end_thread = thread_at(reader, row, 3);
        if (mark.correlation == NO_MARK_CONNECTION)
            mark.correlation = -1;
        MODEL_PUSH(reader->model, marks, mark);
    }
}

opscope_error *ascend_keep_database(struct ascend *capture, const char *path) {
    if (capture->database)
        return NULL;
    struct database database = database_open(path);
    FOR_EACH_ROW (row, &database, "PRAGMA quick_check(1)")
        if (!text_is(database_text(row, 0), "ok") && !database.error)
            database.error = error_new(EBADMSG, "%s is damaged", path);
    opscope_error *error = database_close(&database);
    if (!error && capture->model->database < 0 &&
        (capture->model->database = open(path, O_RDONLY | O_CLOEXEC)) < 0)
        error = error_system(errno, "cannot read %s", path);
    if (!error && !(capture->database = strdup(path)))
        error = error_no_memory();
    return ascend_tolerate(capture, error,
                           "CANN's own tables are not carried into the new database");
}

struct database_reader database_reader_open(struct ascend *capture, const char *path,
                                            unsigned sides) {
    return (struct database_reader){.capture = capture,
                                    .model = capture->model,
                                    .database = database_open(path),
                                    .sides = sides};
}

opscope_error *database_reader_close(struct database_reader *reader, const char *lost) {
    map_free(&reader->strings);
    return ascend_tolerate(reader->capture, database_close(&reader->database), lost);
}

opscope_error *ascend_read_database(struct ascend *capture, const char *path, unsigned sides) {
    static const struct {
        unsigned sides;
        const char *table;
        void (*read)(struct database_reader *reader);
    } parts[] = {
        {BOTH_SIDES, "STRING_IDS", database_read_strings},
        {BOTH_SIDES, "STRING_IDS", read_run},
        {SIDE_HOST, "PYTORCH_API", read_operators},
        {SIDE_HOST, "CONNECTION_IDS", read_queue},
        {SIDE_HOST, "GC_RECORD", read_collections},
        {SIDE_DEVICE, "CANN_API", read_api_calls},
        {SIDE_DEVICE, "MSTX_EVENTS", read_marks},
        {SIDE_DEVICE, "AICORE_FREQ", read_frequencies},
        {SIDE_DEVICE, "STRING_IDS", database_read_tasks},
        {BOTH_SIDES, "STRING_IDS", database_read_memory},
    };
    struct database_reader reader = database_reader_open(capture, path, sides);
    opscope_error *error = NULL;
    /* A damaged table does not keep the others from being read. */
    bool is_readable = has_table(&reader, "STRING_IDS");
    if (!is_readable && !reader.database.error)
        reader.database.error = error_new(EBADMSG, "%s has no table STRING_IDS", path);
    for (size_t at = 0;
         is_readable && !error && at < COUNT_OF(parts) && !capture->model->out_of_memory; at++) {
        if (sides & parts[at].sides && has_table(&reader, parts[at].table))
            parts[at].read(&reader);
        error = ascend_tolerate(capture, reader.database.error, "rows of that table are missing");
        reader.database.error = NULL;
        if (!error)
            error =
                progress_report(&capture->options->progress, path_name(path), at, COUNT_OF(parts));
    }
    opscope_error *unreadable = database_reader_close(&reader, "its events are missing");
    return error ? error : is_readable ? ascend_keep_database(capture, path) : unreadable;
}

bool ascend_is_database(const char *path) {
    if (!database_has_magic(path))
        return false;
    struct database database = database_open(path);
    bool is_ascend = database_has_table(&database, "STRING_IDS") &&
                     database_has_table(&database, "ENUM_API_TYPE");
    opscope_error_free(database_close(&database));
    return is_ascend;
}
