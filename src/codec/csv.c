#include "codec/csv.h"

#include "codec/number.h"

/* Some spreadsheets skip blanks first, and some take the full-width signs too. */
static bool opens_formula(struct text text) {
    static const char *const signs[] = {
        "=", "+", "-", "@", "\xef\xbc\x9d", "\xef\xbc\x8b", "\xef\xbc\x8d", "\xef\xbc\xa0"};
    while (text.length && (uint8_t)*text.bytes <= ' ')
        text = text_after(text, 1);
    for (size_t at = 0; text.length && at < COUNT_OF(signs); at++)
        if (*text.bytes == *signs[at] && text_starts_with(text, signs[at]))
            return true;
    return false;
}

bool csv_needs_guard(struct text cell) {
    if (!cell.length || is_digit(*cell.bytes) || (*cell.bytes >= 'A' && *cell.bytes <= 'z'))
        return false;
    while (text_starts_with(cell, "'"))
        cell = text_after(cell, 1);
    /* A lone tab is the vendor's empty moment. */
    return opens_formula(cell) || (cell.length > 1 && (*cell.bytes == '\t' || *cell.bytes == '\r'));
}

/* A spreadsheet may also start a new cell at a semicolon or a tab that is not within quotes. */
static bool needs_quotes(struct text text) {
    for (size_t at = 0; at < text.length; at++) {
        char byte = text.bytes[at];
        if (byte == ',' || byte == '"' || byte == '\r' || byte == '\n' ||
            ((byte == ';' || byte == '\t') && opens_formula(text_after(text, at + 1))))
            return true;
    }
    return false;
}

void csv_add_text(struct buffer *out, struct text text) {
    bool quoted = needs_quotes(text);
    if (quoted)
        buffer_add_char(out, '"');
    if (csv_needs_guard(text))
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
