/* Adding up ranges and tasks by operator, shape, module, source line and kernel. */
#ifndef ANALYSE_ANSWERS_TOTALS_H
#define ANALYSE_ANSWERS_TOTALS_H

#include "analyse/answers/summary.h"

void totals_free(struct totals totals[TOTALS_COUNT]);

/* The rows of a table, with the most device time first if `by_device`, else the most self time. The
 * caller frees them. NULL if there is no memory. */
struct sort_key *totals_rank(const struct totals *totals, bool by_device);

/* The name of a row, which for some tables is not a text of the model. */
struct text total_name(const struct model *model, enum totals_table table, const struct total *row);
/* The sizes of an operator's tensors: "[2,3], [3]". */
void describe_shapes(struct buffer *out, struct input_list inputs);

/* The row that an event counts in. Modules and source lines have none where `name` is 0. */
struct total_key {
    uint32_t name, detail;
};

struct total_key total_key_of_range(const struct roles *roles, enum totals_table table, size_t row);
struct total_key total_key_of_task(const struct roles *roles, enum totals_table table,
                                   const struct task *task);

/* The bytes that an operator of ROLE_MAPS or ROLE_READS moves at least; 0 if they are not known. */
struct moved_bytes {
    double read, largest;
};

struct moved_bytes bytes_of_inputs(struct input_list inputs);

static inline double bytes_of_role(struct moved_bytes moved, enum role role) {
    return moved.read + (role == ROLE_MAPS ? moved.largest : 0);
}

#endif
