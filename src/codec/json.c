#include "codec/json.h"

enum {
    MAX_DEPTH = 256
};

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

/* The functions below consume the front of `rest`. */

static bool take_one_of(struct text *rest, const char *characters) {
    if (!rest->length || !*rest->bytes || !strchr(characters, *rest->bytes))
        return false;
    *rest = (struct text){rest->bytes + 1, rest->length - 1};
    return true;
}

static bool take_run_of(struct text *rest, const char *characters) {
    size_t before = rest->length;
    while (take_one_of(rest, characters)) {
    }
    return rest->length < before;
}

static bool take_word(struct text *rest, const char *word) {
    if (!text_starts_with(*rest, word))
        return false;
    *rest = (struct text){rest->bytes + strlen(word), rest->length - strlen(word)};
    return true;
}

static bool take_token(struct text *rest, const char *token) {
    take_run_of(rest, " \t\r\n");
    return take_word(rest, token);
}

static bool take_string(struct text *rest) {
    if (!take_token(rest, "\""))
        return false;
    while (!take_word(rest, "\"")) {
        if (take_word(rest, "\\u")) {
            for (int digit = 0; digit < 4; digit++)
                if (!take_one_of(rest, "0123456789abcdefABCDEF"))
                    return false;
        } else if (take_word(rest, "\\")) {
            if (!take_one_of(rest, "\"\\/bfnrt"))
                return false;
        } else if (rest->length && (uint8_t)*rest->bytes >= 0x20) {
            *rest = (struct text){rest->bytes + 1, rest->length - 1};
        } else {
            return false;
        }
    }
    return true;
}

static bool take_number(struct text *rest) {
    static const char digits[] = "0123456789";
    take_word(rest, "-");
    if (!take_word(rest, "0") && !take_run_of(rest, digits))
        return false;
    if (take_word(rest, ".") && !take_run_of(rest, digits))
        return false;
    if (!take_one_of(rest, "eE"))
        return true;
    take_one_of(rest, "+-");
    return take_run_of(rest, digits);
}

static bool take_value(struct text *rest, int depth) {
    bool is_object = take_token(rest, "{");
    if (!is_object && !take_token(rest, "["))
        return text_starts_with(*rest, "\"")
                   ? take_string(rest)
                   : take_word(rest, "true") || take_word(rest, "false") ||
                         take_word(rest, "null") || take_number(rest);
    const char *close = is_object ? "}" : "]";
    if (take_token(rest, close))
        return true;
    do {
        if (depth == MAX_DEPTH || (is_object && !(take_string(rest) && take_token(rest, ":"))) ||
            !take_value(rest, depth + 1))
            return false;
    } while (take_token(rest, ","));
    return take_token(rest, close);
}

bool json_is_valid(struct text text) {
    return take_value(&text, 0) && take_token(&text, "") && !text.length;
}
