/* The life of a recording and of its threads' writers: start, stop, thread exit and fork. */
#include "base/sized.h"
#include "record/calls.h"
#include "record/tap.h"
#include "record/writer.h"

#include <opscope/device.h>
#include <opscope/ring.h>

#include <stdlib.h>

_Atomic uint64_t running_recording, accepting_recording, first_recording;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* taken before any writer's lock */
static pthread_once_t hooks_once = PTHREAD_ONCE_INIT;
static pthread_key_t exit_key;
static int hooks_error;
static struct writer *writers, *shared_writer, *permanent_writer;
static uint64_t recording_count, stream_count;
static _Atomic uint64_t first_stream; /* of the current recording */
static bool has_put_off_recovery;

static void retire_writer(void *argument) {
    struct writer *writer = argument;
    pthread_mutex_lock(&lock);
    if (running_recording && writer->stream >= first_stream) {
        storage_guard_thread();
        writer_finish_chunk(writer);
    }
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

/* Moves a writer to a ring's new file. It keeps its stream if its last chunk can still be read. */
static bool resume_stream(struct writer *writer, uint64_t recording) {
    if (writer->stream < first_stream)
        return false;
    writer->recording = recording;
    if (!writer->is_permanent && !writer->is_broken) {
        writer->room = 0;
        writer->refusals = 0;
        writer_next_chunk(writer, 0);
    }
    return !writer->is_broken;
}

static void begin_stream(struct writer *writer, uint64_t recording) {
    if (writer->stream >= first_stream) {
        tap_count_dropped(1, CAPTURE_TRUNCATED);
        writer_finish_chunk(writer);
        writer_clear_stream(writer);
    } else {
        writer_clear(writer);
    }
    writer->recording = recording;
    writer->stream = ++stream_count;
    writer->last_ticks = storage_start()->start.ticks;
}

static struct writer *join(struct writer **owner, uint64_t recording) {
    int saved_errno = errno;
    struct writer *writer = NULL;
    pthread_mutex_lock(&lock);
    if (running_recording && recording >= first_recording) {
        writer = *owner = *owner ? *owner : add_writer(owner == &thread_writer);
        if (!writer) {
            storage_count_dropped(1, ENOMEM);
        } else if (!resume_stream(writer, running_recording)) {
            begin_stream(writer, running_recording);
            writer->is_permanent = owner == &permanent_writer;
            writer->is_shared = owner == &shared_writer;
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
        has_put_off_recovery = false;
        accepting_recording = running_recording = first_recording = ++recording_count;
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

/* A thread may be adding to its count, which then is one short. */
__attribute__((no_sanitize("thread"))) static uint64_t
ranges_in_chunk(const struct writer *writer) {
    return writer->range_count - writer->counted_ranges;
}

/* How many have begun in this recording. */
static uint64_t count_ranges(void) {
    uint64_t count = opscope_record_range_count();
    for (struct writer *writer = writers; writer; writer = writer->next) {
        pthread_mutex_lock(&writer->lock);
        count += writer->stream >= first_stream ? ranges_in_chunk(writer) : 0;
        pthread_mutex_unlock(&writer->lock);
    }
    return count;
}

/* A folder that comes back while it is being removed would make that removal fail. So unless the
 * ring is needed now, it waits for the next call. */
static void recover(bool is_needed) {
    if (!storage_find_loss())
        return;
    for_each_chunk(chunk_detach);
    storage_report_loss(count_ranges());
    if (!storage_ring_bytes())
        return;
    has_put_off_recovery = !is_needed && !has_put_off_recovery && storage_is_being_removed();
    if (has_put_off_recovery || !storage_replace_ring())
        return;
    if (permanent_writer) {
        pthread_mutex_lock(&permanent_writer->lock);
        chunk_carry_over(&permanent_writer->chunk);
        pthread_mutex_unlock(&permanent_writer->lock);
    }
    running_recording = ++recording_count;
    accepting_recording = accepting_recording ? running_recording : 0;
}

static void flush(bool needs_ring) {
    recover(needs_ring);
    for_each_chunk(chunk_flush);
    storage_flush_header();
    tap_flush();
}

opscope_error *opscope_record_stop(void) {
    opscope_error *error = NULL;
    pthread_mutex_lock(&lock);
    if (running_recording) {
        accepting_recording = running_recording = 0;
        if (storage_find_loss())
            for_each_chunk(chunk_detach);
        for_each_chunk(finish_under_writer);
        opscope_error *tap_error = tap_close();
        error = storage_close(count_ranges());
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
    if (running_recording)
        flush(false);
    pthread_mutex_unlock(&lock);
}

opscope_error *session_flush_for_save(bool is_of_window, struct save_source *source) {
    pthread_mutex_lock(&lock);
    bool has_file = running_recording && (is_of_window || storage_ring_bytes());
    if (has_file) {
        flush(true);
        *source = is_of_window && tap_is_open() ? tap_describe_source() : storage_describe_source();
    }
    pthread_mutex_unlock(&lock);
    if (!has_file)
        return error_new(EINVAL, "this process is not recording into a ring");
    return source->path ? NULL : error_no_memory();
}

opscope_error *opscope_ring_open_tap(const struct opscope_record_options *given) {
    struct opscope_record_options options;
    RETURN_IF_ERROR(sized_read_options(&options, sizeof options, given));
    if (!options.folder || !*options.folder)
        return error_new(EINVAL, "a tap needs a folder; set it in the options");
    pthread_mutex_lock(&lock);
    opscope_error *error = tap_open(&options);
    if (!error)
        flush(true); /* so that it has the frames, even if the process dies */
    pthread_mutex_unlock(&lock);
    return error;
}

opscope_error *opscope_ring_close_tap(void) {
    pthread_mutex_lock(&lock);
    if (running_recording)
        recover(false);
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
