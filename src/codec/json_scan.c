#include "codec/json_scan.h"

#include "base/limits.h"
#include "base/utf8.h"

/* These take and return a position, which is NULL after a fault, and the cursor then marks it. */

static const char *fail(struct json_cursor *cursor, const char *at) {
    cursor->at = at;
    return NULL;
}

static bool is_hex_digit(char byte) {
    return is_digit(byte) || (unsigned)((byte | ' ') - 'a') < 6;
}

size_t json_escape_length(const char *at, const char *end) {
    if (end - at >= 6 && at[1] == 'u' && is_hex_digit(at[2]) && is_hex_digit(at[3]) &&
        is_hex_digit(at[4]) && is_hex_digit(at[5]))
        return 6;
    return end - at >= 2 && at[1] && strchr("\"\\/bfnrt", at[1]) ? 2 : 0;
}

static inline const char *skip_string(struct json_cursor *cursor, const char *at,
                                      enum json_kind *kind) {
    const char *end = cursor->end;
    *kind = JSON_STRING;
    for (at++; (at = json_skip_plain(at, end)) < end;) {
        if (LIKELY(*at == '"'))
            return at + 1;
        size_t length = 0;
        if (*at == '\\') {
            *kind = JSON_ESCAPED_STRING;
            length = json_escape_length(at, end);
        } else if ((uint8_t)*at >= 0x80) {
            length = utf8_sequence_length(at, (size_t)(end - at));
        }
        if (!length)
            break;
        at += length;
    }
    return fail(cursor, at);
}

static inline const char *skip_digits(struct json_cursor *cursor, const char *first) {
    const char *at = first;
    while (at < cursor->end && is_digit(*at))
        at++;
    return at > first ? at : fail(cursor, at);
}

static inline const char *skip_number(struct json_cursor *cursor, const char *at) {
    const char *end = cursor->end;
    at += *at == '-';
    at = at < end && *at == '0' ? at + 1 : skip_digits(cursor, at);
    if (at && at < end && *at == '.')
        at = skip_digits(cursor, at + 1);
    if (at && at < end && (*at | ' ') == 'e')
        at = skip_digits(cursor, at + 1 + (at + 1 < end && (at[1] == '+' || at[1] == '-')));
    return at;
}

static const char *skip_word(struct json_cursor *cursor, const char *at, const char *word) {
    return text_starts_with((struct text){at, (size_t)(cursor->end - at)}, word) ? at + strlen(word)
                                                                                 : fail(cursor, at);
}

static inline const char *skip_blanks(const char *at, const char *end) {
    while (at < end && json_is_blank(*at))
        at++;
    return at;
}

static const char *skip_key(struct json_cursor *cursor, const char *at) {
    enum json_kind kind;
    if (at == cursor->end || *at != '"')
        return fail(cursor, at);
    if (!(at = skip_string(cursor, at, &kind)))
        return NULL;
    at = skip_blanks(at, cursor->end);
    return at < cursor->end && *at == ':' ? skip_blanks(at + 1, cursor->end) : fail(cursor, at);
}

static const char *skip_container(struct json_cursor *cursor, const char *at, int depth);

static inline const char *skip_value(struct json_cursor *cursor, const char *at, int depth,
                                     enum json_kind *kind) {
    if (at == cursor->end)
        return fail(cursor, at);
    if (*at == '"')
        return skip_string(cursor, at, kind);
    if (*at == '[' || *at == '{') {
        *kind = *at == '[' ? JSON_ARRAY : JSON_OBJECT;
        return skip_container(cursor, at, depth + 1);
    }
    *kind = *at <= '9' ? JSON_NUMBER : *at == 'n' ? JSON_NULL : JSON_BOOLEAN;
    if (*kind == JSON_NUMBER)
        return skip_number(cursor, at);
    return skip_word(cursor, at, *at == 'n' ? "null" : *at == 't' ? "true" : "false");
}

static const char *skip_container(struct json_cursor *cursor, const char *at, int depth) {
    const char *end = cursor->end, close = *at == '[' ? ']' : '}';
    if ((uint64_t)depth > limit_of(LIMIT_NESTING))
        return fail(cursor, at);
    at = skip_blanks(at + 1, end);
    if (at < end && *at == close)
        return at + 1;
    for (enum json_kind kind;; at = skip_blanks(at + 1, end)) {
        if ((close == '}' && !(at = skip_key(cursor, at))) ||
            !(at = skip_value(cursor, at, depth, &kind)))
            return NULL;
        at = skip_blanks(at, end);
        if (at == end || *at != ',')
            return at < end && *at == close ? at + 1 : fail(cursor, at);
    }
}

/* Most arrays of a trace hold whole numbers, plain strings and such arrays, on one line. This takes
 * those without a call, and gives NULL for any other, valid or not. */
static inline const char *skip_simple_array(const char *at, const char *end) {
    enum {
        MAX_DEPTH = 4,
        SLACK = 8 /* more than a round looks ahead without checking */
    };
    for (int depth = 0; end - at > SLACK; at += 1 + (at[1] == ' ')) {
        const char *opening = at;
        while (*at == '[' && depth < MAX_DEPTH)
            depth++, at++;
        if (*at == '"') {
            at = json_skip_plain(at + 1, end);
            if (at == end || *at++ != '"')
                return NULL;
        } else if (is_digit(*at)) {
            at = *at == '0' ? at + 1 : json_skip_digits(at + 1, end);
        } else if (*at != ']' || at == opening) {
            return NULL;
        }
        if (end - at <= SLACK)
            return NULL;
        for (; *at == ']'; at++)
            if (!--depth)
                return at + 1;
        if (*at != ',')
            return NULL;
    }
    return NULL;
}

enum json_kind json_scan_any(struct json_cursor *cursor) {
    enum json_kind kind = JSON_ARRAY;
    bool may_be_simple = cursor->at < cursor->end && *cursor->at == '[';
    const char *after = may_be_simple ? skip_simple_array(cursor->at, cursor->end) : NULL;
    if (!after)
        after = skip_value(cursor, cursor->at, 0, &kind);
    if (!after)
        return JSON_ABSENT;
    cursor->at = after;
    return kind;
}
