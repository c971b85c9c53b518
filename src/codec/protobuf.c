#include "codec/protobuf.h"

void protobuf_add_fixed64(struct buffer *out, unsigned field, uint64_t value) {
    char bytes[PROTOBUF_VARINT_MAX + 8];
    size_t length = protobuf_put_varint(bytes, field << 3 | WIRE_FIXED64);
    for (int shift = 0; shift < 64; shift += 8)
        bytes[length++] = (char)(value >> shift);
    buffer_add(out, bytes, length);
}

void protobuf_add_text(struct buffer *out, unsigned field, struct text text) {
    protobuf_add_tagged(out, field, WIRE_BYTES, text.length);
    buffer_add_text(out, text);
}

/* One byte was left for the length, so the message moves to make room for more. */
void protobuf_close_long(struct buffer *out, size_t opened) {
    if (out->failed || !buffer_room(out, PROTOBUF_VARINT_MAX))
        return;
    char length[PROTOBUF_VARINT_MAX];
    size_t size = out->length - opened, used = protobuf_put_varint(length, size);
    memmove(out->bytes + opened + used - 1, out->bytes + opened, size);
    memcpy(out->bytes + opened - 1, length, used);
    out->length += used - 1;
}
