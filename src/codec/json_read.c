#include "codec/json_read.h"

#include "base/utf8.h"
#include "codec/json_scan.h"

struct json_value json_parse(struct text text) {
    if (!text.length)
        return (struct json_value){0};
    struct json_cursor cursor = {text.bytes, text.bytes + text.length};
    struct json_value value;
    json_peek(&cursor);
    bool is_valid = json_scan_value(&cursor, &value);
    json_peek(&cursor);
    return is_valid && cursor.at == cursor.end ? value : (struct json_value){0};
}

static struct json_cursor inside(struct json_value value, enum json_kind kind) {
    if (value.kind != kind)
        return (struct json_cursor){0};
    return (struct json_cursor){value.raw.bytes + 1, value.raw.bytes + value.raw.length};
}

struct json_cursor json_items(struct json_value array) {
    return inside(array, JSON_ARRAY);
}

struct json_cursor json_members(struct json_value object) {
    return inside(object, JSON_OBJECT);
}

bool json_next_item(struct json_cursor *cursor, struct json_value *item) {
    if (!cursor->at)
        return false;
    json_take(cursor, ',');
    return json_peek(cursor) != ']' && json_scan_value(cursor, item);
}

bool json_next_member(struct json_cursor *cursor, struct json_member *member) {
    if (!cursor->at)
        return false;
    json_take(cursor, ',');
    return json_scan_key(cursor, &member->key) && json_scan_value(cursor, &member->value);
}

static bool key_is(struct text key, struct text wanted) {
    if (key.length <= wanted.length || !memchr(key.bytes, '\\', key.length))
        return text_equals(key, wanted);
    struct buffer plain = {0};
    json_add_unescaped(&plain, key);
    bool is_equal = text_equals(buffer_text(&plain), wanted);
    buffer_free(&plain);
    return is_equal;
}

struct json_value json_get(struct json_value object, const char *key) {
    struct text wanted = text_of(key);
    FOR_EACH_MEMBER (member, object)
        if (key_is(member.key, wanted))
            return member.value;
    return (struct json_value){0};
}

struct json_value json_find(const struct json_member *members, size_t count, const char *key) {
    struct text wanted = text_of(key);
    for (size_t at = 0; at < count; at++)
        if (key_is(members[at].key, wanted))
            return members[at].value;
    return (struct json_value){0};
}

static uint32_t read_unit(const char *digits) {
    uint32_t unit = 0;
    for (const char *at = digits; at < digits + 4; at++)
        unit = unit << 4 | (uint32_t)(json_is_digit(*at) ? *at - '0' : (*at | ' ') - 'a' + 10);
    return unit;
}

/* Returns how many bytes it took. */
static size_t add_escape(struct buffer *out, struct text rest) {
    static const char letters[] = "bfnrt", meanings[] = "\b\f\n\r\t";
    if (rest.bytes[1] != 'u') {
        const char *found = strchr(letters, rest.bytes[1]);
        buffer_add(out, found ? &meanings[found - letters] : &rest.bytes[1], 1);
        return 2;
    }
    uint32_t point = read_unit(rest.bytes + 2);
    bool is_pair = text_starts_with(text_after(rest, 6), "\\u") &&
                   utf16_join_pair(&point, read_unit(rest.bytes + 8));
    utf8_add_code_point(out, point);
    return is_pair ? 12 : 6;
}

void json_add_unescaped(struct buffer *out, struct text bare) {
    for (const char *escape; (escape = memchr(bare.bytes, '\\', bare.length));) {
        buffer_add(out, bare.bytes, (size_t)(escape - bare.bytes));
        bare = text_after(bare, (size_t)(escape - bare.bytes));
        bare = text_after(bare, add_escape(out, bare));
    }
    buffer_add_text(out, bare);
}

/* Nearly all numbers of a trace are short and have no sign or exponent. */
static bool read_plain_number(struct text text, int decimals, int64_t *number) {
    const char *at = text.bytes, *end = at + text.length;
    uint64_t value = 0;
    for (; at < end && json_is_digit(*at); at++)
        value = value * 10 + (uint64_t)(*at - '0');
    if (at == text.bytes || at - text.bytes + decimals > 19)
        return false;
    if (at < end && *at == '.')
        for (at++; at < end && decimals && json_is_digit(*at); at++, decimals--)
            value = value * 10 + (uint64_t)(*at - '0');
    while (decimals--)
        value *= 10;
    if (at < end || value > INT64_MAX)
        return false;
    *number = (int64_t)value;
    return true;
}

bool json_scaled(struct json_value value, int decimals, int64_t *number) {
    struct text text = json_bare(value);
    return value.kind && ((decimals >= 0 && read_plain_number(text, decimals, number)) ||
                          number_read_scaled(text, decimals, number));
}

void json_add_compact(struct buffer *out, struct json_value value) {
    if (value.kind < JSON_ARRAY) {
        buffer_add_text(out, value.kind ? value.raw : text_of("null"));
        return;
    }
    char *room = buffer_room(out, value.raw.length), *to = room;
    bool is_in_string = false;
    for (const char *at = value.raw.bytes, *end = at + value.raw.length; room && at < end; at++) {
        is_in_string ^= *at == '"';
        if (*at == '\\')
            *to++ = *at++;
        *to = *at;
        to += is_in_string || (uint8_t)*at > ' ';
    }
    out->length += room ? (size_t)(to - room) : 0;
}

void json_add_member(struct buffer *out, const struct json_member *member) {
    if (out->length)
        buffer_add_char(out, ',');
    buffer_add_char(out, '"');
    buffer_add_text(out, member->key);
    buffer_add_string(out, "\":");
    json_add_compact(out, member->value);
}
