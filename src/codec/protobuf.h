/* Writing Protocol Buffers. */
#ifndef CODEC_PROTOBUF_H
#define CODEC_PROTOBUF_H

#include "base/buffer.h"

enum wire_type {
    WIRE_VARINT = 0,
    WIRE_FIXED64 = 1,
    WIRE_BYTES = 2,
};

enum {
    PROTOBUF_VARINT_MAX = 10
};

static inline size_t protobuf_put_varint(char *out, uint64_t value) {
    size_t length = 0;
    for (; value >= 0x80; value >>= 7)
        out[length++] = (char)(value | 0x80);
    out[length] = (char)value;
    return length + 1;
}

/* A field's tag, and then its value or its length. */
static inline void protobuf_add_tagged(struct buffer *out, unsigned field, enum wire_type type,
                                       uint64_t value) {
    char *room = buffer_room(out, 2 * PROTOBUF_VARINT_MAX);
    if (UNLIKELY(!room))
        return;
    size_t length = protobuf_put_varint(room, field << 3 | type);
    out->length += length + protobuf_put_varint(room + length, value);
}

static inline void protobuf_add_number(struct buffer *out, unsigned field, uint64_t value) {
    protobuf_add_tagged(out, field, WIRE_VARINT, value);
}

void protobuf_add_fixed64(struct buffer *out, unsigned field, uint64_t value);
void protobuf_add_text(struct buffer *out, unsigned field, struct text text);

/* Begins a nested message. Give the result to protobuf_close(). */
static inline size_t protobuf_open(struct buffer *out, unsigned field) {
    protobuf_add_tagged(out, field, WIRE_BYTES, 0);
    return out->length;
}

void protobuf_close_long(struct buffer *out, size_t opened);

static inline void protobuf_close(struct buffer *out, size_t opened) {
    if (UNLIKELY(out->failed || out->length - opened >= 0x80))
        protobuf_close_long(out, opened);
    else
        out->bytes[opened - 1] = (char)(out->length - opened);
}

#endif
