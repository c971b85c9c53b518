/* Marks: our own and those that a native collector passed on, whose parts come in any order. */
#ifndef READ_CAPTURE_MARKS_H
#define READ_CAPTURE_MARKS_H

#include "capture/payload.h"
#include "model/build.h"

struct stream;

struct mark_part {
    int64_t time;
    uint64_t id;
    uint32_t thread; /* a row; for a vendor's mark the system's id, or on a device the stream */
    uint32_t device, message, domain;
    uint8_t flags;
    bool is_vendors;
};

struct mark_parts {
    struct mark_part *items;
    size_t count, capacity;
};

void marks_decode_own(struct stream *stream, struct payload *payload);
void marks_decode_vendors(struct stream *stream, struct payload *payload);
/* Spans with no end get `stop`. */
void marks_join(const struct mark_parts *parts, struct builder *builder, uint32_t pid,
                int64_t stop);

#endif
