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
model_writer write_table_set;      /* `path` is a folder, which gets Ascend's files */

/* The health counters as a JSON object. After the first `always`, those that are 0 are left out. */
void health_add_brief_json(struct buffer *out, const struct model *model, size_t always);

static inline void health_add_json(struct buffer *out, const struct model *model) {
    health_add_brief_json(out, model, HEALTH_COUNT);
}

#endif
