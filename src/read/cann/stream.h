/* Reading a stream of records from its slices, in bounded memory. Losses are reported here. */
#ifndef READ_CANN_STREAM_H
#define READ_CANN_STREAM_H

#include "read/cann/decoder.h"

struct layout {
    size_t size;
    uint16_t magic; /* 0 if its records have none */
    size_t magic_offset;
    bool holds_tasks; /* losing a part of it may lose wraps */
};

#define HOST_MAGIC 0x5A5A
#define DEVICE_MAGIC 0x6BD3
#define COMPACT_RECORDS ((struct layout){.size = 64, .magic = HOST_MAGIC})
#define ADDITIONAL_RECORDS ((struct layout){.size = 256, .magic = HOST_MAGIC})

struct stream {
    const uint8_t *next, *end; /* of the bytes that have been read and not yet used */
    struct layout layout;
    bool is_static; /* the record is from a slice that never ages */

    struct cann *cann;
    const struct slice *first, *slice, *last;
    int fd;
    bool is_cut; /* the slice has been reported as incomplete */
    uint64_t offset, bad_records;
    uint8_t *bytes;
};

/* Fills `part->slices`. */
opscope_error *stream_list_slices(struct part *part);
bool stream_exists(const struct part *part, const char *name);
/* A stream that does not exist is empty. It closes itself at its end, so read all of it. */
struct stream stream_open(struct cann *cann, struct part *part, const char *name,
                          struct layout layout);
/* Appends all the bytes of a stream whose records vary in length. */
void stream_read_all(struct cann *cann, struct part *part, const char *name, struct buffer *out);
/* Reports the records that were of no known type. */
void stream_report_unknown(struct cann *cann, const struct part *part, const char *name,
                           uint64_t count, uint32_t last_type);

bool stream_refill(struct stream *stream);

#define DEFINE_FIELD_READER(name, type)                                                            \
    static inline type name(const uint8_t *bytes) {                                                \
        type value;                                                                                \
        memcpy(&value, bytes, sizeof value);                                                       \
        return value;                                                                              \
    }

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "records are read as they lie");
DEFINE_FIELD_READER(u16_at, uint16_t)
DEFINE_FIELD_READER(u32_at, uint32_t)
DEFINE_FIELD_READER(u64_at, uint64_t)
DEFINE_FIELD_READER(real_at, double)

static inline bool layout_fits(const struct layout *layout, const uint8_t *record) {
    return !layout->magic || u16_at(record + layout->magic_offset) == layout->magic;
}

/* NULL at the end. A record is valid until the next call. */
static inline const uint8_t *stream_next(struct stream *stream) {
    while (LIKELY((size_t)(stream->end - stream->next) >= stream->layout.size) ||
           stream_refill(stream)) {
        const uint8_t *record = stream->next;
        stream->next += stream->layout.size;
        if (LIKELY(layout_fits(&stream->layout, record)))
            return record;
        stream->bad_records++;
    }
    return NULL;
}

#define FOR_EACH_RECORD(record, stream)                                                            \
    for (const uint8_t *(record); ((record) = stream_next(&(stream)));)

/* The head of compact and additional records. */
static inline uint32_t record_level(const uint8_t *record) {
    return u16_at(record + 2);
}

static inline uint32_t record_thread(const uint8_t *record) {
    return u32_at(record + 8);
}

static inline uint64_t record_tick(const uint8_t *record) {
    return u64_at(record + 16);
}

#endif
