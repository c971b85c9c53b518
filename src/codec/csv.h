/* Writing CSV cells. */
#ifndef CODEC_CSV_H
#define CODEC_CSV_H

#include "base/buffer.h"

#define CSV_LINE_END "\r\n"

/* Quotes only where needed. Text that a spreadsheet would run as a formula gets a leading '. */
void csv_add_text(struct buffer *out, struct text text);

#endif
