/* The files that an analysed model can be written as. */
#ifndef WRITE_WRITE_H
#define WRITE_WRITE_H

#include "model/model.h"

typedef opscope_error *model_writer(const struct model *model, const char *path,
                                    const struct opscope_export_options *options);

model_writer write_chrome_trace;
model_writer write_stacks;
model_writer write_memory_timeline;
model_writer write_memory_picture; /* .svg, or a page with it */

/* `path` is a folder, which gets the files below. */
model_writer write_table_set;
model_writer write_trace_view;
model_writer write_operator_details;
model_writer write_operator_memory;
model_writer write_memory_record;
model_writer write_health;

/* The health counters as a JSON object. */
void health_add_json(struct buffer *out, const struct model *model);

#endif
