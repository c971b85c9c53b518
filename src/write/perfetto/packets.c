#include "write/perfetto/packets.h"

/* Field numbers and values from Perfetto's protos, by message. */
enum {
    TRACE_PACKET = 1,

    PACKET_CLOCK_SNAPSHOT = 6,
    PACKET_TIMESTAMP = 8,
    PACKET_SEQUENCE_ID = 10,
    PACKET_TRACK_EVENT = 11,
    PACKET_INTERNED_DATA = 12,
    PACKET_SEQUENCE_FLAGS = 13,
    PACKET_DEFAULTS = 59,
    PACKET_TRACK_DESCRIPTOR = 60,
    STATE_CLEARED = 1,
    NEEDS_STATE = 2,

    DEFAULTS_TRACK_EVENT = 11,
    DEFAULTS_CLOCK_ID = 58,

    SNAPSHOT_CLOCKS = 1,
    CLOCK_ID = 1,
    CLOCK_TIMESTAMP = 2,
    CLOCK_IS_INCREMENTAL = 3,
    TRACE_CLOCK = 6,     /* BOOTTIME, the default; it carries Unix time here */
    SEQUENCE_CLOCK = 64, /* the first id that a sequence may define */

    TRACK_UUID = 1,
    TRACK_NAME = 2,
    TRACK_PROCESS_FIELD = 3,
    TRACK_THREAD_FIELD = 4,
    TRACK_PARENT_UUID = 5,
    TRACK_COUNTER = 8,
    OWNER_PID = 1,
    OWNER_TID = 2,
    THREAD_NAME = 5,
    PROCESS_NAME = 6,
    COUNTER_UNIT = 3,
    UNIT_SIZE_BYTES = 3,

    EVENT_ANNOTATIONS = 4,
    EVENT_TYPE = 9,
    EVENT_NAME_IID = 10,
    EVENT_TRACK_UUID = 11,
    ANNOTATION_NAME_IID = 1,
    ANNOTATION_STRING_IID = 17,
    INTERNED_IID = 1,
    INTERNED_TEXT = 2,
};

enum interned_kind {
    EVENT_NAMES,
    ARGUMENT_NAMES,
    ARGUMENT_TEXTS,
};

static const unsigned interned_fields[] = {
    [EVENT_NAMES] = 2, [ARGUMENT_NAMES] = 3, [ARGUMENT_TEXTS] = 29};

void packets_describe_track(struct buffer *out, const struct track_description *track) {
    size_t packet = protobuf_open(out, TRACE_PACKET);
    size_t descriptor = protobuf_open(out, PACKET_TRACK_DESCRIPTOR);
    protobuf_add_number(out, TRACK_UUID, track->uuid);
    if (track->kind == TRACK_PROCESS || track->kind == TRACK_THREAD) {
        bool is_thread = track->kind == TRACK_THREAD;
        size_t owner = protobuf_open(out, is_thread ? TRACK_THREAD_FIELD : TRACK_PROCESS_FIELD);
        protobuf_add_number(out, OWNER_PID, track->pid & INT32_MAX);
        if (is_thread)
            protobuf_add_number(out, OWNER_TID, track->tid & INT32_MAX);
        if (track->name.length)
            protobuf_add_text(out, is_thread ? THREAD_NAME : PROCESS_NAME, track->name);
        protobuf_close(out, owner);
    } else {
        protobuf_add_text(out, TRACK_NAME, track->name);
        if (track->parent)
            protobuf_add_number(out, TRACK_PARENT_UUID, track->parent);
    }
    if (track->kind == TRACK_BYTES) {
        size_t counter = protobuf_open(out, TRACK_COUNTER);
        protobuf_add_number(out, COUNTER_UNIT, UNIT_SIZE_BYTES);
        protobuf_close(out, counter);
    }
    protobuf_close(out, descriptor);
    protobuf_close(out, packet);
}

static void add_clock(struct buffer *out, unsigned id, int64_t time) {
    size_t clock = protobuf_open(out, SNAPSHOT_CLOCKS);
    protobuf_add_number(out, CLOCK_ID, id);
    protobuf_add_number(out, CLOCK_TIMESTAMP, (uint64_t)time);
    if (id == SEQUENCE_CLOCK)
        protobuf_add_number(out, CLOCK_IS_INCREMENTAL, true);
    protobuf_close(out, clock);
}

void sequence_start(struct sequence *sequence, struct buffer *out, uint32_t id, int64_t start) {
    sequence->id = id;
    sequence->now = start > 0 ? start : 0;
    size_t packet = protobuf_open(out, TRACE_PACKET);
    protobuf_add_number(out, PACKET_SEQUENCE_ID, id);
    protobuf_add_number(out, PACKET_SEQUENCE_FLAGS, STATE_CLEARED);
    size_t defaults = protobuf_open(out, PACKET_DEFAULTS);
    protobuf_add_number(out, DEFAULTS_CLOCK_ID, SEQUENCE_CLOCK);
    size_t of_events = protobuf_open(out, DEFAULTS_TRACK_EVENT);
    protobuf_add_number(out, EVENT_TRACK_UUID, id);
    protobuf_close(out, of_events);
    protobuf_close(out, defaults);
    size_t snapshot = protobuf_open(out, PACKET_CLOCK_SNAPSHOT);
    add_clock(out, TRACE_CLOCK, sequence->now);
    add_clock(out, SEQUENCE_CLOCK, sequence->now);
    protobuf_close(out, snapshot);
    protobuf_close(out, packet);
}

void sequence_free(struct sequence *sequence) {
    map_free(&sequence->interned);
    buffer_free(&sequence->newly_interned);
}

void sequence_open_event(struct sequence *sequence, struct buffer *out, int64_t time,
                         enum event_type type) {
    time = time > sequence->now ? time : sequence->now;
    sequence->packet = protobuf_open(out, TRACE_PACKET);
    protobuf_add_number(out, PACKET_TIMESTAMP, (uint64_t)(time - sequence->now));
    protobuf_add_number(out, PACKET_SEQUENCE_ID, sequence->id);
    /* The flag guards interned texts against lost packets. An end has none, and is smaller without.
     */
    if (type != TYPE_SLICE_END)
        protobuf_add_number(out, PACKET_SEQUENCE_FLAGS, NEEDS_STATE);
    sequence->event = protobuf_open(out, PACKET_TRACK_EVENT);
    protobuf_add_number(out, EVENT_TYPE, type);
    sequence->now = time;
}

void sequence_close_event(struct sequence *sequence, struct buffer *out) {
    protobuf_close(out, sequence->event);
    if (UNLIKELY(sequence->newly_interned.length)) {
        protobuf_add_text(out, PACKET_INTERNED_DATA, buffer_text(&sequence->newly_interned));
        sequence->newly_interned.length = 0;
    }
    out->failed |= sequence->newly_interned.failed;
    protobuf_close(out, sequence->packet);
}

static uint32_t intern(struct sequence *sequence, enum interned_kind kind, uint64_t key,
                       struct text text) {
    uint32_t id = map_get(&sequence->interned, key, kind);
    if (LIKELY(id != NO_ROW))
        return id;
    struct buffer *entries = &sequence->newly_interned;
    id = ++sequence->counts[kind];
    entries->failed |= !map_put(&sequence->interned, key, kind, id);
    size_t entry = protobuf_open(entries, interned_fields[kind]);
    protobuf_add_number(entries, INTERNED_IID, id);
    protobuf_add_text(entries, INTERNED_TEXT, text);
    protobuf_close(entries, entry);
    return id;
}

void sequence_add_name(struct sequence *sequence, struct buffer *out, uint64_t key,
                       struct text text) {
    protobuf_add_number(out, EVENT_NAME_IID, intern(sequence, EVENT_NAMES, key, text));
}

void sequence_add_argument(struct sequence *sequence, struct buffer *out, const char *name,
                           uint64_t key, struct text text) {
    size_t annotation = protobuf_open(out, EVENT_ANNOTATIONS);
    protobuf_add_number(out, ANNOTATION_NAME_IID,
                        intern(sequence, ARGUMENT_NAMES, (uintptr_t)name, text_of(name)));
    protobuf_add_number(out, ANNOTATION_STRING_IID, intern(sequence, ARGUMENT_TEXTS, key, text));
    protobuf_close(out, annotation);
}

bool sequence_knows_argument(const struct sequence *sequence, uint64_t key) {
    return map_get(&sequence->interned, key, ARGUMENT_TEXTS) != NO_ROW;
}
