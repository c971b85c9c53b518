/* Reading CSV that is in memory, as programs and spreadsheets save it. */
#ifndef CODEC_CSV_READ_H
#define CODEC_CSV_READ_H

#include "base/buffer.h"

struct csv_reader {
    struct text rest;
    char separator;  /* a comma, a semicolon or a tab */
    bool is_cut_off; /* the text ended inside quotes */
};

/* Tells the separator from the first line. */
struct csv_reader csv_read_start(struct text text);
/* Replaces `cell` by the next one, and returns whether another follows in its row. It undoes what
 * csv_add_text() does, and the decimal commas of a file that is not separated by commas. */
bool csv_read_cell(struct csv_reader *reader, struct buffer *cell);

#endif
