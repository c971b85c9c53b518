#include "model/table.h"

#include "base/utf8.h"

#include <stdlib.h>

void table_add_cell(struct table *table, struct text cell) {
    cell.length = strnlen(cell.bytes, cell.length);
    if (utf8_is_valid(cell))
        buffer_add_text(&table->cells, cell);
    else
        utf8_add_repaired(&table->cells, cell);
    buffer_add_char(&table->cells, 0);
}

void table_end_row(struct table *table) {
    table->cells.failed = table->cells.failed || !ARRAY_PUSH(table->row_ends, table->cells.length);
}

void table_add_headers(struct table *table, const char *headers) {
    if (table->row_ends.count)
        return;
    for (struct text rest = text_of(headers); rest.bytes;)
        table_add_cell(table, text_take_item(&rest, ','));
    table_end_row(table);
}

void table_free(struct table *table) {
    buffer_free(&table->cells);
    free(table->row_ends.items);
}

size_t table_row(const struct table *table, size_t row, struct text cells[TABLE_MAX_COLUMNS]) {
    size_t count = 0, at = row ? table->row_ends.items[row - 1] : 0;
    while (at < table->row_ends.items[row] && count < TABLE_MAX_COLUMNS) {
        cells[count] = text_of(table->cells.bytes + at);
        at += cells[count++].length + 1;
    }
    return count;
}

uint32_t table_column(const struct table *table, const char *header) {
    struct text cells[TABLE_MAX_COLUMNS];
    size_t count = table->row_ends.count ? table_row(table, 0, cells) : 0;
    for (uint32_t column = 0; column < count; column++)
        if (text_is(cells[column], header))
            return column;
    return NO_ROW;
}
