/* The life of a recording and of its threads' writers: start, stop, thread exit and fork. */
#include "base/sized.h"
#include "record/calls.h"
#include "record/tap.h"
#include "record/writer.h"

#include <opscope/device.h>
#include <opscope/ring.h>

#include <stdlib.h>

_Atomic uint64_t running_recording, accepting_recording;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* taken before any writer's lock */
static pthread_once_t hooks_once = PTHREAD_ONCE_INIT;
static pthread_key_t exit_key;
static int hooks_error;
static struct writer *writers, *shared_writer, *permanent_writer;
static uint64_t recording_count, stream_count;
static _Atomic uint64_t first_stream; /* of the current recording */

static void retire_writer(void *argument) {
    struct writer *writer = argument;
    pthread_mutex_lock(&lock);
    chunk_finish(&writer->chunk, false);
    if ((*writer->link = writer->next))
        writer->next->link = writer->link;
    pthread_mutex_unlock(&lock);
    thread_writer = NULL;
    writer_clear(writer);
    pthread_mutex_destroy(&writer->lock);
    free(writer);
}

static struct writer *add_writer(bool ends_with_thread) {
    struct writer *writer = aligned_alloc(_Alignof(struct writer), sizeof *writer);
    if (!writer || (ends_with_thread && pthread_setspecific(exit_key, writer) != 0)) {
        free(writer);
        return NULL;
    }
    memset(writer, 0, offsetof(struct writer, recent_names));
    pthread_mutex_init(&writer->lock, NULL);
    if ((writer->next = writers))
        writers->link = &writer->next;
    writer->link = &writers;
    return writers = writer;
}

static struct writer *join(struct writer **owner, uint64_t recording) {
    int saved_errno = errno;
    struct writer *writer = NULL;
    pthread_mutex_lock(&lock);
    if (atomic_load(&running_recording) == recording) {
        writer = *owner = *owner ? *owner : add_writer(owner == &thread_writer);
        if (writer) {
            writer_clear(writer);
            writer->recording = recording;
            writer->stream = ++stream_count;
            writer->is_permanent = owner == &permanent_writer;
            writer->is_shared = owner == &shared_writer;
            writer->last_ticks = storage_start_ticks();
        } else {
            storage_count_dropped(1, ENOMEM);
        }
    }
    pthread_mutex_unlock(&lock);
    errno = saved_errno;
    return writer;
}

static void write_handle(struct writer *writer, uint32_t handle) {
    uint8_t *out = writer_reserve(writer, 2 * VARINT_MAX);
    if (!out)
        return;
    out = writer_put_time(writer, out, clock_ticks());
    writer_commit(writer, RECORD_HANDLE, 2 * VARINT_MAX, varint_put(out, handle));
}

struct writer *session_join(uint64_t recording) {
    struct writer *writer = join(&thread_writer, recording);
    /* CUPTI, and so Kineto, knows a thread by the low half of its pthread_t. */
    if (writer)
        write_handle(writer, (uint32_t)(uintptr_t)pthread_self());
    return writer;
}

/* A ring keeps the last handle of a thread, so that has to be its own. */
void opscope_record_proxy(uint32_t thread) {
    struct writer *writer = writer_behind(&running_recording);
    if (!writer)
        return;
    write_handle(writer, thread);
    write_handle(writer, (uint32_t)(uintptr_t)pthread_self());
}

static struct writer *writer_of_no_thread(struct writer **owner) {
    uint64_t recording = atomic_load(&running_recording);
    if (!recording)
        return NULL;
    return *owner && (*owner)->recording == recording ? *owner : join(owner, recording);
}

struct writer *session_shared_writer(void) {
    return writer_of_no_thread(&shared_writer);
}

struct writer *session_permanent_writer(void) {
    return writer_of_no_thread(&permanent_writer);
}

bool session_stream_number(uint64_t stream, uint32_t *number) {
    uint64_t first = atomic_load(&first_stream);
    *number = (uint32_t)(stream - first);
    return stream >= first;
}

/* In a ring, the thread that began the range has to know, or it would carry it along as open. */
bool session_end_elsewhere(opscope_range range, uint32_t *number) {
    if (storage_ring_bytes()) {
        int saved_errno = errno;
        __atomic_store_n(&thread_writer->chunk.foreign_end_ticks, clock_ticks(), __ATOMIC_RELAXED);
        pthread_mutex_lock(&lock);
        struct writer *writer = writers;
        while (writer && writer->stream != range.stream)
            writer = writer->next;
        if (writer) {
            pthread_mutex_lock(&writer->lock);
            (void)ARRAY_PUSH(writer->ended_elsewhere, range.ordinal);
            pthread_mutex_unlock(&writer->lock);
        }
        pthread_mutex_unlock(&lock);
        errno = saved_errno;
    }
    return session_stream_number(range.stream, number);
}

static void before_fork(void) {
    pthread_mutex_lock(&lock);
}

static void after_fork_in_parent(void) {
    pthread_mutex_unlock(&lock);
}

/* The writers are left as they are: other threads may have been changing them, and their chunks
 * are not mapped here. */
static void after_fork_in_child(void) {
    accepting_recording = running_recording = 0;
    writers = shared_writer = permanent_writer = thread_writer = NULL;
    pthread_setspecific(exit_key, NULL);
    storage_abandon();
    pthread_mutex_unlock(&lock);
}

static void install_hooks(void) {
    hooks_error = pthread_key_create(&exit_key, retire_writer);
    if (!hooks_error)
        hooks_error = pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

opscope_error *opscope_record_start(const struct opscope_record_options *given) {
    struct opscope_record_options options;
    RETURN_IF_ERROR(sized_read_options(&options, sizeof options, given));
    if (!options.folder || !*options.folder)
        return error_new(EINVAL, "a recording needs a folder; set it in the options");
    pthread_once(&hooks_once, install_hooks);
    if (hooks_error)
        return error_system(hooks_error, "cannot follow the exits and forks of threads");

    pthread_mutex_lock(&lock);
    opscope_error *error =
        running_recording ? error_new(EBUSY, "this process is already recording; stop it first")
                          : storage_open(&options);
    if (!error) {
        first_stream = stream_count + 1;
        calls_restart_frames();
        accepting_recording = running_recording = ++recording_count;
    }
    pthread_mutex_unlock(&lock);
    return error;
}

static void for_each_chunk(void (*act)(struct chunk *)) {
    for (struct writer *writer = writers; writer; writer = writer->next) {
        pthread_mutex_lock(&writer->lock);
        act(&writer->chunk);
        pthread_mutex_unlock(&writer->lock);
    }
}

static void finish_under_writer(struct chunk *chunk) {
    chunk_finish(chunk, true);
}

opscope_error *opscope_record_stop(void) {
    opscope_error *error = NULL;
    pthread_mutex_lock(&lock);
    if (running_recording) {
        accepting_recording = running_recording = 0;
        for_each_chunk(finish_under_writer);
        opscope_error *tap_error = tap_close();
        error = storage_close();
        if (error)
            opscope_error_free(tap_error);
        else
            error = tap_error;
    }
    pthread_mutex_unlock(&lock);
    return error;
}

void opscope_record_flush(void) {
    pthread_mutex_lock(&lock);
    if (running_recording) {
        for_each_chunk(chunk_flush);
        storage_flush_header();
    }
    pthread_mutex_unlock(&lock);
}

opscope_error *opscope_ring_open_tap(const struct opscope_record_options *given) {
    struct opscope_record_options options;
    RETURN_IF_ERROR(sized_read_options(&options, sizeof options, given));
    if (!options.folder || !*options.folder)
        return error_new(EINVAL, "a tap needs a folder; set it in the options");
    pthread_mutex_lock(&lock);
    opscope_error *error = storage_open_tap(&options);
    if (!error)
        for_each_chunk(chunk_flush); /* so that it has the frames, even if the process dies */
    pthread_mutex_unlock(&lock);
    return error;
}

opscope_error *opscope_ring_close_tap(void) {
    pthread_mutex_lock(&lock);
    for_each_chunk(chunk_seal_in_tap);
    opscope_error *error = tap_close();
    pthread_mutex_unlock(&lock);
    return error;
}

void opscope_record_pause(bool paused) {
    pthread_mutex_lock(&lock);
    accepting_recording = paused ? 0 : running_recording;
    pthread_mutex_unlock(&lock);
}

bool opscope_record_is_on(void) {
    return atomic_load_explicit(&accepting_recording, memory_order_relaxed) != 0;
}

uint64_t opscope_record_moment(void) {
    pthread_mutex_lock(&lock);
    clock_choose(); /* a collector starts before the first recording does */
    uint64_t ticks = clock_ticks();
    pthread_mutex_unlock(&lock);
    return ticks;
}
