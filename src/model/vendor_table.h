/* A vendor's table that goes into the table set as it is, cell for cell. */
#ifndef MODEL_VENDOR_TABLE_H
#define MODEL_VENDOR_TABLE_H

#include "base/buffer.h"

enum {
    VENDOR_TABLE_MAX_COLUMNS = 512
};

/* Set `name` and zero the rest. Row 0 is the header. */
struct vendor_table {
    const char *name;    /* its file's name without ".csv"; in static storage */
    struct buffer cells; /* valid UTF-8, each with a terminator */
    ARRAY(size_t) row_ends;
    bool is_partial; /* a file of it was cut off or missing */
};

/* A failure to grow shows in `cells.failed`. */
void vendor_table_add_cell(struct vendor_table *table, struct text cell);
void vendor_table_end_row(struct vendor_table *table);
/* Unless it has them. They are joined by commas. */
void vendor_table_add_headers(struct vendor_table *table, const char *headers);
void vendor_table_free(struct vendor_table *table);

/* Returns how many of the row's cells it gave. */
size_t vendor_table_row(const struct vendor_table *table, size_t row,
                        struct text cells[VENDOR_TABLE_MAX_COLUMNS]);
/* The index of the column with that header, or NO_ROW. */
uint32_t vendor_table_column(const struct vendor_table *table, const char *header);

#endif
