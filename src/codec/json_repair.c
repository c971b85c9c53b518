#include "codec/json_repair.h"

#include "base/limits.h"
#include "base/utf8.h"
#include "codec/json_scan.h"

enum {
    MAX_KEY_BYTES = 256,
    MAX_NAME_BYTES = 16 << 10,
    MAX_WORD_BYTES = 256,
};

struct parser {
    struct json_repair *repair;
    struct json_cursor cursor;
};

/* Takes a plain key and its colon. */
static bool take_key(struct json_cursor *cursor, struct text *key) {
    json_peek(cursor);
    struct json_cursor near = *cursor;
    if (near.end - near.at > MAX_KEY_BYTES)
        near.end = near.at + MAX_KEY_BYTES;
    bool is_key = json_scan_key(&near, key);
    cursor->at = is_key ? near.at : cursor->at;
    return is_key;
}

/* Whether what is at the cursor can follow a value in a container that ends with `close`. */
static bool ends_value(struct json_cursor cursor, char close) {
    struct text key;
    const char *first = cursor.at;
    bool has_comma = false;
    while (json_take(&cursor, ','))
        has_comma = true;
    if (json_take(&cursor, close)) {
        char next = json_peek(&cursor);
        return !next || strchr(",]}{", next) || take_key(&cursor, &key);
    }
    if (cursor.at == cursor.end)
        return true;
    if (close == ']')
        return has_comma && strchr("\"[{-0123456789", *cursor.at);
    return cursor.at > first && take_key(&cursor, &key);
}

static bool precedes_known_key(const struct parser *parser, const char *after_quote) {
    struct json_cursor cursor = {after_quote, parser->cursor.end};
    struct text key;
    if (!json_take(&cursor, ',') || !take_key(&cursor, &key))
        return false;
    for (const char *const *known = parser->repair->keys_after_name; known && *known; known++)
        if (text_is(key, *known))
            return true;
    return false;
}

/* A name may itself look like JSON, so only a known key ends it; but not one of the next object. */
static const char *find_name_end(const struct parser *parser) {
    const char *first = parser->cursor.at + 1, *end = parser->cursor.end;
    int depth = 0;
    for (const char *at = first; at < end && at - first < MAX_NAME_BYTES; at++) {
        if (*at == '"' && precedes_known_key(parser, at + 1))
            return at;
        depth += (*at == '{') - (*at == '}');
        struct json_cursor after = {at + 1, end};
        while (depth < 0 && *at == '}' && json_take(&after, '}')) {
        }
        if (depth < 0 && *at == '}' && json_take(&after, ','))
            break;
    }
    return NULL;
}

static const char *find_string_end(const struct parser *parser, char close) {
    const char *end = parser->cursor.end;
    for (const char *at = parser->cursor.at + 1; at < end; at++) {
        bool is_escaped = *at == '\\' && at + 1 < end;
        at += is_escaped;
        if (*at != '"' || !ends_value((struct json_cursor){at + 1, end}, close))
            continue;
        /* A text that ends with a backslash is told from an escaped quote by the line's end. */
        const char *next = at + 1 + (at + 1 < end && at[1] == ',');
        if (!is_escaped || (next < end && (*next == '\n' || *next == '\r')))
            return at;
    }
    return NULL;
}

static void add_string(struct json_repair *repair, const char *at, const char *end) {
    bool has_bad_quotes = false, has_bad_encoding = false;
    buffer_add_char(&repair->out, '"');
    for (size_t length; at < end; at += length ? length : 1) {
        length = *at == '\\'                         ? json_escape_length(at, end)
                 : *at == '"' || (uint8_t)*at < 0x20 ? 0
                                                     : utf8_sequence_length(at, (size_t)(end - at));
        if (length) {
            buffer_add(&repair->out, at, length);
        } else if ((uint8_t)*at >= 0x80) {
            utf8_add_code_point(&repair->out, 0xfffd);
            has_bad_encoding = true;
        } else {
            buffer_printf(&repair->out, "\\u%04x", *at);
            has_bad_quotes = true;
        }
    }
    buffer_add_char(&repair->out, '"');
    repair->quotes += has_bad_quotes;
    repair->encoding += has_bad_encoding;
}

static enum json_repair_result repair_string(struct parser *parser, char close, bool is_name) {
    const char *quote = is_name ? find_name_end(parser) : NULL;
    if (!quote && !(quote = find_string_end(parser, close)))
        return JSON_STOPS_EARLY;
    add_string(parser->repair, parser->cursor.at + 1, quote);
    parser->cursor.at = quote + 1;
    return JSON_REPAIRED;
}

/* A number or a literal stays; another word becomes a string, and none at all becomes null. */
static enum json_repair_result repair_word(struct parser *parser) {
    struct json_cursor *cursor = &parser->cursor;
    struct text word = {cursor->at, 0};
    for (; cursor->at < cursor->end && !strchr(",]}\"[{\r\n", *cursor->at); cursor->at++)
        if (!json_is_blank(*cursor->at))
            word.length = (size_t)(cursor->at + 1 - word.bytes);
    if (word.length > MAX_WORD_BYTES)
        return JSON_BEYOND_REPAIR;
    if (cursor->at == cursor->end)
        return JSON_STOPS_EARLY;
    bool is_valid = json_parse(word).kind;
    parser->repair->syntax += !is_valid;
    if (is_valid || !word.length)
        buffer_add_text(&parser->repair->out, is_valid ? word : text_of("null"));
    else
        add_string(parser->repair, word.bytes, word.bytes + word.length);
    return JSON_REPAIRED;
}

static enum json_repair_result repair_key(struct parser *parser, bool *is_name) {
    struct json_cursor *cursor = &parser->cursor;
    const char *first = cursor->at + 1;
    if (*cursor->at != '"')
        return JSON_BEYOND_REPAIR;
    for (const char *at = first; at < cursor->end; at++) {
        if (at - first > MAX_KEY_BYTES || *at == '\n')
            return JSON_BEYOND_REPAIR;
        cursor->at = at + 1;
        if (*at == '"' && json_take(cursor, ':')) {
            *is_name = text_is((struct text){first, (size_t)(at - first)}, "name");
            add_string(parser->repair, first, at);
            buffer_add_char(&parser->repair->out, ':');
            return JSON_REPAIRED;
        }
    }
    return JSON_STOPS_EARLY;
}

static enum json_repair_result repair_value(struct parser *parser, char close, bool is_name,
                                            int depth);

static enum json_repair_result repair_container(struct parser *parser, int depth) {
    struct json_cursor *cursor = &parser->cursor;
    char close = *cursor->at == '[' ? ']' : '}';
    if ((uint64_t)depth >= limit_of(LIMIT_NESTING))
        return JSON_TOO_DEEP;
    buffer_add_char(&parser->repair->out, *cursor->at++);
    for (bool is_first = true;; is_first = false) {
        size_t commas = 0;
        while (json_take(cursor, ','))
            commas++;
        bool is_closed = json_take(cursor, close), is_name = false;
        parser->repair->syntax += commas != (!is_first && !is_closed);
        if (is_closed)
            break;
        if (cursor->at == cursor->end)
            return JSON_STOPS_EARLY;
        if (strchr("]}", *cursor->at))
            return JSON_BEYOND_REPAIR;
        buffer_add_string(&parser->repair->out, is_first ? "" : ",");
        enum json_repair_result result =
            close == '}' ? repair_key(parser, &is_name) : JSON_REPAIRED;
        if (result || (result = repair_value(parser, close, is_name && !depth, depth + 1)))
            return result;
    }
    buffer_add_char(&parser->repair->out, close);
    return JSON_REPAIRED;
}

static enum json_repair_result repair_value(struct parser *parser, char close, bool is_name,
                                            int depth) {
    char first = json_peek(&parser->cursor);
    if (first == '[' || first == '{')
        return repair_container(parser, depth);
    return first == '"' ? repair_string(parser, close, is_name) : repair_word(parser);
}

enum json_repair_result json_repair(struct json_repair *repair, struct json_cursor *cursor,
                                    bool is_member) {
    struct parser parser = {repair, *cursor};
    repair->out.length = repair->quotes = repair->encoding = repair->syntax = 0;
    enum json_repair_result result = repair_value(&parser, is_member ? '}' : ']', false, 0);
    if (result == JSON_REPAIRED)
        *cursor = parser.cursor;
    return result;
}
