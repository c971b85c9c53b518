#include "record/permanent.h"

#include <errno.h>
#include <stdlib.h>

/* From a key to a number, which starts at 0. */
struct numbers {
    struct pool keys;
    ARRAY(uint64_t) values;
};

static struct permanent {
    pthread_mutex_t lock; /* taken before the session's */
    uint64_t recording;
    struct writer *writer; /* while it is lent */
    struct numbers frames, collectives;
    struct buffer key;
} permanent = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void numbers_clear(struct numbers *numbers) {
    pool_free(&numbers->keys);
    free(numbers->values.items);
    *numbers = (struct numbers){0};
}

/* NULL if there is no memory. */
static uint64_t *numbers_find(struct numbers *numbers, bool flag, struct text first,
                              struct text second) {
    struct buffer *key = &permanent.key;
    key->length = 0;
    buffer_add_text(key, first);
    buffer_add(key, (char[]){0, (char)flag}, 2);
    buffer_add_text(key, second);
    if (key->failed || !ARRAY_RESERVE(numbers->values, numbers->values.count + 1))
        return NULL;
    uint32_t row = pool_intern(&numbers->keys, key->bytes, key->length);
    if (row == numbers->values.count)
        numbers->values.items[numbers->values.count++] = 0;
    return row == NO_ROW ? NULL : &numbers->values.items[row];
}

/* Another thread may have been changing the tables, so they are not freed. */
static void after_fork_in_child(void) {
    permanent = (struct permanent){.lock = PTHREAD_MUTEX_INITIALIZER};
}

__attribute__((constructor)) static void follow_forks(void) {
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

static void take_lock(void) {
    pthread_mutex_lock(&permanent.lock);
    uint64_t recording = atomic_load(&first_recording);
    if (permanent.recording != recording) {
        permanent.recording = recording;
        numbers_clear(&permanent.frames);
        numbers_clear(&permanent.collectives);
        buffer_free(&permanent.key);
    }
}

struct writer *permanent_lock(size_t most) {
    if (!storage_ring_bytes())
        return NULL;
    take_lock();
    struct writer *writer = session_permanent_writer();
    if (writer && permanent.recording == first_recording && writer_reserve(writer, most))
        return permanent.writer = writer;
    permanent_unlock();
    return NULL;
}

void permanent_unlock(void) {
    struct writer *writer = permanent.writer;
    if (writer) {
        int saved_errno = errno;
        pthread_mutex_lock(&writer->lock);
        chunk_write_through(&writer->chunk);
        pthread_mutex_unlock(&writer->lock);
        errno = saved_errno;
    }
    permanent.writer = NULL;
    pthread_mutex_unlock(&permanent.lock);
}

opscope_frame permanent_frame(const struct opscope_frame_info *info, opscope_frame unused) {
    int saved_errno = errno;
    uint64_t *frame = numbers_find(&permanent.frames, info->is_garbage_collection,
                                   text_of(info->name), text_of(info->module));
    errno = saved_errno;
    if (frame && !*frame)
        *frame = unused;
    return frame ? (opscope_frame)*frame : unused;
}

uint64_t permanent_next_collective(struct text group, bool is_point_to_point) {
    int saved_errno = errno;
    take_lock();
    uint64_t *count = numbers_find(&permanent.collectives, is_point_to_point, group, text_of(""));
    uint64_t number = count ? ++*count : 0;
    permanent_unlock();
    errno = saved_errno;
    return number;
}
