#include "record/chunk.h"

#include "record/clock.h"
#include "record/ring.h"
#include "record/sigbus.h"
#include "record/tap.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23 /* Linux 5.14 */
#endif

/* Chunks grow from one page, so that a quiet thread costs little disk, up to this size, which
 * bounds what a busy one keeps resident. */
enum {
    FULL_CHUNK_BYTES = 256 << 10
};

static struct chunk_header *prepare_memory(struct chunk *chunk) {
    chunk->is_mapped = chunk->header != NULL;
    if (!chunk->is_mapped)
        return chunk->header = map_blank_pages(chunk->size);
    chunk->watch = sigbus_watch(chunk->header, chunk->size, chunk->file);
    if (!chunk->watch) {
        chunk_free(chunk);
        return NULL;
    }
    /* One call here is cheaper than a fault at each page, and stalls no operator. */
    madvise(chunk->header, chunk->size, MADV_POPULATE_WRITE);
    return chunk->header;
}

bool chunk_open(struct chunk *chunk, uint32_t stream, uint32_t index, size_t record_bytes,
                enum chunk_use use) {
    *chunk = (struct chunk){.size = index < 3 ? (size_t)CAPTURE_ALIGNMENT << 2 * index
                                              : FULL_CHUNK_BYTES,
                            .is_of_devices = use == CHUNK_OF_DEVICES};
    if (!storage_place(chunk, sizeof *chunk->header + record_bytes, use != CHUNK_PERMANENT))
        return false;
    struct chunk_header *header = prepare_memory(chunk);
    if (!header)
        return storage_stop_growing(ENOMEM);
    if (!chunk->is_borrowed)
        madvise(header, chunk->size, MADV_DONTFORK);
    memset(header, 0, sizeof *header); /* in a ring, an older chunk was here */
    capture_fence();
    header->size = (uint32_t)chunk->size;
    header->stream = stream;
    header->index = index;
    header->opened = clock_take_snapshot();
    header->tid = (uint32_t)syscall(SYS_gettid);
    prctl(PR_GET_NAME, header->thread_name);
    /* Release: a reader of the file that sees the magic sees the rest of the header. */
    __atomic_store_n(&header->magic, CHUNK_MAGIC, __ATOMIC_RELEASE);
    return true;
}

static int write_buffered(struct chunk *chunk, uint32_t committed, bool seals) {
    int failure = record_file_write_chunk(storage_file(), chunk->offset, chunk->header,
                                          chunk->flushed, committed, seals);
    chunk->flushed = failure ? chunk->flushed : committed;
    return failure;
}

/* Acquire: pairs with the release in writer_commit(). */
static uint32_t committed_bytes(const struct chunk *chunk) {
    uint32_t committed = __atomic_load_n(&chunk->header->committed, __ATOMIC_ACQUIRE);
    /* Whoever overwrites the file can put any number there. */
    return committed <= chunk->size - sizeof *chunk->header ? committed : 0;
}

void chunk_write_through(struct chunk *chunk) {
    if (storage_is_mapped() && chunk->header && !chunk->is_sealed && storage_holds(chunk) &&
        chunk->flushed != committed_bytes(chunk))
        write_buffered(chunk, committed_bytes(chunk), false);
}

void chunk_carry_over(struct chunk *chunk) {
    if (chunk->header && !chunk->is_sealed && !storage_holds(chunk) && storage_place_again(chunk)) {
        chunk->flushed = 0;
        write_buffered(chunk, committed_bytes(chunk), false);
    }
}

void chunk_detach(struct chunk *chunk) {
    if (chunk->is_mapped && !chunk->is_sealed && storage_file()->loss == CAPTURE_TRUNCATED) {
        replace_pages(chunk->header, chunk->size, -1);
        chunk->is_mapped = false;
        chunk->file = 0;
    }
}

void chunk_flush(struct chunk *chunk) {
    if (!chunk->header || chunk->is_sealed)
        return;
    if (!chunk->is_mapped && storage_holds(chunk))
        write_buffered(chunk, committed_bytes(chunk), false);
    tap_copy(chunk, committed_bytes(chunk), false);
}

void chunk_seal_in_tap(struct chunk *chunk) {
    if (chunk->header && !chunk->is_sealed)
        tap_copy(chunk, committed_bytes(chunk), true);
}

static void seal_in_file(struct chunk *chunk, uint32_t committed) {
    const uint8_t *records = (const uint8_t *)(chunk->header + 1);
    if (chunk->is_mapped) {
        /* Release: a reader of the file that sees the seal sees the records. */
        __atomic_store_n(&chunk->header->seal, chunk_seal(chunk->header, records, committed),
                         __ATOMIC_RELEASE);
        return;
    }
    int failure = write_buffered(chunk, committed, true);
    if (failure && !storage_file()->loss) {
        storage_stop_growing(failure);
        storage_count_dropped(
            count_recorded_events(records + chunk->flushed, records + committed, false), 0);
    }
}

void chunk_finish(struct chunk *chunk, bool is_still_written) {
    if (!chunk->header || chunk->is_sealed)
        return;
    chunk->is_sealed = true;
    uint32_t committed = committed_bytes(chunk);
    bool has_place = storage_holds(chunk);
    if (has_place)
        seal_in_file(chunk, committed);
    if (storage_ring_bytes())
        tap_copy(chunk, committed, true);
    /* The thread may be in the middle of a record, or idle for good. It keeps blank pages, so that
     * it neither changes the file nor keeps it on disk. */
    if (is_still_written)
        replace_pages(chunk->header, chunk->size, -1);
    sigbus_unwatch(chunk->watch);
    chunk->watch = NULL;
    if (storage_ring_bytes() && has_place && !is_still_written)
        ring_release(chunk);
    else
        chunk->is_borrowed = false;
}

void chunk_free(struct chunk *chunk) {
    sigbus_unwatch(chunk->watch);
    if (chunk->header && !chunk->is_borrowed)
        munmap(chunk->header, chunk->size);
    *chunk = (struct chunk){0};
}
