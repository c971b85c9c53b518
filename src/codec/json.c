#include "codec/json.h"

#include "base/limits.h"
#include "codec/json_read.h"

static void add_escape(struct buffer *out, uint8_t byte) {
    static const char special[] = "\"\\\n\r\t", letters[] = "\"\\nrt", hex[] = "0123456789abcdef";
    const char *found = memchr(special, byte, sizeof special - 1);
    if (found)
        buffer_add(out, (char[]){'\\', letters[found - special]}, 2);
    else
        buffer_add(out, (char[]){'\\', 'u', '0', '0', hex[byte >> 4], hex[byte & 15]}, 6);
}

void json_add_string(struct buffer *out, struct text text) {
    size_t plain = 0;
    buffer_add_char(out, '"');
    for (size_t at = 0; at < text.length; at++) {
        uint8_t byte = (uint8_t)text.bytes[at];
        if (byte >= 0x20 && byte != '"' && byte != '\\')
            continue;
        buffer_add(out, text.bytes + plain, at - plain);
        add_escape(out, byte);
        plain = at + 1;
    }
    buffer_add(out, text.bytes + plain, text.length - plain);
    buffer_add_char(out, '"');
}

bool json_is_valid(struct text text) {
    return json_parse(text).kind != JSON_ABSENT;
}

char json_take_bracket(struct text *rest) {
    bool is_quoted = false;
    for (size_t at = 0; at < rest->length; at++) {
        char byte = rest->bytes[at];
        at += byte == '\\';
        is_quoted ^= byte == '"';
        if (!is_quoted && (byte == '[' || byte == ']' || byte == '{' || byte == '}')) {
            *rest = text_after(*rest, at + 1);
            return byte;
        }
    }
    return 0;
}

opscope_error *json_check_nesting(struct text text, const char *path) {
    uint64_t depth = 0;
    for (char bracket; (bracket = json_take_bracket(&text));) {
        if (bracket == ']' || bracket == '}')
            depth -= depth > 0;
        else if (++depth > limit_of(LIMIT_NESTING))
            return limit_error(LIMIT_NESTING, path);
    }
    return NULL;
}
