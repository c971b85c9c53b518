/* One thread's way into the capture. Only that thread uses it, except where `lock` says otherwise.
 *
 * A record is written in place and then committed by one store, so recording an ordinary event
 * takes no lock, allocation or system call. Only moving to the next chunk does. */
#ifndef RECORD_WRITER_H
#define RECORD_WRITER_H

#include "base/pool.h"
#include "base/thread_local.h"
#include "base/varint.h"
#include "record/clock.h"
#include "record/cpu_meter.h"
#include "record/storage.h"

#include <opscope/record.h>

#include <pthread.h>
#include <stdatomic.h>

enum {
    MAX_TYPES = 64,
    RECENT_NAME_BITS = 8,
    LASTING_NAME_BITS = 9,
    LASTING_ID_BITS = 16,
    /* Each chunk keeps this much for ends, so that the ranges that are open when the file stops
     * growing still get their true lengths. */
    END_RESERVE_BYTES = 2048,
};

struct open_call {
    opscope_frame frame;
    bool is_timed; /* its CALL record was written */
};

/* A name that was used lately, in the slot of its hash. It takes one fetch from memory, where the
 * pool takes three. Two cache lines hold the long names of backward nodes too. */
struct recent_name {
    uint64_t id;
    uint8_t length; /* 0 in an unused slot */
    char bytes[119];
};

struct writer {
    /* What an operator uses fills the first two cache lines. */
    uint64_t recording; /* the number of the recording that the members below belong to */
    uint64_t stream;    /* unique in the process, over all recordings */
    uint8_t *cursor;
    ptrdiff_t room; /* bytes after the cursor, less the reserve */
    uint64_t last_ticks;
    uint64_t range_count;
    size_t reader_depth; /* of the calls, with frames that have been left since */
    uint32_t framework_thread;
    uint32_t line;                          /* of the range that is about to begin, or 0 */
    struct opscope_watched_word watched[3]; /* the first has no address if there are none */
    ARRAY(struct open_call) calls;

    size_t calls_written; /* how many of them, from the outermost, a reader knows */
    size_t calls_lost;    /* entered while there was no memory to remember them */
    uint64_t call_epoch;
    struct cpu_meter meter;

    /* The names defined lately. The first has the id `first_name`. */
    struct pool names;
    size_t name_bytes;
    uint64_t first_name;

    bool is_dropping;
    bool is_shared; /* the devices' stream, whose records have several names */
    uint32_t chunk_count;
    uint64_t counted_ranges; /* `range_count` when the chunk began; guarded by `lock` */
    uint64_t guarded_at;     /* ticks */
    /* In a ring: */
    bool is_broken;                  /* its chunk was blanked, so it needs a new stream */
    bool is_permanent;               /* its one chunk is never overwritten */
    unsigned refusals;               /* to give before the ring is searched for room again */
    size_t repeated_bytes;           /* of the names with which each chunk opens */
    unsigned repeat_doublings;       /* of the limit on those */
    uint32_t restart_chunk;          /* `chunk_count` when names last counted from 0 again */
    ARRAY(uint64_t) ended_elsewhere; /* ranges, since the chunk began; guarded by `lock` */
    struct chunk chunk;
    /* Held to change `chunk`, and by other threads to flush or finish it. */
    pthread_mutex_t lock;
    struct writer *next, **link; /* guarded by the session's lock */

    /* Operators push our tables out of the cache, so a name costs what it takes to fetch. Each of
     * these is an address above an id, or 0; they fill few lines, and the text need not be read. */
    size_t lasting_count;
    uint64_t lasting_names[1 << LASTING_NAME_BITS];

    size_t type_count;
    const char *types[MAX_TYPES];
    _Alignas(128) struct recent_name recent_names[1 << RECENT_NAME_BITS];
};

extern FAST_THREAD_LOCAL struct writer *thread_writer;
/* The number of the current recording, or 0. The second is also 0 during a pause. A ring takes the
 * next number with each new file, which sends every thread through session_join(). */
extern _Atomic uint64_t running_recording, accepting_recording;

/* The number with which the current or last recording began. */
extern _Atomic uint64_t first_recording;

/* Gives the calling thread its writer for that recording. */
struct writer *session_join(uint64_t recording);
/* The stream's number in the file; false if it belongs to an earlier recording. */
bool session_stream_number(uint64_t stream, uint32_t *number);
/* The same, for a range that the calling thread is about to end and that began on another. */
bool session_end_elsewhere(opscope_range range, uint32_t *number);
/* The writers of no thread: the native collectors', and that of a ring's permanent chunk. NULL
 * outside a recording. For each, calls and uses of the writer must not overlap. */
struct writer *session_shared_writer(void);
struct writer *session_permanent_writer(void);

/* Flushes the capture, gives a ring a new file if it needs one, and says which file to copy. */
opscope_error *session_flush_for_save(bool is_of_window, struct save_source *source);

/* The calling thread's writer, or NULL if `gate` is closed. */
static inline struct writer *writer_behind(_Atomic uint64_t *gate) {
    /* Relaxed: a thread's first event of a recording takes the session's lock. */
    uint64_t recording = atomic_load_explicit(gate, memory_order_relaxed);
    if (!recording)
        return NULL;
    struct writer *writer = thread_writer;
    return LIKELY(writer && writer->recording == recording) ? writer : session_join(recording);
}

/* Forgets all of the last recording. */
void writer_clear(struct writer *writer);
/* The same, but the thread stays in its calls. */
void writer_clear_stream(struct writer *writer);
/* For its own thread, with its lock or the session's. */
void writer_finish_chunk(struct writer *writer);
/* As storage_guard_thread(), while the recording runs. */
void writer_guard_thread(struct writer *writer);
bool writer_next_chunk(struct writer *writer, size_t bytes);
/* Calls the hook of ranges, if there is one, and returns its doubts. */
unsigned writer_call_hook(const struct writer *writer, const struct opscope_range_info *info);

static inline size_t record_prefix(size_t most_payload) {
    return most_payload < RECORD_LONG ? RECORD_SHORT_PREFIX : RECORD_LONG_PREFIX;
}

/* Where to write a payload of up to `most` bytes, or NULL if it cannot be stored. */
static inline uint8_t *writer_reserve(struct writer *writer, size_t most) {
    size_t bytes = record_prefix(most) + most;
    if (UNLIKELY((ptrdiff_t)bytes > writer->room) && !writer_next_chunk(writer, bytes))
        return NULL;
    return writer->cursor + record_prefix(most);
}

/* The same for an end, which may use the reserve. */
static inline uint8_t *writer_reserve_end(struct writer *writer, size_t most) {
    uint8_t *payload = writer_reserve(writer, most);
    if (LIKELY(payload) || !writer->cursor)
        return payload;
    const uint8_t *chunk_end = (const uint8_t *)writer->chunk.header + writer->chunk.size;
    size_t left = (size_t)(chunk_end - writer->cursor);
    return record_prefix(most) + most <= left ? writer->cursor + record_prefix(most) : NULL;
}

/* `most` is what was reserved, and `end` is where the payload ends. */
static inline void writer_commit(struct writer *writer, enum record_kind kind, size_t most,
                                 uint8_t *end) {
    uint8_t *record = writer->cursor;
    uint32_t length = (uint32_t)((size_t)(end - record) - record_prefix(most));
    record[0] = (uint8_t)kind;
    record[1] = most < RECORD_LONG ? (uint8_t)length : RECORD_LONG;
    if (most >= RECORD_LONG)
        memcpy(record + RECORD_SHORT_PREFIX, &length, sizeof length);
    writer->cursor = end;
    writer->room -= end - record;
    struct chunk_header *header = writer->chunk.header;
    /* Release: pairs with the acquire in committed_bytes(), and with readers of the file. */
    __atomic_store_n(&header->committed, (uint32_t)(end - (uint8_t *)(header + 1)),
                     __ATOMIC_RELEASE);
}

/* Writes the ticks since this thread's last timed record. */
static inline uint8_t *writer_put_time(struct writer *writer, uint8_t *out, uint64_t ticks) {
    if (UNLIKELY(ticks < writer->last_ticks))
        ticks = writer->last_ticks;
    out = varint_put(out, ticks - writer->last_ticks);
    writer->last_ticks = ticks;
    return out;
}

static inline uint8_t *put_counted_text(uint8_t *out, struct text text) {
    out = varint_put(out, text.length);
    memcpy(out, text.bytes, text.length);
    return out + text.length;
}

/* Writes a record whose payload is one text. */
bool writer_add_text_record(struct writer *writer, enum record_kind kind, struct text text);

/* These define the name in the stream if need be, and return false if it cannot be stored. */
bool writer_name_id(struct writer *writer, struct text name, uint64_t *id);
/* For a record that already holds the id of another name. */
bool writer_second_name_id(struct writer *writer, struct text name, uint64_t *id);
/* For a terminated name that is not among the lasting ones yet. */
bool writer_learn_name(struct writer *writer, const struct opscope_range_info *info, uint64_t *id);

/* In a ring that has too many names to repeat, makes all ids void, and then returns true. */
bool writer_limit_names(struct writer *writer);

/* The name's entry, or the free one that it would get. */
static inline uint64_t *writer_lasting_name(struct writer *writer, const char *name) {
    size_t place = (uintptr_t)name * 0x9e3779b97f4a7c15U >> (64 - LASTING_NAME_BITS);
    while (UNLIKELY(writer->lasting_names[place] >> LASTING_ID_BITS != (uintptr_t)name) &&
           writer->lasting_names[place])
        place = (place + 1) % COUNT_OF(writer->lasting_names);
    return &writer->lasting_names[place];
}

static inline bool writer_range_name_id(struct writer *writer,
                                        const struct opscope_range_info *info, uint64_t *id) {
    if (UNLIKELY(info->name_length || !info->name))
        return writer_name_id(
            writer, info->name ? (struct text){info->name, info->name_length} : text_of(""), id);
    uint64_t lasting = *writer_lasting_name(writer, info->name);
    *id = lasting % (1 << LASTING_ID_BITS);
    return LIKELY(lasting) || writer_learn_name(writer, info, id);
}

#endif
