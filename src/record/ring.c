#include "record/ring.h"

#include "record/clock.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* What is mapped counts as the job's memory, so a larger ring is mapped chunk by chunk. */
enum {
    MOST_MAPPED_BYTES = 256 << 20
};

/* Describes the chunk that starts at a page. It is all zeros at every other page. */
struct place {
    uint32_t pages, ranges;
    bool is_open, is_lent;
    uint64_t released_at; /* the ring's `travel` then */
    uint64_t last_ticks, foreign_end_ticks;
};

static struct ring {
    pthread_mutex_t lock;
    struct record_file *file;
    struct capture_header *mapped_header;
    uint64_t horizon, foreign_horizon; /* atomic */
    uint64_t overwritten_ranges;
    uint64_t first_offset;
    size_t page_bytes, pages;
    uint8_t *memory; /* all of the pages, or NULL if each chunk needs its own */
    struct place *places;
    size_t cursor;   /* never inside a chunk */
    uint64_t travel; /* the pages that the cursor has passed */
    size_t open_chunks;
} ring = {.lock = PTHREAD_MUTEX_INITIALIZER};

int ring_open(struct record_file *file, const struct capture_header *header,
              struct capture_header *mapped, uint64_t file_bytes) {
    ring.file = file;
    ring.mapped_header = mapped;
    ring.horizon = header->horizon;
    ring.foreign_horizon = header->foreign_horizon;
    ring.first_offset = header->first_chunk;
    ring.page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    ring.pages = (file_bytes - ring.first_offset) / ring.page_bytes;
    ring.cursor = ring.travel = ring.open_chunks = ring.overwritten_ranges = 0;
    ring.places = array_new(ring.pages, sizeof *ring.places);
    if (!ring.places)
        return ENOMEM;
    /* Mapping each chunk anew would cost as much as following its records does. */
    size_t bytes = ring.pages * ring.page_bytes;
    void *memory = mapped && bytes <= MOST_MAPPED_BYTES
                       ? mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file->fd,
                              (off_t)ring.first_offset)
                       : MAP_FAILED;
    ring.memory = memory == MAP_FAILED ? NULL : memory;
    if (ring.memory)
        madvise(ring.memory, bytes, MADV_DONTFORK);
    return 0;
}

static void unmap_all_but_lent_chunks(void) {
    for (size_t first = 0, end = 0; first < ring.pages; first = end) {
        while (end < ring.pages && !ring.places[end].is_lent)
            end++;
        if (end > first)
            munmap(ring.memory + first * ring.page_bytes, (end - first) * ring.page_bytes);
        if (end < ring.pages)
            end += ring.places[end].pages;
    }
}

void ring_close(void) {
    if (ring.memory)
        unmap_all_but_lent_chunks();
    ring.memory = NULL;
    free(ring.places);
    ring.places = NULL;
}

void ring_abandon(void) {
    free(ring.places);
    ring = (struct ring){.lock = PTHREAD_MUTEX_INITIALIZER};
}

/* The next run of pages without a chunk that is open, or was released less than `least_age` ago. */
static bool find_run(size_t pages, uint64_t least_age, size_t *first) {
    size_t at = *first = ring.cursor;
    for (size_t passed = 0; at - *first < pages;) {
        if (passed > ring.pages + pages)
            return false;
        if (at == ring.pages)
            at = *first = 0;
        const struct place *place = &ring.places[at];
        size_t step = place->pages ? place->pages : 1;
        at += step;
        passed += step;
        if (place->pages && (place->is_open || ring.travel - place->released_at < least_age))
            *first = at;
    }
    return true;
}

/* Relaxed: readers use system calls, and capture_fence() orders these before the overwriting. */
static void advance(uint64_t *horizon, uint64_t ticks) {
    if (ticks > __atomic_load_n(horizon, __ATOMIC_RELAXED))
        __atomic_store_n(horizon, ticks, __ATOMIC_RELAXED);
}

void ring_read_horizons(struct capture_header *header) {
    header->horizon = __atomic_load_n(&ring.horizon, __ATOMIC_RELAXED);
    header->foreign_horizon = __atomic_load_n(&ring.foreign_horizon, __ATOMIC_RELAXED);
}

uint64_t ring_overwritten_ranges(void) {
    return ring.overwritten_ranges;
}

static bool erase_header(size_t page) {
    static const struct chunk_header blank;
    return !record_file_write(ring.file, &blank, sizeof blank,
                              ring.first_offset + page * ring.page_bytes);
}

/* A reader that finds a chunk gone must find the horizon past it. One that finds a chunk's header
 * unchanged after reading its records must have got the old records. Hence this order. */
static bool clear_run(size_t first, size_t pages, bool is_mapped) {
    for (size_t at = first; at < first + pages; at++) {
        advance(&ring.horizon, ring.places[at].last_ticks);
        advance(&ring.foreign_horizon, ring.places[at].foreign_end_ticks);
    }
    storage_flush_header();
    if (record_file_lock(ring.file))
        return false;
    if (ring.mapped_header) {
        __atomic_store_n(&ring.mapped_header->horizon, ring.horizon, __ATOMIC_RELAXED);
        __atomic_store_n(&ring.mapped_header->foreign_horizon, ring.foreign_horizon,
                         __ATOMIC_RELAXED);
    }
    capture_fence();
    size_t at = first;
    for (; at < first + pages; at++) {
        /* chunk_open() erases the first header of a mapped chunk without a system call. */
        if ((at == first ? !is_mapped : ring.places[at].pages != 0) && !erase_header(at))
            break;
        ring.overwritten_ranges += ring.places[at].ranges;
        ring.places[at] = (struct place){0};
    }
    capture_fence();
    record_file_unlock(ring.file, 0);
    return at == first + pages;
}

bool ring_place(struct chunk *chunk, size_t least) {
    pthread_mutex_lock(&ring.lock);
    /* Open chunks leave most of the ring to the past, however many threads there are. */
    size_t pages = chunk->size / ring.page_bytes, least_pages = least / ring.page_bytes;
    size_t share = ring.pages / (4 * (ring.open_chunks + 2));
    pages = pages < share ? pages : share;
    pages = pages > least_pages ? pages : least_pages;
    /* A quiet thread's chunk may be released just ahead of the cursor, with recent events in it. */
    size_t first;
    bool is_placed = (find_run(pages, ring.pages * 2 / 3, &first) || find_run(pages, 0, &first) ||
                      find_run(pages = least_pages, 0, &first)) &&
                     clear_run(first, pages, chunk->is_mapped);
    if (is_placed) {
        ring.open_chunks++;
        ring.travel += (first + ring.pages - ring.cursor) % ring.pages + pages;
        ring.cursor = (first + pages) % ring.pages;
        chunk->offset = ring.first_offset + first * ring.page_bytes;
        chunk->size = pages * ring.page_bytes;
        chunk->is_borrowed = ring.memory && chunk->is_mapped;
        ring.places[first] = (struct place){
            .pages = (uint32_t)pages, .is_open = true, .is_lent = chunk->is_borrowed};
        if (chunk->is_borrowed)
            chunk->header = (struct chunk_header *)(ring.memory + first * ring.page_bytes);
    }
    pthread_mutex_unlock(&ring.lock);
    return is_placed;
}

void ring_release(const struct chunk *chunk) {
    pthread_mutex_lock(&ring.lock);
    struct place *place = &ring.places[(chunk->offset - ring.first_offset) / ring.page_bytes];
    *place = (struct place){
        .pages = place->pages,
        .ranges = chunk->ranges,
        .released_at = ring.travel,
        .last_ticks = clock_ticks(),
        .foreign_end_ticks = __atomic_load_n(&chunk->foreign_end_ticks, __ATOMIC_RELAXED),
    };
    ring.open_chunks--;
    pthread_mutex_unlock(&ring.lock);
}
