/* The codes and names that Ascend's readers and its export share. */
#ifndef READ_CANN_CODES_H
#define READ_CANN_CODES_H

#include "model/model.h"

static inline bool model_is_npu(const struct model *model) {
    return text_is(model_text(model, model->run.platform), "npu");
}

/* By the name of a transfer, which has a terminator. */
bool cann_is_point_to_point(struct text name);

struct cann_code {
    int32_t code;
    const char *name;
};

/* Each list ends with a NULL name, whose code stands for all other names. A code's older names
 * follow its present one. */
extern const struct cann_code cann_api_levels[], cann_data_types[], cann_mark_kinds[];
extern const struct cann_code cann_links[], cann_transports[], cann_rdma_types[], cann_directions[];

/* The rows of META_DATA that name the layout of the tables that we write. */
extern const char *const cann_schema_version[4][2];

int32_t cann_code_of(const struct cann_code *codes, struct text name);
/* Empty for an unknown code. */
struct text cann_name_of(const struct cann_code *codes, int64_t code);

/* The types of the framework's calls, which share ENUM_API_TYPE with CANN's levels. */
enum {
    CALL_TYPE_OPERATOR = 50001,
    CALL_TYPE_QUEUE = 50002,
    CALL_TYPE_PYTHON = 50003,
    CALL_TYPE_MARK = 50004,
};

/* From torch_npu 7.2.0 on, the framework's own links are numbered from here, clear of CANN's. */
enum {
    FIRST_CONNECTION = 5 << 28
};

/* Of a mark that has no id. The connections of the others follow it. */
#define NO_MARK_CONNECTION 4000000000

/* The tables that the decoder fills, and otherwise the export: a name, and then its columns. */
#define COMMUNICATION_OP_SCHEMA                                                                    \
    "COMMUNICATION_OP",                                                                            \
        "opName, startNs, endNs, connectionId, groupName, opId INTEGER PRIMARY KEY, "              \
        "relay, retry, dataType, algType, count NUMERIC, opType, deviceId, rankSize"
#define COMMUNICATION_TASK_SCHEMA                                                                  \
    "COMMUNICATION_TASK_INFO",                                                                     \
        "name, globalTaskId, taskType, planeId, groupName, notifyId, rdmaType, srcRank, dstRank, " \
        "transportType, size, dataType, linkType, opId, isMaster, bandwidth NUMERIC"
#define MEMCPY_INFO_SCHEMA "MEMCPY_INFO", "globalTaskId, size NUMERIC, memcpyOperation NUMERIC"
#define AICORE_FREQ_SCHEMA "AICORE_FREQ", "deviceId, timestampNs NUMERIC, freq, dieId NUMERIC"
#define MODULE_MEMORY_SCHEMA                                                                       \
    "NPU_MODULE_MEM", "moduleId, timestampNs, totalReserved NUMERIC, deviceId"
#define NPU_INFO_SCHEMA "NPU_INFO", "id, name TEXT"
#define SCHEDULE_SCHEMA "COMMUNICATION_SCHEDULE_TASK_INFO", "name, globalTaskId, taskType, opType"
#define HOST_INFO_SCHEMA "HOST_INFO", "hostUid TEXT, hostName TEXT"
#define SESSION_TIME_SCHEMA "SESSION_TIME_INFO", "startTimeNs, endTimeNs"
#define META_DATA_SCHEMA "META_DATA", "name TEXT, value TEXT"
#define STRING_IDS_SCHEMA "STRING_IDS", "id INTEGER PRIMARY KEY, value TEXT"

/* The type of a task that is a marker on a stream. */
#define CANN_MARKER_TYPE "MsTx"

/* What becomes of a task that has a name of its own. */
enum cann_role {
    ROLE_COMPUTES,
    ROLE_SERVES, /* a collective: it has a row among the kernels, but is no computing */
    ROLE_HIDDEN, /* it is in no table of kernels; if it carries a collective, that has the row */
};

/* `is_member` of a collective; `is_launcher` if its stream is one that submits collectives. */
enum cann_role cann_role_of(struct text name, struct text core, bool is_member, bool is_launcher);

/* What kernel_details.csv, or else op_summary.csv, calls the column of either file. */
struct text cann_kernel_header(struct text header, bool for_details);
/* The column that has this header of op_summary.csv, or its twin of kernel_details.csv. */
uint32_t cann_kernel_column(const struct vendor_table *table, const char *header);

/* The name in TASK_PMU_INFO of a column of op_summary.csv, and the reverse. Times are nanoseconds
 * in the first, and microseconds in the second. */
struct text cann_counter_name(struct text header);
void cann_add_counter_header(struct buffer *out, struct text name);

#endif
