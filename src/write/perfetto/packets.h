/* Perfetto's packets of track events.
 *
 * Each track has a sequence of its own. That makes the track the sequence's default, and lets times
 * be written as differences, which together halve the file. */
#ifndef WRITE_PERFETTO_PACKETS_H
#define WRITE_PERFETTO_PACKETS_H

#include "base/map.h"
#include "codec/protobuf.h"

/* The numbers of the fields of TrackEvent that callers add, and the values of its `type`. */
enum {
    EVENT_COUNTER_VALUE = 30,
    EVENT_FLOW_IDS = 47,
};

enum event_type {
    TYPE_SLICE_BEGIN = 1,
    TYPE_SLICE_END = 2,
    TYPE_INSTANT = 3,
    TYPE_COUNTER = 4,
};

struct track_description {
    uint64_t uuid, parent; /* 0 for no parent */
    struct text name;
    enum {
        TRACK_PLAIN,
        TRACK_PROCESS,
        TRACK_THREAD,
        TRACK_BYTES, /* a counter */
    } kind;
    uint32_t pid, tid;
};

void packets_describe_track(struct buffer *out, const struct track_description *track);

/* Zero-initialise it. A lack of memory shows in the `failed` of the output. */
struct sequence {
    uint32_t id;
    int64_t now;
    struct map interned; /* (the caller's key, field) to an id */
    uint32_t counts[3];  /* of the ids of each field */
    struct buffer newly_interned;
    size_t packet, event; /* the messages that are open */
};

/* Its events go to the track whose uuid is `id`, and none precedes `start`. */
void sequence_start(struct sequence *sequence, struct buffer *out, uint32_t id, int64_t start);
void sequence_free(struct sequence *sequence);

/* Events come in order of time. Their other fields are added between these two. */
void sequence_open_event(struct sequence *sequence, struct buffer *out, int64_t time,
                         enum event_type type);
void sequence_close_event(struct sequence *sequence, struct buffer *out);

/* Texts are written once. Equal keys must mean equal texts; `name` is known by its address. */
void sequence_add_name(struct sequence *sequence, struct buffer *out, uint64_t key,
                       struct text text);
void sequence_add_argument(struct sequence *sequence, struct buffer *out, const char *name,
                           uint64_t key, struct text text);
/* Whether the text of an argument would be ignored, so that it need not be made. */
bool sequence_knows_argument(const struct sequence *sequence, uint64_t key);

#endif
