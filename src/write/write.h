/* The files that an analysed model can be written as. */
#ifndef WRITE_WRITE_H
#define WRITE_WRITE_H

#include "model/model.h"

typedef opscope_error *model_writer(const struct model *model, const char *path,
                                    const struct opscope_export_options *options);

model_writer write_chrome_trace;
model_writer write_perfetto;
model_writer write_stacks;
model_writer write_memory_timeline;
model_writer write_memory_picture; /* .svg, or a page with it */

/* `path` is a folder, which gets the files below. */
model_writer write_table_set;
model_writer write_trace_view;
model_writer write_operator_details;
model_writer write_operator_memory;
model_writer write_memory_record;
model_writer write_kernel_details;
model_writer write_op_summary;
model_writer write_task_time;
model_writer write_op_statistic;
model_writer write_api_statistic;
model_writer write_step_trace_time;
model_writer write_communication;
model_writer write_communication_matrix;
model_writer write_main_database;
model_writer write_analysis_database;
opscope_error *write_passthrough_table(const struct vendor_table *table, const char *path,
                                       const struct opscope_export_options *options);

/* Writes the log of an analysis that went well, or ended in `failure`. It never fails itself. */
void write_capture_notes(const struct model *model, const char *folder,
                         const opscope_error *failure);

/* The columns of step_trace_time.csv after the device and the step. */
enum {
    STEP_FIGURE_COUNT = 9
};
void step_time_figures(const struct step_time *time, int64_t figures[STEP_FIGURE_COUNT]);

/* "step7", or "step" for -1. */
void communication_add_step_key(struct buffer *out, int64_t step);

/* The health counters as a JSON object. */
void health_add_json(struct buffer *out, const struct model *model);

#endif
