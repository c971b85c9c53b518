/* Taking values from a record's payload, without ever leaving it. */
#ifndef CAPTURE_PAYLOAD_H
#define CAPTURE_PAYLOAD_H

#include "base/buffer.h"
#include "base/varint.h"
#include "capture/format.h"

/* A read past the end, or a value out of range, gives 0 and sets `is_bad`. */
struct payload {
    const uint8_t *at, *end; /* VARINT_MAX readable bytes follow the end */
    bool is_bad;
};

static inline struct payload payload_of(struct text bytes) {
    const uint8_t *first = (const uint8_t *)bytes.bytes;
    return (struct payload){first, first + bytes.length, false};
}

static inline size_t payload_left(const struct payload *payload) {
    return (size_t)(payload->end - payload->at);
}

static inline uint64_t payload_reject(struct payload *payload) {
    payload->is_bad = true;
    payload->at = payload->end;
    return 0;
}

static inline uint64_t payload_number(struct payload *payload) {
    uint64_t value;
    payload->at = varint_get(payload->at, &value);
    return LIKELY(payload->at <= payload->end) ? value : payload_reject(payload);
}

static inline uint64_t payload_below(struct payload *payload, uint64_t limit) {
    uint64_t value = payload_number(payload);
    return LIKELY(value < limit) ? value : payload_reject(payload);
}

static inline uint32_t payload_u32(struct payload *payload) {
    return (uint32_t)payload_below(payload, (uint64_t)UINT32_MAX + 1);
}

/* A number of things that follow, each of at least one byte. */
static inline uint32_t payload_count(struct payload *payload) {
    uint64_t count = payload_number(payload);
    return (uint32_t)(count <= payload_left(payload) ? count : payload_reject(payload));
}

static inline struct text payload_text(struct payload *payload) {
    size_t length = payload_count(payload);
    payload->at += length;
    return (struct text){(const char *)payload->at - length, length};
}

struct collective_record {
    uint64_t flags;
    struct text operation, group, type, arguments;
    uint32_t group_size, rank;
    uint64_t elements_in, elements_out, bytes, sequence;
};

static inline struct collective_record payload_collective(struct payload *payload) {
    struct collective_record record = {.flags = payload_number(payload)};
    record.operation = payload_text(payload);
    record.group = payload_text(payload);
    record.type = payload_text(payload);
    record.group_size = payload_u32(payload);
    record.rank = payload_u32(payload);
    record.elements_in = payload_number(payload);
    record.elements_out = payload_number(payload);
    record.bytes = payload_number(payload);
    record.sequence = payload_number(payload);
    record.arguments = payload_left(payload) ? payload_text(payload) : text_of("");
    return record;
}

/* Takes the next of some records, and returns its kind: 0 if it is cut off. */
static inline uint8_t payload_take_record(struct payload *records, struct payload *payload) {
    const uint8_t *record = records->at;
    uint32_t length = record[1];
    size_t prefix = RECORD_SHORT_PREFIX;
    if (UNLIKELY(length == RECORD_LONG)) {
        memcpy(&length, record + RECORD_SHORT_PREFIX, sizeof length);
        prefix = RECORD_LONG_PREFIX;
    }
    if (UNLIKELY(prefix + length > payload_left(records))) {
        *payload = (struct payload){record, record, true};
        return 0;
    }
    records->at += prefix + length;
    *payload = (struct payload){record + prefix, records->at, false};
    return record[0];
}

#endif
