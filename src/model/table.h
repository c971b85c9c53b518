/* A vendor's table that goes into the table set as it is, cell for cell. */
#ifndef MODEL_TABLE_H
#define MODEL_TABLE_H

#include "base/buffer.h"

enum {
    TABLE_MAX_COLUMNS = 512
};

/* Set `name` and zero the rest. Row 0 is the header. */
struct table {
    const char *name;    /* its file's name without ".csv"; in static storage */
    struct buffer cells; /* valid UTF-8, each with a terminator */
    ARRAY(size_t) row_ends;
    bool is_partial; /* a file of it was cut off or missing */
};

/* A failure to grow shows in `cells.failed`. */
void table_add_cell(struct table *table, struct text cell);
void table_end_row(struct table *table);
/* Unless it has them. They are joined by commas. */
void table_add_headers(struct table *table, const char *headers);
void table_free(struct table *table);

/* Returns how many of the row's cells it gave. */
size_t table_row(const struct table *table, size_t row, struct text cells[TABLE_MAX_COLUMNS]);
/* The index of the column with that header, or NO_ROW. */
uint32_t table_column(const struct table *table, const char *header);

#endif
