#include "record/storage.h"

#include "base/file.h"
#include "capture/payload.h"
#include "record/clock.h"
#include "record/ring.h"
#include "record/tap.h"

#include <opscope/device.h>
#include <opscope/ring.h>

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/statfs.h>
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

static struct {
    int fd;
    char *path;
    size_t page_bytes;
    _Atomic uint64_t max_bytes;
    _Atomic uint64_t set_aside; /* the part of that which only the devices' stream may use */
    _Atomic uint64_t ring_bytes;
    bool is_mapped;
    uint64_t start_ticks;
    _Atomic uint64_t range_count;
    /* One page at an address that never changes, since a late writer may still count a drop. */
    struct capture_header *_Atomic header;
    _Atomic uint64_t next_offset;
    atomic_int growth_error; /* once set, the file stays as large as it is */
} storage = {.fd = -1};

/* A mapping raises SIGBUS if its server goes away, or if a copy-on-write disk fills up. */
static bool is_safe_to_map(int fd) {
    static const uint32_t unsafe[] = {
        0x00006969, /* NFS */
        0xff534d42, /* CIFS */
        0xfe534d42, /* SMB2 */
        0x65735546, /* FUSE */
        0x0bd00bd0, /* Lustre */
        0x47504653, /* GPFS */
        0x00c36400, /* Ceph */
        0x19830326, /* BeeGFS */
        0x18031977, /* WekaFS */
        0x01021997, /* 9P */
        0x5346414f, /* AFS */
        0x2fc12fc1, /* ZFS */
    };
    struct statfs system;
    if (fstatfs(fd, &system) != 0)
        return false;
    for (size_t at = 0; at < COUNT_OF(unsafe); at++)
        if ((uint32_t)system.f_type == unsafe[at])
            return false;
    return true;
}

static void *map_private(size_t size) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

/* Swaps the pages at `address` in one step: for the file's first page, or for blank ones if `fd` is
 * -1. A thread that is writing there lands in the old pages or the new, and never faults. This is
 * the raw call because sanitizers take mmap() for a plain write to all of the range. */
static bool replace_pages(void *address, size_t size, int fd) {
    long flags = MAP_FIXED | (fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED);
    return syscall(SYS_mmap, address, size, (long)(PROT_READ | PROT_WRITE), flags, (long)fd, 0L) !=
           -1;
}

/* The lock tells readers that the process lives. Unlike its id, it also does so in a container. */
opscope_error *storage_create_file(const char *folder, char **path, int *fd) {
    for (unsigned attempt = 0;; attempt++) {
        char name[64];
        snprintf(name, sizeof name, attempt ? "%d-%u" CAPTURE_SUFFIX : "%d" CAPTURE_SUFFIX,
                 getpid(), attempt);
        free(*path);
        if (!(*path = path_join(folder, name)))
            return error_no_memory();
        *fd = open(*path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, CAPTURE_FILE_MODE);
        if (*fd >= 0) {
            fcntl(*fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK, .l_len = 1});
            return NULL;
        }
        if (errno != EEXIST)
            return error_system(errno, "cannot write in the folder %s", folder);
    }
}

/* Growing past RLIMIT_FSIZE would raise a signal that kills the job. */
uint64_t storage_size_limit(uint64_t wanted) {
    struct rlimit limit;
    uint64_t allowed = getrlimit(RLIMIT_FSIZE, &limit) == 0 ? limit.rlim_cur : UINT64_MAX;
    return wanted && wanted < allowed ? wanted : allowed;
}

static struct capture_header new_header(struct clock_snapshot calibration, bool is_ring) {
    struct capture_header header = {
        .version = CAPTURE_VERSION,
        .first_chunk = (uint32_t)storage.page_bytes,
        .pid = (uint32_t)getpid(),
        .clock = clock_kind,
        .calibration = calibration,
        .start = clock_take_snapshot(),
        .unix_offset_ns = clock_unix_offset_ns(),
        .raw_start = clock_take_raw_snapshot(),
        .flags = is_ring ? CAPTURE_IS_RING | CAPTURE_IS_EXCERPT : 0,
    };
    memcpy(header.magic, CAPTURE_MAGIC, sizeof header.magic);
    snprintf(header.process_name, sizeof header.process_name, "%s", program_invocation_short_name);
    gethostname(header.host_name, sizeof header.host_name - 1);
    capture_sign_start(&header);
    return header;
}

/* Returns 0 or an errno value. */
static int allocate(uint64_t offset, uint64_t size) {
    int failure;
    do
        failure = fallocate(storage.fd, 0, (off_t)offset, (off_t)size) ? errno : 0;
    while (failure == EINTR);
    return failure;
}

static bool cannot_allocate(int failure) {
    return failure == EOPNOTSUPP || failure == ENOSYS;
}

static int make_ring(uint64_t bytes, bool *may_map) {
    if (bytes > storage_size_limit(INT64_MAX))
        return EFBIG;
    int failure = allocate(0, bytes);
    *may_map &= !failure;
    if (cannot_allocate(failure))
        failure = ftruncate(storage.fd, (off_t)bytes) ? errno : 0;
    return failure;
}

opscope_error *storage_open(const struct opscope_record_options *options) {
    if (options->ring_bytes && options->ring_bytes < OPSCOPE_LEAST_RING_BYTES)
        return error_new(EINVAL, "a ring needs at least %d bytes", OPSCOPE_LEAST_RING_BYTES);
    struct clock_snapshot calibration = clock_prepare();
    storage.page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    if (storage.header == NULL)
        storage.header = map_private(storage.page_bytes);
    if (storage.header == NULL)
        return error_no_memory();
    RETURN_IF_ERROR(folder_create(options->folder));
    RETURN_IF_ERROR(storage_create_file(options->folder, &storage.path, &storage.fd));

    struct capture_header header = new_header(calibration, options->ring_bytes != 0);
    bool may_map = !options->buffered && is_safe_to_map(storage.fd);
    int failure = storage_size_limit(0) < storage.page_bytes
                      ? EFBIG
                      : file_write_at(storage.fd, &header, sizeof header, 0);
    if (!failure && options->ring_bytes)
        failure = make_ring(options->ring_bytes, &may_map);
    storage.is_mapped =
        !failure && may_map && replace_pages(storage.header, storage.page_bytes, storage.fd);
    if (!failure && options->ring_bytes)
        failure = ring_open(storage.fd, storage.header, storage.is_mapped, storage.page_bytes,
                            options->ring_bytes);
    if (failure) {
        unlink(storage.path);
        storage_abandon();
        return error_system(failure, "cannot write %s", storage.path);
    }
    if (!storage.is_mapped) {
        replace_pages(storage.header, storage.page_bytes, -1);
        memcpy(storage.header, &header, offsetof(struct capture_header, dropped_events));
    }
    storage.max_bytes = storage_size_limit(options->max_bytes);
    storage.set_aside = storage.range_count = 0;
    storage.ring_bytes = options->ring_bytes;
    storage.start_ticks = header.start.ticks;
    storage.next_offset = storage.page_bytes;
    storage.growth_error = 0;
    return NULL;
}

static struct capture_header copy_header(void) {
    struct capture_header header = {0};
    int cause;
    memcpy(&header, storage.header, offsetof(struct capture_header, dropped_events));
    header.dropped_events = opscope_record_dropped(&cause);
    header.drop_cause = (uint32_t)cause;
    header.horizon = __atomic_load_n(&storage.header->horizon, __ATOMIC_RELAXED);
    header.foreign_horizon = __atomic_load_n(&storage.header->foreign_horizon, __ATOMIC_RELAXED);
    return header;
}

void storage_flush_header(void) {
    if (!storage.is_mapped) {
        struct capture_header header = copy_header();
        file_write_at(storage.fd, &header, sizeof header, 0);
    }
}

void storage_abandon(void) {
    if (storage.fd < 0)
        return;
    replace_pages(storage.header, storage.page_bytes, -1);
    close(storage.fd);
    storage.fd = -1;
    storage.ring_bytes = 0;
    ring_abandon();
    tap_abandon();
}

opscope_error *storage_close(void) {
    struct capture_header header = copy_header();
    replace_pages(storage.header, storage.page_bytes, -1);
    storage_count_dropped(header.dropped_events, (int)header.drop_cause);

    opscope_error *error = storage_complete_file(storage.fd, storage.path, &header);
    storage.fd = -1;
    storage.ring_bytes = 0;
    ring_close();
    return error;
}

opscope_error *storage_complete_file(int fd, const char *path, struct capture_header *header) {
    off_t size = lseek(fd, 0, SEEK_END);
    header->final_size = size < 0 ? 0 : (uint64_t)size;
    header->stop = clock_take_snapshot();
    header->raw_stop = clock_take_raw_snapshot();
    capture_sign_stop(header);
    int failure = file_write_at(fd, header, sizeof *header, 0);
    if (close(fd) != 0 && !failure)
        failure = errno;
    return failure ? error_system(failure, "cannot complete %s", path) : NULL;
}

uint64_t storage_ring_bytes(void) {
    /* Relaxed: a thread that records has taken the session's lock since the start. */
    return atomic_load_explicit(&storage.ring_bytes, memory_order_relaxed);
}

opscope_error *storage_open_tap(const struct opscope_record_options *options) {
    return storage.ring_bytes ? tap_open(options, storage.header)
                              : error_new(EINVAL, "this process is not recording into a ring");
}

uint64_t storage_start_ticks(void) {
    return storage.start_ticks;
}

/* The counters order nothing else, so all of their accesses are relaxed. */
void storage_count_dropped(uint64_t events, int cause) {
    struct capture_header *header = storage.header;
    if (!cause)
        cause = storage.growth_error ? storage.growth_error : storage.ring_bytes ? ENOBUFS : EFBIG;
    __atomic_fetch_add(&header->dropped_events, events, __ATOMIC_RELAXED);
    if (events && !__atomic_load_n(&header->drop_cause, __ATOMIC_RELAXED))
        __atomic_store_n(&header->drop_cause, (uint32_t)cause, __ATOMIC_RELAXED);
}

void storage_count_ranges(uint64_t count) {
    atomic_fetch_add_explicit(&storage.range_count, count, memory_order_relaxed);
}

uint64_t opscope_record_range_count(void) {
    return atomic_load_explicit(&storage.range_count, memory_order_relaxed);
}

uint64_t opscope_record_dropped(int *cause) {
    struct capture_header *header = storage.header;
    if (cause)
        *cause = header ? (int)__atomic_load_n(&header->drop_cause, __ATOMIC_RELAXED) : 0;
    return header ? __atomic_load_n(&header->dropped_events, __ATOMIC_RELAXED) : 0;
}

static bool stop_growing(int cause) {
    int none = 0;
    atomic_compare_exchange_strong(&storage.growth_error, &none, cause);
    return false;
}

/* The whole pages after `offset` that a stream may use. */
static uint64_t room_after(uint64_t offset, bool is_of_devices) {
    uint64_t taken = offset + (is_of_devices ? 0 : storage.set_aside);
    return taken < storage.max_bytes ? (storage.max_bytes - taken) & ~(storage.page_bytes - 1) : 0;
}

bool opscope_record_set_aside(uint64_t bytes) {
    storage.set_aside = bytes < INT64_MAX ? bytes : INT64_MAX;
    return storage.ring_bytes || (!storage.growth_error && room_after(storage.next_offset, false));
}

/* Disk space is reserved first, so that a full disk is an error here and not a signal later. */
static bool reserve_space(struct chunk *chunk, size_t least, bool is_of_devices) {
    chunk->is_mapped = storage.is_mapped;
    if (storage.ring_bytes)
        return ring_place(chunk, least);
    chunk->offset = storage.next_offset;
    do {
        uint64_t room = room_after(chunk->offset, is_of_devices);
        if (room < least)
            return false;
        chunk->size = chunk->size < room ? chunk->size : room;
    } while (!atomic_compare_exchange_weak(&storage.next_offset, &chunk->offset,
                                           chunk->offset + chunk->size));
    int failure = allocate(chunk->offset, chunk->size);
    chunk->is_mapped &= !failure;
    return !failure || cannot_allocate(failure) || stop_growing(failure);
}

static void *map_chunk(struct chunk *chunk) {
    if (chunk->is_mapped) {
        void *memory = chunk->is_borrowed ? chunk->header
                                          : mmap(NULL, chunk->size, PROT_READ | PROT_WRITE,
                                                 MAP_SHARED, storage.fd, (off_t)chunk->offset);
        if (memory != MAP_FAILED) {
            /* One call here is cheaper than a fault at each page, and stalls no operator. */
            madvise(memory, chunk->size, MADV_POPULATE_WRITE);
            return memory;
        }
    }
    chunk->is_mapped = false;
    return map_private(chunk->size);
}

bool chunk_open(struct chunk *chunk, uint32_t stream, uint32_t index, size_t record_bytes,
                bool is_of_devices) {
    size_t page_mask = storage.page_bytes - 1;
    size_t least = (sizeof(struct chunk_header) + record_bytes + page_mask) & ~page_mask;
    size_t usual = index < 3 ? (size_t)CAPTURE_ALIGNMENT << 2 * index : FULL_CHUNK_BYTES;
    *chunk = (struct chunk){.size = least > usual ? least : usual};
    if (storage.growth_error || !reserve_space(chunk, least, is_of_devices))
        return false;
    struct chunk_header *header = chunk->header = map_chunk(chunk);
    if (!header)
        return stop_growing(ENOMEM);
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

uint64_t storage_count_events(const uint8_t *at, const uint8_t *end) {
    uint64_t events = 0;
    struct payload records = {at, end, false}, payload;
    for (uint8_t kind; payload_left(&records) && (kind = payload_take_record(&records, &payload));)
        events += kind == RECORD_BEGIN || kind == RECORD_CALL || kind == RECORD_MEMORY ||
                  kind == RECORD_MARK || kind == RECORD_API_CALL || kind == RECORD_TASK ||
                  kind == RECORD_ACTIVITY;
    return events;
}

/* The records go first, so that the header never promises more than the file has. */
static int write_buffered(struct chunk *chunk, uint32_t committed, uint64_t seal) {
    struct chunk_header header = {.committed = committed, .seal = seal};
    memcpy(&header, chunk->header, offsetof(struct chunk_header, committed));
    const uint8_t *records = (const uint8_t *)(chunk->header + 1);
    int failure = file_write_at(storage.fd, records + chunk->flushed, committed - chunk->flushed,
                                chunk->offset + sizeof header + chunk->flushed);
    if (!failure && !(failure = file_write_at(storage.fd, &header, sizeof header, chunk->offset)))
        chunk->flushed = committed;
    return failure;
}

/* Acquire: pairs with the release in writer_commit(). */
static uint32_t committed_bytes(const struct chunk *chunk) {
    return __atomic_load_n(&chunk->header->committed, __ATOMIC_ACQUIRE);
}

void chunk_flush(struct chunk *chunk) {
    if (!chunk->header || chunk->is_sealed)
        return;
    if (!chunk->is_mapped)
        write_buffered(chunk, committed_bytes(chunk), 0);
    tap_copy(chunk, committed_bytes(chunk), false);
}

void chunk_seal_in_tap(struct chunk *chunk) {
    if (chunk->header && !chunk->is_sealed)
        tap_copy(chunk, committed_bytes(chunk), true);
}

void chunk_finish(struct chunk *chunk, bool is_still_written) {
    if (!chunk->header || chunk->is_sealed)
        return;
    chunk->is_sealed = true;
    const uint8_t *records = (const uint8_t *)(chunk->header + 1);
    uint32_t committed = committed_bytes(chunk);
    uint64_t seal = chunk_seal(chunk->header, records, committed);
    if (chunk->is_mapped) {
        /* Release: a reader of the file that sees the seal sees the records. */
        __atomic_store_n(&chunk->header->seal, seal, __ATOMIC_RELEASE);
    } else {
        int failure = write_buffered(chunk, committed, seal);
        if (failure) {
            stop_growing(failure);
            storage_count_dropped(
                storage_count_events(records + chunk->flushed, records + committed), 0);
        }
    }
    if (storage.ring_bytes)
        tap_copy(chunk, committed, true);
    /* The thread may be in the middle of a record, or idle for good. It keeps blank pages, so that
     * it neither changes the file nor keeps it on disk. */
    if (is_still_written) {
        replace_pages(chunk->header, chunk->size, -1);
        chunk->is_borrowed = false;
    } else if (storage.ring_bytes) {
        ring_release(chunk);
    }
}

void chunk_free(struct chunk *chunk) {
    if (chunk->header && !chunk->is_borrowed)
        munmap(chunk->header, chunk->size);
    *chunk = (struct chunk){0};
}
