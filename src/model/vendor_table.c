#include "model/vendor_table.h"

#include "base/utf8.h"

#include <stdlib.h>

void vendor_table_add_cell(struct vendor_table *table, struct text cell) {
    cell.length = strnlen(cell.bytes, cell.length);
    if (utf8_is_valid(cell))
        buffer_add_text(&table->cells, cell);
    else
        utf8_add_repaired(&table->cells, cell);
    buffer_add_char(&table->cells, 0);
}

void vendor_table_end_row(struct vendor_table *table) {
    table->cells.failed = table->cells.failed || !ARRAY_PUSH(table->row_ends, table->cells.length);
}

void vendor_table_add_headers(struct vendor_table *table, const char *headers) {
    if (table->row_ends.count)
        return;
    for (struct text rest = text_of(headers); rest.bytes;)
        vendor_table_add_cell(table, text_take_item(&rest, ','));
    vendor_table_end_row(table);
}

void vendor_table_free(struct vendor_table *table) {
    buffer_free(&table->cells);
    free(table->row_ends.items);
}

size_t vendor_table_row(const struct vendor_table *table, size_t row,
                        struct text cells[VENDOR_TABLE_MAX_COLUMNS]) {
    size_t count = 0, at = row ? table->row_ends.items[row - 1] : 0;
    while (at < table->row_ends.items[row] && count < VENDOR_TABLE_MAX_COLUMNS) {
        cells[count] = text_of(table->cells.bytes + at);
        at += cells[count++].length + 1;
    }
    return count;
}

uint32_t vendor_table_column(const struct vendor_table *table, const char *header) {
    struct text cells[VENDOR_TABLE_MAX_COLUMNS];
    size_t count = table->row_ends.count ? vendor_table_row(table, 0, cells) : 0;
    for (uint32_t column = 0; column < count; column++)
        if (text_is(cells[column], header))
            return column;
    return NO_ROW;
}
