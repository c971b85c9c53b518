/* The tables of CANN's database that the model has no rows for. The table set's writer starts from
 * this file, and adds the rest. */
#include "base/file.h"
#include "codec/inserter.h"
#include "read/cann/decode_worker.h"
#include "read/cann/names.h"
#include "read/cann/output.h"
#include "read/cann_codes.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define ENUM_COLUMNS "id INTEGER PRIMARY KEY, name TEXT"

static const struct schema {
    const char *table, *columns;
} schemas[CANN_TABLE_COUNT] = {
    [TABLE_COMMUNICATION_OP] = {COMMUNICATION_OP_SCHEMA},
    [TABLE_COMMUNICATION_TASK_INFO] = {COMMUNICATION_TASK_SCHEMA},
    [TABLE_COMMUNICATION_SCHEDULE] = {SCHEDULE_SCHEMA},
    [TABLE_MEMCPY_INFO] = {MEMCPY_INFO_SCHEMA},
    [TABLE_AICORE_FREQ] = {AICORE_FREQ_SCHEMA},
    [TABLE_NPU_MEM] = {"NPU_MEM", "type, ddr NUMERIC, hbm NUMERIC, timestampNs, deviceId"},
    [TABLE_NPU_MODULE_MEM] = {MODULE_MEMORY_SCHEMA},
    [TABLE_NPU_OP_MEM] = {"NPU_OP_MEM",
                          "operatorName, addr, type, size, timestampNs, globalTid, totalAllocate "
                          "NUMERIC, totalReserve NUMERIC, component, deviceId"},
    [TABLE_NETDEV_STATS] =
        {"NETDEV_STATS",
         "deviceId, timestampNs, macTxPfcPkt, macRxPfcPkt, macTxByte, macTxBandwidth NUMERIC, "
         "macRxByte, macRxBandwidth NUMERIC, macTxBadByte, macRxBadByte, roceTxPkt, roceRxPkt, "
         "roceTxErrPkt, roceRxErrPkt, roceTxCnpPkt, roceRxCnpPkt, roceNewPktRty, nicTxByte, "
         "nicTxBandwidth NUMERIC, nicRxByte, nicRxBandwidth NUMERIC"},
    [TABLE_NPU_INFO] = {NPU_INFO_SCHEMA},
    [TABLE_HOST_INFO] = {HOST_INFO_SCHEMA},
    [TABLE_SESSION_TIME_INFO] = {SESSION_TIME_SCHEMA},
    [TABLE_META_DATA] = {META_DATA_SCHEMA},
    [TABLE_ENUM_MODULE] = {"ENUM_MODULE", ENUM_COLUMNS},
    [TABLE_ENUM_HCCL_DATA_TYPE] = {"ENUM_HCCL_DATA_TYPE", ENUM_COLUMNS},
    [TABLE_ENUM_HCCL_LINK_TYPE] = {"ENUM_HCCL_LINK_TYPE", ENUM_COLUMNS},
    [TABLE_ENUM_HCCL_TRANSPORT_TYPE] = {"ENUM_HCCL_TRANSPORT_TYPE", ENUM_COLUMNS},
    [TABLE_ENUM_HCCL_RDMA_TYPE] = {"ENUM_HCCL_RDMA_TYPE", ENUM_COLUMNS},
    [TABLE_ENUM_MEMCPY_OPERATION] = {"ENUM_MEMCPY_OPERATION", ENUM_COLUMNS},
};

enum {
    MAX_COLUMNS = 21
};

void tables_add(struct cann *cann, enum cann_table table, const int64_t *row, size_t width) {
    for (size_t at = 0; at < width; at++)
        CANN_PUSH(cann, cann->tables->cells[table], row[at]);
}

void tables_free(struct cann_tables *tables) {
    for (size_t table = 0; table < CANN_TABLE_COUNT; table++)
        free(tables->cells[table].items);
}

static void add_enumeration(struct cann *cann, enum cann_table table, enum enumeration names) {
    for (uint32_t value = 0; value <= UINT8_MAX; value++)
        if (cann_name(names, value).length)
            TABLES_ADD(cann, table, value, cann_name_text(cann, names, value));
    if (names == NAMES_DIRECTION) {
        TABLES_ADD(cann, table, CODE_INVALID, cann_text(cann, "other"));
    } else if (names != NAMES_MODULE) {
        TABLES_ADD(cann, table, CODE_NOT_AVAILABLE, cann_text(cann, "N/A"));
        TABLES_ADD(cann, table, CODE_INVALID, cann_text(cann, "INVALID_TYPE"));
    }
}

static void add_constant_rows(struct cann *cann) {
    const struct part *host = &cann->host;
    for (size_t at = 0; at < COUNT_OF(cann_schema_version); at++)
        TABLES_ADD(cann, TABLE_META_DATA, cann_text(cann, cann_schema_version[at][0]),
                   cann_text(cann, cann_schema_version[at][1]));
    if (host->host_uid[0])
        TABLES_ADD(cann, TABLE_HOST_INFO, cann_text(cann, host->host_uid),
                   cann_text(cann, host->host_name));
    if (host->has_ended)
        TABLES_ADD(cann, TABLE_SESSION_TIME_INFO, host->begin, host->end);
    FOR_EACH (device, cann->devices)
        TABLES_ADD(cann, TABLE_NPU_INFO, device->device, cann_text(cann, device->chip->name));
    add_enumeration(cann, TABLE_ENUM_MODULE, NAMES_MODULE);
    add_enumeration(cann, TABLE_ENUM_HCCL_DATA_TYPE, NAMES_HCCL_DATA_TYPE);
    add_enumeration(cann, TABLE_ENUM_HCCL_LINK_TYPE, NAMES_HCCL_LINK);
    add_enumeration(cann, TABLE_ENUM_HCCL_TRANSPORT_TYPE, NAMES_HCCL_TRANSPORT);
    add_enumeration(cann, TABLE_ENUM_HCCL_RDMA_TYPE, NAMES_HCCL_RDMA);
    add_enumeration(cann, TABLE_ENUM_MEMCPY_OPERATION, NAMES_DIRECTION);
}

/* The order of the tasks by start, or NULL if there is no memory. */
static struct sort_key *order_tasks(const struct model *model) {
    size_t count = model->tasks.count;
    struct sort_key *keys = array_new(count, sizeof *keys);
    for (uint32_t row = 0; keys && row < count; row++)
        keys[row] = (struct sort_key){model->tasks.items[row].start, row, 0};
    if (keys && sort_keys(keys, count)) {
        for (uint32_t row = 0; row < count; row++)
            keys[keys[row].row].payload = row;
        return keys;
    }
    free(keys);
    return NULL;
}

struct table_writer {
    struct cann *cann; /* of a worker */
    const struct cann_tables *tables;
    const struct model *model;    /* for its texts */
    const struct sort_key *order; /* the payloads are the tasks' new rows */
    struct database database;
    bool *is_named; /* by text */
    int fd;         /* of the result, or -1 */
};

enum cell_kind {
    NUMBER,
    PLAIN_TEXT,
    STRING_ID,
    TASK_ID,
};

/* A name means the same in all of these tables. */
static enum cell_kind kind_of(struct text column, struct text type) {
    if (text_is(type, "TEXT"))
        return PLAIN_TEXT;
    if (text_is_one_of(column,
                       "name opName groupName operatorName component type opType algType taskType"))
        return STRING_ID;
    return text_is(column, "globalTaskId") ? TASK_ID : NUMBER;
}

static struct value cell_value(struct table_writer *writer, enum cell_kind kind, int64_t cell) {
    if (kind == PLAIN_TEXT)
        return text_value(model_text(writer->model, (uint32_t)cell));
    if (kind == STRING_ID)
        writer->is_named[cell] = true;
    return integer_value(kind == TASK_ID ? writer->order[cell].payload : cell);
}

static void write_table(struct table_writer *writer, struct schema schema, const int64_t *cells,
                        size_t count) {
    enum cell_kind kinds[MAX_COLUMNS];
    size_t width = 0;
    for (struct text rest = text_of(schema.columns), type; rest.bytes && width < MAX_COLUMNS;) {
        struct text column = inserter_take_column(&rest, &type);
        kinds[width++] = kind_of(column, type);
    }
    struct inserter rows = {&writer->database, .table = schema.table, .columns = schema.columns};
    for (size_t first = 0; width && first + width <= count; first += width) {
        struct value row[MAX_COLUMNS];
        for (size_t at = 0; at < width; at++)
            row[at] = cell_value(writer, kinds[at], cells[first + at]);
        inserter_add(&rows, row, width);
    }
    inserter_finish(&rows, true);
}

static opscope_error *write_tables(struct table_writer *writer, const char *path) {
    const struct cann_tables *tables = writer->tables;
    writer->database = database_begin(path);
    for (size_t table = 0; table < CANN_TABLE_COUNT; table++)
        if (tables->cells[table].count)
            write_table(writer, schemas[table], tables->cells[table].items,
                        tables->cells[table].count);
    AUTO_FREE ARRAY(int64_t) strings = {0};
    for (int64_t id = 0; id < (int64_t)writer->model->texts.texts.count; id++)
        if (writer->is_named[id] && CANN_PUSH(writer->cann, strings, id))
            CANN_PUSH(writer->cann, strings, id);
    write_table(writer, (struct schema){STRING_IDS_SCHEMA}, strings.items, strings.count);
    return database_finish(&writer->database);
}

/* The file has no name once it is written, so nothing is left behind. */
static opscope_error *make_database(struct table_writer *writer) {
    const char *folder = path_of_temporary_files();
    AUTO_FREE char *path = path_join(folder, "opscope-cann-XXXXXX");
    if (!path)
        return error_no_memory();
    int fd = mkostemp(path, O_CLOEXEC);
    opscope_error *error = fd < 0 ? error_system(errno, "cannot create a file in %s", folder)
                                  : write_tables(writer, path);
    if (fd >= 0)
        unlink(path);
    if (!error)
        writer->fd = fd;
    else if (fd >= 0)
        close(fd);
    return error;
}

static void write_on_worker(struct cann *cann, void *context) {
    struct table_writer *writer = context;
    writer->cann = cann;
    opscope_error *error = make_database(writer);
    if (error)
        model_warn(cann->model,
                   "the database will lack the tables that CANN alone writes: %s; set TMPDIR",
                   opscope_error_message(error));
    opscope_error_free(error);
}

void tables_finish(struct cann *cann) {
    struct model *model = cann->model;
    if (model->database >= 0) {
        close(model->database);
        model->database = -1;
        model_warn(model,
                   "%s is not the profile's only CANN data, so the database lacks the tables "
                   "that CANN alone writes",
                   cann->folder);
        return;
    }
    add_constant_rows(cann);
    AUTO_FREE struct sort_key *order = order_tasks(model);
    struct table_writer writer = {.tables = cann->tables,
                                  .model = model,
                                  .order = order,
                                  .is_named = array_new(model->texts.texts.count, sizeof(bool)),
                                  .fd = -1};
    if (cann_allocated(cann, order && writer.is_named) && !cann_has_stopped(cann)) {
        struct decode_worker worker;
        decode_worker_start(&worker, cann, write_on_worker, &writer);
        cann_allocated(
            cann, sort_apply(model->tasks.items, sizeof(struct task), order, model->tasks.count));
        decode_worker_close(&worker, cann);
    }
    model->database = writer.fd;
    free(writer.is_named);
}
