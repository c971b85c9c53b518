/* Adding up ranges and tasks by operator, shape, module, source line and kernel. */
#ifndef ANALYSE_ANSWERS_TOTALS_H
#define ANALYSE_ANSWERS_TOTALS_H

#include "analyse/answers/summary.h"
#include "analyse/tables.h"

/* Their rows' `context` is the enum totals_table. */
extern const struct listing totals_listings[TOTALS_COUNT];
/* Of the other rankings: a name, with a source line or a part of the critical path. */
extern const struct table places_table;

/* The name of a row, which for some tables is not a text of the model. */
struct text total_name(const struct model *model, enum totals_table table, const struct total *row);
/* The sizes of an operator's tensors: "[2,3], [3]". */
void describe_shapes(struct buffer *out, struct input_list inputs);

/* By input list: the first that has the same shapes. The caller frees it. NULL if there is no
 * memory. */
uint32_t *find_same_shapes(const struct model *model);

/* opscope's own marks of steps and of generate()'s tokens are no part of the job. */
static inline bool range_only_marks_step(const struct model *model, size_t row) {
    return model->ranges.flags[row] & (RANGE_STEP | RANGE_GENERATION);
}

/* These give the group that an event counts in; NULL if it has none, or if there is no memory. */
struct total *total_of_range(struct ranking *totals, enum totals_table table,
                             const struct model *model, size_t row, const uint32_t *same_shapes);
struct total *total_of_task(struct ranking *totals, enum totals_table table,
                            const struct roles *roles, const struct task *task);

/* The bytes that an operator's tensors hold; 0 if they are not known. */
double bytes_of_inputs(struct input_list inputs);

#endif
