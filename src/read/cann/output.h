/* What the decoder hands on without the model understanding it: lanes of the timeline, and tables
 * of CANN's database. */
#ifndef READ_CANN_OUTPUT_H
#define READ_CANN_OUTPUT_H

#include "model/lanes.h"
#include "read/cann/decoder.h"

static inline int64_t timeline_pid(const struct part *part, enum view_lane lane) {
    return (int64_t)view_pid(part->lane_owner, lane, part->device);
}

/* Keeps the event whose members are in the decoder's `scratch`. */
void draw_scratch(struct cann *cann, int64_t start, int64_t duration);
void draw_process_name(struct cann *cann, const struct part *part, enum view_lane lane,
                       const char *name);
void draw_plane_name(struct cann *cann, const struct part *part, int64_t tid, int32_t plane);
/* `value` is scaled by 2^shift. */
void draw_counter(struct cann *cann, const struct part *part, enum view_lane lane, const char *name,
                  const char *unit, int64_t time, int64_t value, unsigned shift);

enum cann_table {
    TABLE_COMMUNICATION_OP,
    TABLE_COMMUNICATION_TASK_INFO,
    TABLE_COMMUNICATION_SCHEDULE,
    TABLE_MEMCPY_INFO,
    TABLE_AICORE_FREQ,
    TABLE_NPU_MEM,
    TABLE_NPU_MODULE_MEM,
    TABLE_NPU_OP_MEM,
    TABLE_NETDEV_STATS,
    TABLE_NPU_INFO,
    TABLE_HOST_INFO,
    TABLE_SESSION_TIME_INFO,
    TABLE_META_DATA,
    TABLE_ENUM_MODULE,
    TABLE_ENUM_HCCL_DATA_TYPE,
    TABLE_ENUM_HCCL_LINK_TYPE,
    TABLE_ENUM_HCCL_TRANSPORT_TYPE,
    TABLE_ENUM_HCCL_RDMA_TYPE,
    TABLE_ENUM_MEMCPY_OPERATION,
    CANN_TABLE_COUNT,
};

/* The cells of each table, row after row. Texts are the model's ids, and tasks its rows. */
struct cann_tables {
    ARRAY(int64_t) cells[CANN_TABLE_COUNT];
    int64_t collective_count;
};

void tables_add(struct cann *cann, enum cann_table table, const int64_t *row, size_t width);

#define TABLES_ADD(cann, table, ...)                                                               \
    tables_add(cann, table, (const int64_t[]){__VA_ARGS__},                                        \
               sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t))

/* Sorts the model's tasks, whose rows the tables then name, and gives it the database. */
void tables_finish(struct cann *cann);
void tables_free(struct cann_tables *tables);

/* Adding to a passthrough table, whose cells are text. */
void cells_add_integer(struct cann *cann, struct vendor_table *table, int64_t value);
/* In microseconds. A moment has a tab after it, which keeps a spreadsheet from rounding it. */
void cells_add_time(struct cann *cann, struct vendor_table *table, int64_t time, bool is_moment);
/* Ends the cell that is in the decoder's `scratch`. */
void cells_add_scratch(struct cann *cann, struct vendor_table *table);

#endif
