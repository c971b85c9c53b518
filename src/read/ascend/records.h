/* The records of a FRAMEWORK file, one by one, in bounded memory. */
#ifndef READ_ASCEND_RECORDS_H
#define READ_ASCEND_RECORDS_H

#include "base/hash.h"
#include "read/ascend/ascend.h"

enum {
    /* A record or a field opens with a 16-bit type and a 32-bit length. */
    FRAME_BYTES = 6,
    FIELD_TAGS = 16,
};

struct record {
    uint16_t type;
    struct text payload; /* valid until the next record */
};

struct records {
    struct ascend *capture;
    const char *path;
    size_t fixed_size; /* of every record, in a file without framing; else 0 */
    int fd;
    uint64_t size, offset; /* of the file, and of the buffer's end in it */
    struct buffer buffer;
    size_t taken;
    uint64_t malformed; /* records that the caller had to skip */
    opscope_error *error;
};

struct records records_open(struct ascend *capture, const char *path, size_t fixed_size);
/* Reads on until `wanted` bytes are in the buffer. False at the end, and after any failure. */
bool records_fill(struct records *records, size_t wanted);
/* A file that is cut off, or has malformed records, gives an error that says so. */
opscope_error *records_close(struct records *records);

static inline struct record frame_at(const char *bytes) {
    uint16_t type;
    uint32_t length;
    memcpy(&type, bytes, sizeof type);
    memcpy(&length, bytes + sizeof type, sizeof length);
    return (struct record){type, {bytes + FRAME_BYTES, length}};
}

static inline bool records_have(struct records *records, size_t wanted) {
    return LIKELY(records->buffer.length - records->taken >= wanted) ||
           records_fill(records, wanted);
}

/* Skips, and counts, the records that are shorter than `least`. */
static inline bool records_next(struct records *records, size_t least, struct record *record) {
    size_t frame = records->fixed_size ? 0 : FRAME_BYTES;
    while (!records->capture->model->out_of_memory &&
           records_have(records, frame + records->fixed_size)) {
        *record = frame ? frame_at(records->buffer.bytes + records->taken)
                        : (struct record){.payload.length = records->fixed_size};
        if (!records_have(records, frame + record->payload.length))
            return false;
        record->payload.bytes = records->buffer.bytes + records->taken + frame;
        records->taken += frame + record->payload.length;
        if (LIKELY(record->payload.length >= least))
            return true;
        records->malformed++;
    }
    return false;
}

static inline int64_t record_integer(const struct record *record, size_t offset) {
    return (int64_t)load_word(record->payload.bytes + offset);
}

/* The fields from `offset` on, by tag. One that is absent has NULL `bytes`. */
void record_fields(struct records *records, const struct record *record, size_t offset,
                   struct text fields[FIELD_TAGS]);
/* The first of them; empty if there is none. */
struct text record_first_field(struct records *records, const struct record *record, size_t offset);

#endif
