/* Writing CSV cells. */
#ifndef CODEC_CSV_H
#define CODEC_CSV_H

#include "base/put.h"

#define CSV_LINE_END "\r\n"

/* Whether a spreadsheet may run the cell as a formula, or would once its leading ' were gone. */
bool csv_needs_guard(struct text cell);

/* Quotes only where needed. Text that needs a guard gets a leading '. */
void csv_add_text(struct buffer *out, struct text text);

/* The same for a cell that may be a number, which keeps its sign as it is. */
void csv_add_cell(struct buffer *out, struct text cell);

/* These two open with a comma. A tab follows a moment, so that no spreadsheet rounds it. */
PUT_INLINE char *csv_put_moment(char *to, int64_t ns) {
    return put_string(put_microseconds(put_string(to, ","), ns), "\t");
}

/* In microseconds. A sum of no terms is 0, and any other has a point. */
void csv_add_sum(struct buffer *out, int64_t ns, bool has_terms);

#endif
