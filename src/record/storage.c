#include "record/storage.h"

#include "base/file.h"
#include "record/clock.h"
#include "record/quota.h"
#include "record/ring.h"
#include "record/sigbus.h"
#include "record/tap.h"

#include <opscope/device.h>
#include <opscope/ring.h>

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

enum {
    RINGS_IN_DEFAULT_LIMIT = 10, /* the ring and its saves */
    LEAST_RING_PAGES = 16,
    REMOVAL_NS = 250000000,
};

static struct {
    struct record_file file;
    _Atomic uint64_t file_number; /* rises with each file of the process */
    bool is_open;
    mode_t folder_mode;
    size_t page_bytes;
    struct quota quota;
    _Atomic uint64_t ring_bytes;
    bool may_map;
    atomic_bool is_mapped;
    struct capture_header start;
    uint64_t file_ticks; /* when a ring's file was replaced */
    _Atomic uint64_t range_count;
    /* One page at an address that never changes, since a late writer may still count a drop. It is
     * only written, as it may vanish. */
    struct capture_header *_Atomic header;
    struct sigbus_watch *header_watch;
    _Atomic uint64_t dropped_events;
    atomic_int drop_cause;
    bool has_counted_survivors;
    uint64_t accounted_ranges; /* after a loss: those that are in a file, or counted as dropped */
    _Atomic uint64_t next_offset;
    atomic_int growth_error; /* once set, the file stays as large as it is */
} storage = {.file = RECORD_FILE_INITIALIZER};

/* A mapping loses its pages if its server goes away, or if a copy-on-write disk fills up. */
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

/* With the file's lock. Returns 0 or an errno value. */
static int allocate(uint64_t offset, uint64_t size) {
    int failure;
    do
        failure = fallocate(storage.file.fd, 0, (off_t)offset, (off_t)size) ? errno : 0;
    while (failure == EINTR);
    return failure;
}

static bool cannot_allocate(int failure) {
    return failure == EOPNOTSUPP || failure == ENOSYS;
}

static int make_ring(uint64_t bytes, bool *may_map) {
    if (bytes > file_size_limit() || bytes > INT64_MAX)
        return EFBIG;
    int failure = allocate(0, bytes);
    *may_map &= !failure;
    if (cannot_allocate(failure))
        failure = ftruncate(storage.file.fd, (off_t)bytes) ? errno : 0;
    return failure;
}

static void unmap_header(void) {
    replace_pages(storage.header, storage.page_bytes, -1);
    sigbus_unwatch(storage.header_watch);
    storage.header_watch = NULL;
    storage.is_mapped = false;
}

static struct capture_header present_header(void) {
    struct capture_header header = storage.start;
    header.dropped_events = storage.dropped_events;
    header.drop_cause = (uint32_t)storage.drop_cause;
    if (storage.ring_bytes)
        ring_read_horizons(&header);
    return header;
}

/* Until this clears the file's loss, no chunk uses the file. */
static opscope_error *create_file(const char *folder, const struct capture_header *header,
                                  uint64_t ring_bytes) {
    struct record_file *file = &storage.file;
    RETURN_IF_ERROR(record_file_create(file, folder, header));
    storage.file_number++;
    bool may_map = storage.may_map && is_safe_to_map(file->fd);
    int failure = ring_bytes ? make_ring(ring_bytes, &may_map) : 0;
    if (!failure && may_map) {
        sigbus_install();
        storage.header_watch =
            sigbus_watch(storage.header, storage.page_bytes, storage.file_number);
        storage.is_mapped =
            storage.header_watch && replace_pages(storage.header, storage.page_bytes, file->fd);
    }
    if (!failure && ring_bytes)
        failure = ring_open(file, header, storage.is_mapped ? storage.header : NULL, ring_bytes);
    if (failure || !storage.is_mapped)
        unmap_header();
    if (failure) {
        record_file_discard(file);
        return error_system(failure, "cannot write %s", file->path);
    }
    storage.has_counted_survivors = false;
    storage.growth_error = 0;
    record_file_begin(file, ring_bytes);
    return NULL;
}

static opscope_error *take_quota(const struct opscope_record_options *options,
                                 uint64_t *ring_bytes) {
    struct quota *quota = &storage.quota;
    *ring_bytes = options->ring_bytes;
    if (*ring_bytes != OPSCOPE_DEFAULT_RING_BYTES || options->max_bytes)
        return quota_open(quota, options->folder, *ring_bytes ? *ring_bytes : options->max_bytes,
                          storage.page_bytes);
    uint64_t least = LEAST_RING_PAGES * storage.page_bytes;
    /* It takes as much again, so that one save has room whatever other captures take. */
    RETURN_IF_ERROR(quota_open(quota, options->folder, 0, 2 * least));
    uint64_t bytes = quota_limit(quota) / RINGS_IN_DEFAULT_LIMIT;
    bytes = quota_take(quota, 0, 2 * (bytes < *ring_bytes ? bytes : *ring_bytes), false) / 2;
    *ring_bytes = bytes > least ? bytes & ~(storage.page_bytes - 1) : least;
    return NULL;
}

opscope_error *storage_open(const struct opscope_record_options *options) {
    if (options->ring_bytes && options->ring_bytes < OPSCOPE_LEAST_RING_BYTES)
        return error_new(EINVAL, "a ring needs at least %d bytes", OPSCOPE_LEAST_RING_BYTES);
    struct clock_snapshot calibration = clock_prepare();
    storage.page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    if (storage.header == NULL)
        storage.header = map_blank_pages(storage.page_bytes);
    if (storage.header == NULL)
        return error_no_memory();
    struct stat folder = {.st_mode = 0777};
    bool had_folder = stat(options->folder, &folder) == 0;
    storage.folder_mode = folder.st_mode & 07777;
    RETURN_IF_ERROR(folder_create(options->folder));
    uint64_t ring_bytes;
    opscope_error *error = take_quota(options, &ring_bytes);
    if (!error) {
        storage.may_map = !options->buffered;
        storage.start = new_header(calibration, ring_bytes != 0);
        error = create_file(options->folder, &storage.start, ring_bytes);
    }
    if (error) {
        quota_close(&storage.quota, NULL, 0);
        sigbus_uninstall();
        if (!had_folder)
            rmdir(options->folder);
        return error;
    }
    storage.is_open = true;
    storage.dropped_events = storage.range_count = storage.accounted_ranges = 0;
    storage.drop_cause = 0;
    storage.file_ticks = 0;
    storage.ring_bytes = ring_bytes;
    storage.next_offset = storage.page_bytes;
    return NULL;
}

void storage_flush_header(void) {
    if (!storage.is_mapped && !record_file_lock(&storage.file)) {
        struct capture_header header = present_header();
        record_file_write(&storage.file, &header, sizeof header, 0);
        record_file_unlock(&storage.file, 0);
    }
}

void storage_abandon(void) {
    if (storage.is_open)
        unmap_header();
    record_file_abandon(&storage.file);
    storage.is_open = false;
    storage.ring_bytes = 0;
    storage.quota.charge = NULL;
    ring_abandon();
    tap_abandon();
    quota_abandon();
    sigbus_abandon();
}

/* Without a system call. */
static int known_loss(void) {
    if (sigbus_latest_fault() == storage.file_number)
        record_file_lose(&storage.file, CAPTURE_TRUNCATED);
    return storage.file.loss;
}

int storage_find_loss(void) {
    if (storage.is_mapped)
        sigbus_install();
    /* A capture that was moved goes on in its new place, but a ring is saved from its old one. */
    if (!known_loss() && !record_file_check(&storage.file) && storage.ring_bytes &&
        !record_file_is_at_path(&storage.file))
        record_file_lose(&storage.file, CAPTURE_REMOVED);
    if (storage.file.loss && storage.is_mapped)
        unmap_header();
    return storage.file.loss;
}

void storage_report_loss(uint64_t ranges) {
    storage.drop_cause = storage.file.loss;
    if (!storage.has_counted_survivors) {
        storage.accounted_ranges += storage.ring_bytes ? ring_overwritten_ranges()
                                                       : record_file_count_ranges(&storage.file);
        /* What is not a range is not counted, and a loss must show. */
        storage.dropped_events += ranges <= storage.accounted_ranges;
        storage.has_counted_survivors = true;
    }
    if (ranges > storage.accounted_ranges) {
        storage.dropped_events += ranges - storage.accounted_ranges;
        storage.accounted_ranges = ranges;
    }
    struct capture_header header = present_header();
    if (!storage.ring_bytes)
        record_file_report(&storage.file, &header, false);
}

bool storage_is_being_removed(void) {
    char *path = strdup(storage.file.path), *slash;
    struct stat status = {0};
    while (path && (slash = strrchr(path, '/')) && slash > path) {
        *slash = 0;
        if (stat(path, &status) == 0)
            break;
    }
    free(path);
    int64_t changed = status.st_mtim.tv_sec * 1000000000 + status.st_mtim.tv_nsec;
    return storage.file.loss == CAPTURE_REMOVED && clock_ns(CLOCK_REALTIME) - changed < REMOVAL_NS;
}

bool storage_replace_ring(void) {
    char *folder = path_folder(storage.file.path);
    if (!folder)
        return false;
    ring_close();
    record_file_discard(&storage.file);
    bool had_folder = path_is_folder(folder);
    opscope_error *error = folder_create(folder);
    if (!error && !had_folder)
        chmod(folder, storage.folder_mode);
    struct capture_header header = present_header();
    header.horizon = header.foreign_horizon = storage.file_ticks = clock_ticks();
    error = error ? error : create_file(folder, &header, storage.ring_bytes);
    bool is_replaced = !error;
    opscope_error_free(error);
    free(folder);
    return is_replaced;
}

struct save_source storage_describe_source(void) {
    return (struct save_source){strdup(storage.file.path), storage.ring_bytes, storage.file_ticks,
                                storage.quota.charge != NULL};
}

opscope_error *storage_close(uint64_t ranges) {
    if (storage_find_loss())
        storage_report_loss(ranges);
    unmap_header();
    struct capture_header header = present_header();
    int failure = record_file_report(&storage.file, &header, true);
    int closing = record_file_close(&storage.file);
    failure = failure ? failure : closing;
    quota_close(&storage.quota, storage.file.path,
                storage.ring_bytes ? storage.ring_bytes
                                   : storage.next_offset + storage.quota.set_aside);
    storage.is_open = false;
    storage.ring_bytes = 0;
    ring_close();
    sigbus_uninstall();
    /* A loss is told as the cause of the drops. */
    return failure && !storage.file.loss
               ? error_system(failure, "cannot complete %s", storage.file.path)
               : NULL;
}

uint64_t storage_ring_bytes(void) {
    /* Relaxed: a thread that records has taken the session's lock since the start. */
    return atomic_load_explicit(&storage.ring_bytes, memory_order_relaxed);
}

const struct capture_header *storage_start(void) {
    return &storage.start;
}

/* The counters order nothing else, so all of their accesses are relaxed. */
void storage_count_dropped(uint64_t events, int cause) {
    struct capture_header *header = storage.header;
    uint64_t before =
        atomic_fetch_add_explicit(&storage.dropped_events, events, memory_order_relaxed);
    __atomic_store_n(&header->dropped_events, before + events, __ATOMIC_RELAXED);
    if (storage.ring_bytes)
        tap_count_dropped(events, storage.file.loss ? storage.file.loss : ENOBUFS);
    if (!events || atomic_load_explicit(&storage.drop_cause, memory_order_relaxed))
        return;
    if (!cause)
        cause = storage.file.loss ? storage.file.loss : storage.growth_error;
    if (!cause)
        cause = storage.ring_bytes ? ENOBUFS : EFBIG;
    atomic_store_explicit(&storage.drop_cause, cause, memory_order_relaxed);
    __atomic_store_n(&header->drop_cause, (uint32_t)cause, __ATOMIC_RELAXED);
}

void storage_count_ranges(uint64_t count) {
    atomic_fetch_add_explicit(&storage.range_count, count, memory_order_relaxed);
}

uint64_t opscope_record_range_count(void) {
    return atomic_load_explicit(&storage.range_count, memory_order_relaxed);
}

uint64_t opscope_record_dropped(int *cause) {
    if (cause)
        *cause = atomic_load_explicit(&storage.drop_cause, memory_order_relaxed);
    return atomic_load_explicit(&storage.dropped_events, memory_order_relaxed);
}

const char *opscope_record_drop_reason(int cause) {
    const char *reason = capture_explain_drops(cause);
    return reason ? reason : strerror(cause);
}

uint64_t opscope_record_size_limit(void) {
    return storage.ring_bytes ? tap_size_limit() : quota_limit(&storage.quota);
}

bool storage_stop_growing(int cause) {
    int none = 0;
    atomic_compare_exchange_strong(&storage.growth_error, &none, cause);
    return false;
}

/* In whole pages. */
static uint64_t take_room(uint64_t offset, uint64_t wanted, bool is_of_devices) {
    return quota_take(&storage.quota, offset, wanted, is_of_devices) & ~(storage.page_bytes - 1);
}

bool opscope_record_set_aside(uint64_t bytes) {
    bytes = bytes < INT64_MAX / 2 ? bytes : INT64_MAX / 2;
    if (storage.ring_bytes)
        return tap_set_aside(bytes);
    storage.quota.set_aside = bytes;
    return !storage.growth_error && !storage.file.loss &&
           take_room(storage.next_offset, storage.page_bytes, false);
}

static bool place_at_end(struct chunk *chunk, size_t least) {
    chunk->offset = storage.next_offset;
    do {
        chunk->size = take_room(chunk->offset, chunk->size, chunk->is_of_devices);
        if (chunk->size < least)
            return false;
    } while (!atomic_compare_exchange_weak(&storage.next_offset, &chunk->offset,
                                           chunk->offset + chunk->size));
    return true;
}

/* Disk space is reserved first, so that a full disk is an error here and not a loss later. */
static bool reserve_and_map(struct chunk *chunk) {
    int failure = record_file_lock(&storage.file);
    if (failure)
        return storage.ring_bytes ? false : storage_stop_growing(failure);
    failure = storage.ring_bytes ? 0 : allocate(chunk->offset, chunk->size);
    void *memory = chunk->is_mapped && !failure
                       ? mmap(NULL, chunk->size, PROT_READ | PROT_WRITE, MAP_SHARED,
                              storage.file.fd, (off_t)chunk->offset)
                       : MAP_FAILED;
    record_file_unlock(&storage.file, failure ? 0 : chunk->offset + chunk->size);
    chunk->header = memory == MAP_FAILED ? NULL : memory;
    return !failure || cannot_allocate(failure) || storage_stop_growing(failure);
}

static bool place_in_file(struct chunk *chunk, size_t least, bool may_map) {
    chunk->is_mapped = may_map && storage.is_mapped;
    chunk->file = storage.file_number;
    if (!storage.ring_bytes)
        return place_at_end(chunk, least) && reserve_and_map(chunk);
    if (!ring_place(chunk, least))
        return false;
    if (chunk->is_borrowed || !chunk->is_mapped || reserve_and_map(chunk))
        return true;
    ring_release(chunk);
    return false;
}

/* While a ring has no file, its threads go on in memory. So they keep track of what is open, and
 * a tap misses nothing. */
bool storage_place(struct chunk *chunk, size_t least, bool may_map) {
    least = (least + storage.page_bytes - 1) & ~(storage.page_bytes - 1);
    chunk->size = least > chunk->size ? least : chunk->size;
    struct chunk unplaced = *chunk;
    if (!known_loss() && !storage.growth_error && place_in_file(chunk, least, may_map))
        return true;
    *chunk = unplaced;
    if (!storage.ring_bytes && storage.file.loss) /* the file may be somebody else's by now */
        replace_pages(storage.header, storage.page_bytes, -1);
    return storage.ring_bytes && storage.file.loss;
}

void storage_guard_thread(void) {
    if (storage.is_mapped)
        sigbus_install();
}

bool storage_holds(const struct chunk *chunk) {
    return !known_loss() && chunk->file == storage.file_number;
}

bool storage_place_again(struct chunk *chunk) {
    bool is_placed = ring_place(chunk, chunk->size);
    chunk->file = is_placed ? storage.file_number : chunk->file;
    return is_placed;
}

struct record_file *storage_file(void) {
    return &storage.file;
}

bool storage_is_mapped(void) {
    return storage.is_mapped;
}
