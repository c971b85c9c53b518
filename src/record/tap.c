#include "record/tap.h"

#include "base/file.h"
#include "record/clock.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct tap {
    pthread_mutex_t lock;
    atomic_bool is_open;
    uint32_t number; /* tells a chunk's place in this tap from its place in an earlier one */
    int fd;
    char *path;
    uint64_t next_offset, max_bytes;
    struct capture_header header;
} tap = {.lock = PTHREAD_MUTEX_INITIALIZER};

static int write_header(void) {
    return file_write_at(tap.fd, &tap.header, sizeof tap.header, 0);
}

static void describe_start(const struct capture_header *ring) {
    tap.header = (struct capture_header){0};
    memcpy(&tap.header, ring, offsetof(struct capture_header, start_checksum));
    tap.header.flags = CAPTURE_IS_EXCERPT | CAPTURE_IS_WINDOW;
    tap.header.unix_offset_ns = clock_unix_offset_ns();
    tap.header.raw_start = clock_take_raw_snapshot();
    tap.header.horizon = clock_ticks();
    capture_sign_start(&tap.header);
}

opscope_error *tap_open(const struct opscope_record_options *options,
                        const struct capture_header *ring) {
    if (tap.is_open)
        return error_new(EBUSY, "the ring already has a tap; close that one first");
    RETURN_IF_ERROR(folder_create(options->folder));
    RETURN_IF_ERROR(storage_create_file(options->folder, &tap.path, &tap.fd));
    describe_start(ring);
    int failure = write_header();
    if (failure) {
        close(tap.fd);
        unlink(tap.path);
        return error_system(failure, "cannot write %s", tap.path);
    }
    pthread_mutex_lock(&tap.lock);
    tap.number++;
    tap.next_offset = ring->first_chunk;
    tap.max_bytes = storage_size_limit(options->max_bytes);
    tap.is_open = true;
    pthread_mutex_unlock(&tap.lock);
    return NULL;
}

opscope_error *tap_close(void) {
    pthread_mutex_lock(&tap.lock);
    bool was_open = atomic_exchange(&tap.is_open, false);
    pthread_mutex_unlock(&tap.lock);
    return was_open ? storage_complete_file(tap.fd, tap.path, &tap.header) : NULL;
}

void tap_abandon(void) {
    if (tap.is_open)
        close(tap.fd);
    free(tap.path);
    tap = (struct tap){.lock = PTHREAD_MUTEX_INITIALIZER};
}

bool tap_is_open(void) {
    return tap.is_open;
}

static int write_copy(struct chunk *chunk, uint32_t committed, bool seals) {
    struct chunk_header header = {.committed = committed};
    memcpy(&header, chunk->header, offsetof(struct chunk_header, committed));
    if (chunk->tap != tap.number) {
        chunk->tap = tap.number;
        chunk->tap_offset = tap.next_offset;
        tap.next_offset += header.size;
    }
    if (chunk->tap_offset + sizeof header + committed > tap.max_bytes)
        return EFBIG;
    header.seal = seals ? chunk_seal(&header, chunk->header + 1, committed) : 0;
    int failure =
        file_write_at(tap.fd, chunk->header + 1, committed, chunk->tap_offset + sizeof header);
    return failure ? failure : file_write_at(tap.fd, &header, sizeof header, chunk->tap_offset);
}

void tap_copy(struct chunk *chunk, uint32_t committed, bool seals) {
    if (!tap.is_open)
        return;
    pthread_mutex_lock(&tap.lock);
    int failure = tap.is_open ? write_copy(chunk, committed, seals) : 0;
    if (failure && seals) {
        const uint8_t *records = (const uint8_t *)(chunk->header + 1);
        uint64_t events = storage_count_events(records, records + committed);
        tap.header.dropped_events += events ? events : 1;
        tap.header.drop_cause = (uint32_t)failure;
        write_header();
    }
    pthread_mutex_unlock(&tap.lock);
}
