#include "codec/csv_read.h"

#include "codec/csv.h"
#include "codec/number.h"

static bool is_line_end(char byte) {
    return byte == '\r' || byte == '\n';
}

static void skip_line_ends(struct text *rest) {
    while (rest->length && is_line_end(*rest->bytes))
        *rest = text_after(*rest, 1);
}

struct csv_reader csv_read_start(struct text text) {
    struct csv_reader reader = {.rest = text, .separator = ','};
    if (text_starts_with(text, "sep=") && text.length > strlen("sep=")) { /* Excel's hint */
        reader.separator = text.bytes[strlen("sep=")];
        reader.rest = text_after(text, strlen("sep=,"));
        skip_line_ends(&reader.rest);
        return reader;
    }
    skip_line_ends(&reader.rest);
    size_t counts[256] = {0};
    for (size_t at = 0; at < reader.rest.length && !is_line_end(reader.rest.bytes[at]); at++)
        counts[(uint8_t)reader.rest.bytes[at]]++;
    for (const char *other = ";\t"; *other; other++)
        if (counts[(uint8_t)*other] > counts[(uint8_t)reader.separator])
            reader.separator = *other;
    return reader;
}

static void read_quoted(struct csv_reader *reader, struct buffer *cell) {
    struct text rest = text_after(reader->rest, 1);
    for (;;) {
        buffer_add_text(cell, text_take_item(&rest, '"'));
        if (!rest.bytes || !text_starts_with(rest, "\""))
            break;
        buffer_add_char(cell, '"');
        rest = text_after(rest, 1);
    }
    reader->is_cut_off = !rest.bytes;
    reader->rest = rest.bytes ? rest : text_of("");
}

static void restore_point(struct buffer *cell) {
    char *comma = cell->length ? memchr(cell->bytes, ',', cell->length) : NULL;
    double number;
    if (!comma)
        return;
    *comma = '.';
    if (!number_read_real(buffer_text(cell), &number))
        *comma = ',';
}

bool csv_read_cell(struct csv_reader *reader, struct buffer *cell) {
    cell->length = 0;
    if (text_starts_with(reader->rest, "\""))
        read_quoted(reader, cell);
    struct text rest = reader->rest;
    size_t length = 0;
    while (length < rest.length && rest.bytes[length] != reader->separator &&
           !is_line_end(rest.bytes[length]))
        length++;
    buffer_add(cell, rest.bytes, length);
    if (cell->length >= 2 && cell->bytes[0] == '\'' && csv_needs_guard(buffer_text(cell)))
        memmove(cell->bytes, cell->bytes + 1, --cell->length);
    if (reader->separator != ',')
        restore_point(cell);
    bool has_more = length < rest.length && rest.bytes[length] == reader->separator;
    reader->rest = text_after(rest, length + has_more);
    if (!has_more)
        skip_line_ends(&reader->rest);
    return has_more;
}
