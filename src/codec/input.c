#include "codec/input.h"

#include "base/file.h"
#include "base/utf8.h"

enum {
    FILE_PIECE_BYTES = 256 << 10
};

opscope_error *input_open(struct input *input, const char *path) {
    *input = (struct input){0};
    return input_bytes_open(&input->bytes, path);
}

void input_close(struct input *input) {
    input_bytes_close(&input->bytes);
    buffer_free(&input->units);
}

/* Returns the length of the byte-order mark. Without one, UTF-16 shows in the zeros of ASCII. */
static size_t find_encoding(struct input *input, struct text opening) {
    const char *at = opening.bytes;
    bool has_little_mark = text_starts_with(opening, "\xff\xfe");
    bool has_big_mark = text_starts_with(opening, "\xfe\xff");
    if (has_little_mark || (opening.length >= 4 && at[0] && !at[1] && at[2] && !at[3]))
        input->encoding = ENCODING_UTF16_LITTLE;
    else if (has_big_mark || (opening.length >= 4 && !at[0] && at[1] && !at[2] && at[3]))
        input->encoding = ENCODING_UTF16_BIG;
    else
        input->encoding = ENCODING_UTF8;
    return has_little_mark || has_big_mark ? 2 : text_starts_with(opening, "\xef\xbb\xbf") ? 3 : 0;
}

static uint32_t unit_at(const struct input *input, size_t offset) {
    const uint8_t *bytes = (const uint8_t *)input->units.bytes + offset;
    bool is_big = input->encoding == ENCODING_UTF16_BIG;
    return (uint32_t)bytes[!is_big] << 8 | bytes[is_big];
}

static void convert_units(struct input *input, struct buffer *out) {
    struct buffer *units = &input->units;
    size_t at = 0;
    for (; at + 2 <= units->length; at += 2) {
        uint32_t point = unit_at(input, at);
        bool has_next = at + 4 <= units->length;
        if (utf16_opens_pair(point) && !has_next && !input->bytes.ending)
            break;
        if (has_next && utf16_join_pair(&point, unit_at(input, at + 2)))
            at += 2;
        utf8_add_code_point(out, point);
    }
    units->length -= at;
    if (units->length)
        memmove(units->bytes, units->bytes + at, units->length);
}

static opscope_error *read_opening(struct input *input, size_t wanted, struct buffer *out) {
    size_t first = out->length;
    RETURN_IF_ERROR(input_bytes_read(&input->bytes, wanted, out));
    struct text opening = text_after(buffer_text(out), first);
    struct text rest = text_after(opening, find_encoding(input, opening));
    if (input->encoding == ENCODING_UTF8) {
        memmove(out->bytes + first, rest.bytes, rest.length);
        out->length = first + rest.length;
    } else {
        buffer_add_text(&input->units, rest);
        out->length = first;
    }
    return NULL;
}

opscope_error *input_read(struct input *input, size_t wanted, struct buffer *out) {
    if (input->encoding == ENCODING_UTF8)
        return input_bytes_read(&input->bytes, wanted, out);
    RETURN_IF_ERROR(input->encoding ? input_bytes_read(&input->bytes, wanted, &input->units)
                                    : read_opening(input, wanted, out));
    convert_units(input, out);
    return out->failed || input->units.failed ? error_no_memory() : NULL;
}

opscope_error *input_read_file(const char *path, struct buffer *out, enum input_ending *ending) {
    struct input input;
    opscope_error *error = input_open(&input, path);
    while (!error && !input.bytes.ending)
        error = input_read(&input, FILE_PIECE_BYTES, out);
    if (ending)
        *ending = input.bytes.ending;
    else if (!error && input.bytes.ending != INPUT_WHOLE)
        error = error_new(EBADMSG, "cannot read %s: its compressed data is %s; copy it again", path,
                          input.bytes.ending == INPUT_CUT_OFF ? "cut off" : "damaged");
    input_close(&input);
    return error;
}

size_t input_peek(const char *path, char *bytes, size_t length) {
    char first;
    if (!file_read_opening(path, &first, 1))
        return 0;
    struct input input;
    struct buffer text = {0};
    opscope_error *error = input_open(&input, path);
    while (!error && !input.bytes.ending && text.length < length)
        error = input_read(&input, length + 4, &text);
    length = text.length < length ? text.length : length;
    memcpy(bytes, buffer_text(&text).bytes, length);
    opscope_error_free(error);
    buffer_free(&text);
    input_close(&input);
    return length;
}
