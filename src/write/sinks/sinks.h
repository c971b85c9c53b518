/* Writing the rows of any table or query. */
#ifndef WRITE_SINKS_SINKS_H
#define WRITE_SINKS_SINKS_H

#include "base/buffer.h"
#include "model/rows.h"

#include <opscope/tables.h>
#include <stdio.h>

/* These take all the rows, close them, and return what failed. Printing ends early if the stream
 * fails, which is for the caller to report. */
opscope_error *sink_text(struct rows *rows, FILE *stream);
opscope_error *sink_csv(struct rows *rows, FILE *stream);
opscope_error *sink_json(struct rows *rows, FILE *stream);
opscope_error *sink_result(struct rows *rows, opscope_result **result);
/* The same from rows of one column each, on all cores. An entry is NULL for a lack of memory. */
opscope_error *sink_columns(struct rows **columns, size_t width,
                            const struct opscope_progress *progress, opscope_result **result);

/* A number as its shortest text, a text as it is, and nothing for NULL. */
void value_add(struct buffer *out, struct value value);

#endif
