/* Rows as aligned text, CSV and JSON. */
#include "base/utf8.h"
#include "codec/csv.h"
#include "codec/number.h"
#include "write/answers/members.h"
#include "write/sinks/sinks.h"

#include <math.h>
#include <stdlib.h>

enum {
    MEASURED_ROWS = 1000, /* the text's columns are as wide as these rows need */
    WIDEST_COLUMN = 80,   /* a longer cell is whole, and pushes the rest of its row aside */
};

void value_add(struct buffer *out, struct value value) {
    if (value.type == VALUE_INTEGER)
        number_add_integer(out, value.as.integer);
    else if (value.type == VALUE_REAL)
        number_add_real(out, value.as.real);
    else if (value.type == VALUE_TEXT)
        buffer_add_text(out, value_text(value));
}

static bool print(struct buffer *out, FILE *stream) {
    size_t length = out->length;
    out->length = 0;
    return !out->failed && (!length || fwrite(out->bytes, length, 1, stream) == 1);
}

static opscope_error *finish(struct rows *rows, struct buffer *out, const char *ending,
                             FILE *stream) {
    opscope_error *error = rows->close(rows, out->failed ? error_no_memory() : NULL);
    buffer_add_string(out, ending);
    if (!error)
        print(out, stream);
    buffer_free(out);
    return error;
}

opscope_error *sink_csv(struct rows *rows, FILE *stream) {
    struct buffer out = {0};
    for (size_t at = 0; at < rows->width; at++) {
        csv_add_text(&out, text_of(rows->fields[at].name));
        buffer_add_char(&out, at + 1 < rows->width ? ',' : '\n');
    }
    while (rows->next(rows) && print(&out, stream))
        for (size_t at = 0; at < rows->width; at++) {
            if (rows->cells[at].type == VALUE_TEXT)
                csv_add_text(&out, value_text(rows->cells[at]));
            else
                value_add(&out, rows->cells[at]);
            /* Readers skip an empty line. */
            buffer_add_string(&out, at + 1 < rows->width ? "," : out.length ? "\n" : "\"\"\n");
        }
    return finish(rows, &out, "", stream);
}

opscope_error *sink_json(struct rows *rows, FILE *stream) {
    struct buffer out = {0}, item = {0};
    const char *before = "[\n";
    for (; rows->next(rows) && print(&out, stream); before = ",\n") {
        buffer_add_string(&out, before);
        for (size_t at = 0; at < rows->width; at++) {
            struct value cell = rows->cells[at];
            item.length = 0;
            member_text(&item, NULL, text_of(rows->fields[at].name));
            buffer_add_char(&out, at ? ',' : '{');
            buffer_add_text(&out, buffer_text(&item));
            item.length = 0;
            if (cell.type == VALUE_TEXT)
                member_text(&item, NULL, value_text(cell));
            else if (cell.type == VALUE_INTEGER || (cell.type && isfinite(cell.as.real)))
                value_add(&item, cell);
            buffer_add_char(&out, ':');
            buffer_add_text(&out, item.length ? buffer_text(&item) : text_of("null"));
        }
        buffer_add_char(&out, '}');
        out.failed |= item.failed;
    }
    buffer_free(&item);
    return finish(rows, &out, *before == '[' ? "[]\n" : "\n]\n", stream);
}

struct layout {
    struct buffer cells, raw; /* `cells` has those that wait, each with a terminator */
    struct text_column {
        size_t width;
        bool has_numbers;
    } * columns;
};

static size_t count_characters(const char *text) {
    size_t count = 0;
    for (; *text; text++)
        count += (*text & 0xc0) != 0x80;
    return count;
}

static void hold_cell(struct layout *layout, size_t at, struct value cell, bool measures) {
    size_t first = layout->cells.length, length;
    layout->raw.length = 0;
    value_add(&layout->raw, cell);
    for (struct text rest = buffer_text(&layout->raw); rest.length; rest = text_after(rest, length))
        if (utf8_control_at(rest, &length) == NO_CONTROL)
            buffer_add(&layout->cells, rest.bytes, length);
        else
            buffer_add_char(&layout->cells, '?');
    buffer_add_char(&layout->cells, '\0');
    if ((layout->cells.failed |= layout->raw.failed) || !measures)
        return;
    struct text_column *column = &layout->columns[at];
    size_t width = count_characters(layout->cells.bytes + first);
    width = width < WIDEST_COLUMN ? width : WIDEST_COLUMN;
    column->width = width > column->width ? width : column->width;
    column->has_numbers |= cell.type == VALUE_INTEGER || cell.type == VALUE_REAL;
}

static void add_held_rows(struct layout *layout, size_t width, struct buffer *out) {
    out->failed |= layout->cells.failed;
    for (size_t next = 0, at = 0, owed = 0; !out->failed && next < layout->cells.length; at++) {
        const char *cell = layout->cells.bytes + next;
        const struct text_column *column = &layout->columns[at % width];
        size_t count = count_characters(cell),
               spare = count < column->width ? column->width - count : 0;
        owed += column->has_numbers ? spare : 0;
        if (*cell)
            buffer_printf(out, "%*s%s", (int)owed, "", cell);
        owed = (*cell ? 0 : owed) + (column->has_numbers ? 0 : spare) + 2;
        if ((at + 1) % width == 0) {
            buffer_add_char(out, '\n');
            owed = 0;
        }
        next += strlen(cell) + 1;
    }
    layout->cells.length = 0;
}

opscope_error *sink_text(struct rows *rows, FILE *stream) {
    struct layout layout = {.columns = array_new(rows->width, sizeof *layout.columns)};
    if (!layout.columns)
        return rows->close(rows, error_no_memory());
    struct buffer out = {0};
    for (size_t at = 0; at < rows->width; at++)
        hold_cell(&layout, at, text_value(text_of(rows->fields[at].name)), true);
    for (size_t count = 1; print(&out, stream) && rows->next(rows); count++) {
        for (size_t at = 0; at < rows->width; at++)
            hold_cell(&layout, at, rows->cells[at], count <= MEASURED_ROWS);
        if (count >= MEASURED_ROWS)
            add_held_rows(&layout, rows->width, &out);
    }
    add_held_rows(&layout, rows->width, &out);
    buffer_free(&layout.cells);
    buffer_free(&layout.raw);
    free(layout.columns);
    return finish(rows, &out, "", stream);
}
