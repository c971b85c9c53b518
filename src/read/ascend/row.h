/* Taking a passthrough table's cells by their headers. */
#ifndef READ_ASCEND_ROW_H
#define READ_ASCEND_ROW_H

#include "codec/number.h"
#include "model/model.h"

#include <math.h>

/* Set `table` and zero the rest. */
struct row {
    const struct vendor_table *table; /* may be NULL */
    size_t index, count, width;
    struct text headers[VENDOR_TABLE_MAX_COLUMNS], cells[VENDOR_TABLE_MAX_COLUMNS];
};

/* Moves to the next row after the header. */
static inline bool row_next(struct row *row) {
    if (!row->table || row->index + 1 >= row->table->row_ends.count)
        return false;
    if (!row->index)
        row->width = vendor_table_row(row->table, 0, row->headers);
    row->count = vendor_table_row(row->table, ++row->index, row->cells);
    return true;
}

/* Empty for a column that the row lacks. */
static inline struct text row_cell(const struct row *row, size_t column) {
    return column < row->count ? row->cells[column] : text_of("");
}

static inline struct text row_text(const struct row *row, const char *header) {
    struct text wanted = text_of(header);
    size_t column = 0;
    while (column < row->width && !text_equals(row->headers[column], wanted))
        column++;
    return row_cell(row, column < row->width ? column : SIZE_MAX);
}

/* These give NO_FIGURE for a cell that is no number. */
static inline int64_t row_scaled(const struct row *row, const char *header, int decimals) {
    int64_t value = NO_FIGURE;
    number_read_scaled(row_text(row, header), decimals, &value);
    return value;
}

static inline int64_t row_rounded(const struct row *row, const char *header, double factor) {
    double value;
    return number_read_real(row_text(row, header), &value) && fabs(value * factor) < 0x1p62
               ? llround(value * factor)
               : NO_FIGURE;
}

#endif
