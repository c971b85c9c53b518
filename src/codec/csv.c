#include "codec/csv.h"

#include "codec/number.h"

static bool needs_quotes(struct text text) {
    for (size_t at = 0; at < text.length; at++) {
        char byte = text.bytes[at];
        if (byte == ',' || byte == '"' || byte == '\r' || byte == '\n')
            return true;
    }
    return false;
}

void csv_add_text(struct buffer *out, struct text text) {
    bool quoted = needs_quotes(text);
    if (quoted)
        buffer_add_char(out, '"');
    if (text.length && csv_opens_formula(text.bytes[0]))
        buffer_add_char(out, '\'');
    for (const char *quote; (quote = memchr(text.bytes, '"', text.length));) {
        size_t length = (size_t)(quote - text.bytes) + 1;
        buffer_add(out, text.bytes, length);
        buffer_add_char(out, '"');
        text = (struct text){text.bytes + length, text.length - length};
    }
    buffer_add_text(out, text);
    if (quoted)
        buffer_add_char(out, '"');
}

void csv_add_cell(struct buffer *out, struct text cell) {
    double number;
    if (cell.length && cell.bytes[0] == '-' && number_read_real(cell, &number))
        buffer_add_text(out, cell);
    else
        csv_add_text(out, cell);
}

void csv_add_sum(struct buffer *out, int64_t ns, bool has_terms) {
    buffer_add_char(out, ',');
    if (has_terms)
        number_add_short_microseconds(out, ns);
    else
        buffer_add_char(out, '0');
}
