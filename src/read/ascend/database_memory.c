/* The main database's memory tables: the framework's, and CANN's samples. */
#include "model/device.h"
#include "read/ascend/database.h"
#include "read/cann/engine_memory.h"

static int64_t figure_at(sqlite3_stmt *row, int column) {
    return database_integer_or(row, column, NO_FIGURE);
}

static struct opscope_device device_at(sqlite3_stmt *row, int column) {
    int16_t index = (int16_t)sqlite3_column_int(row, column);
    return (struct opscope_device){(int16_t)(index < 0 ? 0 : DEVICE_PRIVATE_USE), index};
}

static uint32_t engine_name_in(struct database_reader *reader, sqlite3_stmt *row) {
    return engine_block_name(reader->model, string_text(reader, row, 0),
                             &reader->capture->scratch[0]);
}

/* The graph engine's blocks are those without an active total. */
static void read_blocks(struct database_reader *reader, unsigned sides) {
    /* Its columns have had other names, in the same order. */
    FOR_EACH_ROW_OF (row, &reader->database, "OP_MEMORY", "*") {
        bool is_engine = figure_at(row, 9) == NO_FIGURE;
        struct block_row block = {
            .name = is_engine ? engine_name_in(reader, row) : string_at(reader, row, 0),
            .device = device_at(row, 14),
            .bytes = figure_at(row, 1),
            .allocated = figure_at(row, 2),
            .released = figure_at(row, 3),
            .reusable = figure_at(row, 4),
            .stream = figure_at(row, 13),
            .at_allocation = {figure_at(row, 7), figure_at(row, 8), figure_at(row, 9)},
            .at_release = {figure_at(row, 10), figure_at(row, 11), figure_at(row, 12)},
        };
        if (sides & (is_engine ? SIDE_DEVICE : SIDE_HOST))
            MODEL_PUSH(reader->model, blocks, block);
    }
}

static void read_usage(struct database_reader *reader, unsigned sides) {
    FOR_EACH_ROW_OF (row, &reader->database, "MEMORY_RECORD", "*")
        ascend_add_usage(
            reader->model, string_text(reader, row, 0),
            (struct usage_row){.time = figure_at(row, 1),
                               .stream = figure_at(row, 5),
                               .totals = {figure_at(row, 2), figure_at(row, 3), figure_at(row, 4)},
                               .device = device_at(row, 6)},
            sides);
}

/* Blocks that were released come first, in that order. */
static void order_blocks(struct model *model, size_t first) {
    size_t count = model->blocks.count - first;
    AUTO_FREE struct sort_key *keys = array_new(count, sizeof *keys);
    for (uint32_t at = 0; keys && at < count; at++)
        keys[at] = (struct sort_key){figure_or(model->blocks.items[first + at].released, INT64_MAX),
                                     at, 0};
    model->out_of_memory |=
        !keys || !sort_keys(keys, count) ||
        (count && !sort_apply(model->blocks.items + first, sizeof(struct block_row), keys, count));
}

static void read_engine_events(struct database_reader *reader) {
    size_t first = reader->model->blocks.count;
    CLEANUP(map_free) struct map latest = {0};
    FOR_EACH_ROW (row, &reader->database,
                  "SELECT operatorName, addr, type, size, timestampNs, totalAllocate, "
                  "totalReserve, deviceId FROM NPU_OP_MEM") {
        struct engine_event event = {
            .name = engine_name_in(reader, row),
            .address = (uint64_t)sqlite3_column_int64(row, 1),
            .is_release = text_is(string_text(reader, row, 2), "release"),
            .bytes = figure_at(row, 3),
            .time = figure_at(row, 4),
            .allocated = figure_at(row, 5),
            .reserved = figure_at(row, 6),
            .device = device_at(row, 7),
        };
        engine_add_event(reader->model, &latest, &event);
    }
    order_blocks(reader->model, first);
}

static void read_process_usage(struct database_reader *reader) {
    FOR_EACH_ROW_OF (row, &reader->database, "NPU_MEM", "type, timestampNs, ddr + hbm, deviceId")
        if (text_is(string_text(reader, row, 0), "app"))
            process_add_usage(reader->model, figure_at(row, 1), figure_at(row, 2),
                              device_at(row, 3));
}

static void read_module_usage(struct database_reader *reader) {
    struct vendor_table table = {.name = "npu_module_mem"};
    vendor_table_add_headers(&table, "Device_id,Component,Timestamp(us),Total Reserved(KB),Device");
    FOR_EACH_ROW (row, &reader->database,
                  "SELECT deviceId, name, "
                  "printf('%%d.%%03d\t', timestampNs / 1000, timestampNs %% 1000), "
                  "totalReserved / 1024.0, 'NPU:' || deviceId "
                  "FROM NPU_MODULE_MEM JOIN ENUM_MODULE ON id = moduleId")
        copy_query_row(&table, row);
    model_take_vendor_table(reader->model, &table);
}

static void read_cann_memory(struct database_reader *reader, unsigned parts) {
    if (parts & MEMORY_OF_ENGINE && has_table(reader, "NPU_OP_MEM"))
        read_engine_events(reader);
    if (parts & MEMORY_OF_PROCESS)
        read_process_usage(reader);
    if (parts & MEMORY_OF_MODULES && has_table(reader, "NPU_MODULE_MEM") &&
        has_table(reader, "ENUM_MODULE"))
        read_module_usage(reader);
}

void database_read_memory(struct database_reader *reader) {
    unsigned sides = reader->sides & (has_table(reader, "NPU_OP_MEM") ? SIDE_HOST : BOTH_SIDES);
    read_blocks(reader, sides);
    read_usage(reader, sides);
    unsigned modules = model_vendor_table(reader->model, "npu_module_mem") ? 0 : MEMORY_OF_MODULES;
    if (reader->sides & SIDE_DEVICE)
        read_cann_memory(reader, MEMORY_OF_ENGINE | MEMORY_OF_PROCESS | modules);
}

opscope_error *ascend_read_database_memory(struct ascend *capture, const char *path,
                                           unsigned sides) {
    struct database_reader reader = database_reader_open(capture, path, sides);
    if (has_table(&reader, "OP_MEMORY") || has_table(&reader, "MEMORY_RECORD") ||
        has_table(&reader, "NPU_OP_MEM") || has_table(&reader, "NPU_MEM") ||
        has_table(&reader, "NPU_MODULE_MEM")) {
        database_read_strings(&reader);
        database_read_memory(&reader);
    }
    return database_reader_close(&reader, "its memory tables are missing");
}

opscope_error *ascend_read_cann_memory(struct ascend *capture, unsigned parts) {
    struct database_reader reader = database_reader_open(capture, capture->database, SIDE_DEVICE);
    if ((parts & MEMORY_OF_ENGINE && has_table(&reader, "NPU_OP_MEM")) ||
        (parts & MEMORY_OF_PROCESS && has_table(&reader, "NPU_MEM")))
        database_read_strings(&reader);
    read_cann_memory(&reader, parts);
    return database_reader_close(&reader, "its memory tables are missing");
}
