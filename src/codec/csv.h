/* Writing CSV cells. */
#ifndef CODEC_CSV_H
#define CODEC_CSV_H

#include "base/buffer.h"

#define CSV_LINE_END "\r\n"

/* Quotes only where needed. Text that a spreadsheet would run as a formula gets a leading '. */
void csv_add_text(struct buffer *out, struct text text);

/* The same for a cell that may be a number, which keeps its sign as it is. */
void csv_add_cell(struct buffer *out, struct text cell);

/* These two open with a comma. A tab follows a moment, so that no spreadsheet rounds it. */
void csv_add_moment(struct buffer *out, int64_t ns);
/* In microseconds. A sum of no terms is 0, and any other has a point. */
void csv_add_sum(struct buffer *out, int64_t ns, bool has_terms);

#endif
