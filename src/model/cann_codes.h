/* The codes and names of CANN's database, which its reader and its writer share. */
#ifndef MODEL_CANN_CODES_H
#define MODEL_CANN_CODES_H

#include "base/buffer.h"

struct cann_code {
    int32_t code;
    const char *name;
};

/* Each list ends with a NULL name, whose code stands for all other names. */
extern const struct cann_code cann_api_levels[], cann_data_types[], cann_mark_kinds[];

int32_t cann_code_of(const struct cann_code *codes, struct text name);
/* Empty for an unknown code. */
struct text cann_name_of(const struct cann_code *codes, int64_t code);

/* The type of a task that is a marker on a stream. */
#define CANN_MARKER_TYPE "MsTx"

/* Whether tasks of that type are in no table of kernels, though they have names of their own. */
static inline bool cann_type_is_unlisted(struct text type) {
    return text_is(type, "WRITE_BACK") || text_is(type, "INVALID") ||
           text_is(type, "HCCL_AI_CPU") || text_is(type, CANN_MARKER_TYPE);
}

/* The name in TASK_PMU_INFO of a column of op_summary.csv, and the reverse. Times are nanoseconds
 * in the first, and microseconds in the second. */
struct text cann_counter_name(struct text header);
void cann_add_counter_header(struct buffer *out, struct text name);

#endif
