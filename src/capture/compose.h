/* Putting records together in a buffer, where speed is of no concern. */
#ifndef CAPTURE_COMPOSE_H
#define CAPTURE_COMPOSE_H

#include "base/buffer.h"
#include "base/varint.h"
#include "capture/format.h"

/* Returns the record's offset, for compose_end(). */
static inline size_t compose_begin(struct buffer *out, enum record_kind kind) {
    size_t record = out->length;
    buffer_add(out, (uint8_t[RECORD_LONG_PREFIX]){(uint8_t)kind, RECORD_LONG}, RECORD_LONG_PREFIX);
    return record;
}

static inline void compose_number(struct buffer *out, uint64_t number) {
    uint8_t bytes[VARINT_MAX];
    buffer_add(out, bytes, (size_t)(varint_put(bytes, number) - bytes));
}

static inline void compose_text(struct buffer *out, struct text text) {
    compose_number(out, text.length);
    buffer_add_text(out, text);
}

static inline void compose_end(struct buffer *out, size_t record) {
    uint32_t length = (uint32_t)(out->length - record - RECORD_LONG_PREFIX);
    if (!out->failed)
        memcpy(out->bytes + record + RECORD_SHORT_PREFIX, &length, sizeof length);
}

#endif
