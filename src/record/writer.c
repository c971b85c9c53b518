#include "record/writer.h"

#include <errno.h>
#include <stdlib.h>

/* A program can make up new names without end, so a thread remembers only so many. */
enum {
    MAX_CACHED_NAMES = 2048,
    MAX_CACHED_NAME_BYTES = 128 << 10,
};

FAST_THREAD_LOCAL struct writer *thread_writer;

static void forget_names(struct writer *writer) {
    writer->first_name += writer->names.texts.count;
    writer->name_bytes = 0;
    pool_free(&writer->names);
}

void writer_clear(struct writer *writer) {
    chunk_free(&writer->chunk);
    pool_free(&writer->names);
    free(writer->calls.items);
    memset(writer, 0, offsetof(struct writer, chunk));
    writer->type_count = 0;
    memset(writer->recent_names, 0, sizeof writer->recent_names);
    memset(writer->lasting_names, 0, sizeof writer->lasting_names);
    writer->lasting_count = 0;
}

static bool switch_chunk(struct writer *writer, size_t bytes) {
    uint32_t stream;
    struct chunk next;
    /* The stop closes the gate and then takes every writer's lock, so the file is still open. */
    if (atomic_load(&running_recording) != writer->recording ||
        !session_stream_number(writer->stream, &stream) ||
        !chunk_open(&next, stream, writer->chunk_count, bytes + END_RESERVE_BYTES))
        return false;
    chunk_finish(&writer->chunk, false);
    chunk_free(&writer->chunk);
    writer->chunk = next;
    writer->chunk_count++;
    writer->cursor = (uint8_t *)(next.header + 1);
    writer->room = (ptrdiff_t)(next.size - sizeof *next.header - END_RESERVE_BYTES);
    return true;
}

bool writer_next_chunk(struct writer *writer, size_t bytes) {
    if (writer->is_dropping || bytes > CHUNK_MAX_BYTES / 2)
        return false;
    int saved_errno = errno;
    pthread_mutex_lock(&writer->lock);
    writer->is_dropping = !switch_chunk(writer, bytes);
    pthread_mutex_unlock(&writer->lock);
    if (writer->is_dropping)
        writer->room = 0;
    errno = saved_errno;
    return !writer->is_dropping;
}

bool writer_add_text_record(struct writer *writer, enum record_kind kind, struct text text) {
    size_t most = VARINT_MAX + text.length;
    uint8_t *out = writer_reserve(writer, most);
    if (out)
        writer_commit(writer, kind, most, put_text(out, text));
    return out != NULL;
}

static bool define_name(struct writer *writer, struct text name, uint64_t *id) {
    if (!writer_add_text_record(writer, RECORD_NAME, name))
        return false;
    int saved_errno = errno;
    if (writer->names.texts.count >= MAX_CACHED_NAMES ||
        writer->name_bytes + name.length > MAX_CACHED_NAME_BYTES)
        forget_names(writer);
    *id = writer->first_name + writer->names.texts.count;
    if (name.length <= MAX_CACHED_NAME_BYTES &&
        pool_intern(&writer->names, name.bytes, name.length) != NO_ROW) {
        writer->name_bytes += name.length;
    } else {
        forget_names(writer);
        writer->first_name++;
    }
    errno = saved_errno;
    return true;
}

bool writer_name_id(struct writer *writer, struct text name, uint64_t *id) {
    uint32_t known = pool_find(&writer->names, name.bytes, name.length);
    *id = writer->first_name + known;
    return LIKELY(known != NO_ROW) || define_name(writer, name, id);
}

static bool keep_if_lasting(struct writer *writer, const struct opscope_range_info *info,
                            uint64_t id) {
    uint64_t address = (uintptr_t)info->name;
    if (!info->name_lasts || writer->lasting_count >= COUNT_OF(writer->lasting_names) * 3 / 4 ||
        id >> LASTING_ID_BITS || address >> (64 - LASTING_ID_BITS) || !info->name_lasts(info))
        return false;
    *writer_lasting_name(writer, info->name) = address << LASTING_ID_BITS | id;
    writer->lasting_count++;
    return true;
}

bool writer_learn_name(struct writer *writer, const struct opscope_range_info *info, uint64_t *id) {
    struct text text = text_of(info->name);
    if (!writer_name_id(writer, text, id))
        return false;
    struct recent_name *slot = &writer->recent_names[name_place(info->name, RECENT_NAME_BITS)];
    if (!keep_if_lasting(writer, info, *id) && text.length < sizeof slot->bytes) {
        slot->id = *id;
        memcpy(slot->bytes, text.bytes, text.length + 1);
    }
    return true;
}
