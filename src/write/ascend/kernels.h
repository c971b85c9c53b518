/* What the kernel tables of the table set have in common. */
#ifndef WRITE_ASCEND_KERNELS_H
#define WRITE_ASCEND_KERNELS_H

#include "model/model.h"

#define NOT_AVAILABLE "N/A"

/* What runs the task. Where the source does not say, that is named after the task's kind. */
struct text kernels_core(const struct model *model, const struct task *task);
/* The same among tasks of all kinds, where a kernel must be told from the rest. */
struct text kernels_task_type(const struct model *model, const struct task *task);
/* An API call's level, or else the name of its kind. */
struct text kernels_api_level(const struct model *model, const struct api_call *call);
/* Ascend's collectives span many tasks, and are on no stream themselves. */
static inline bool kernels_is_on_stream(const struct model *model, const struct task *task) {
    return task->kind != TASK_COMMUNICATION || !model->run.has_step_windows;
}

/* The header that a column of op_summary.csv has in kernel_details.csv, or the reverse. */
struct text kernels_header(struct text header, bool for_details);

/* Writes kernel_details.csv or op_summary.csv from a carried table that is either of them. */
opscope_error *kernels_write_passthrough(const struct model *model,
                                         const struct vendor_table *table, const char *path,
                                         bool for_details, const struct opscope_progress *progress);

#endif
