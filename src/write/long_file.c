#include "write/long_file.h"

#include "base/time_now.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

enum {
    /* Disk space is reserved in steps of this size, once a file has as much. */
    RESERVED_BYTES = 8 << 20,
    /* The start of a file stays in the page cache, for its reader. */
    CACHED_BYTES = 1 << 30,
    RELEASED_BYTES = 32 << 20, /* at a time */
    /* A page that the disk has not taken this much later stays cached. */
    IN_FLIGHT_BYTES = 8 * RELEASED_BYTES,
    /* A slower disk is not waited for. */
    PATIENCE_MS = 500,
    SLOWEST_BYTES_PER_MS = 500 * 1000,
};

struct long_file long_file_start(const struct output_file *file) {
    struct statfs system;
    return (struct long_file){
        .file = file,
        .reserves_space = !file->is_special && fstatfs(file->fd, &system) == 0 &&
                          system.f_type == EXT4_SUPER_MAGIC,
    };
}

/* The advice starts the writing of dirty pages and drops clean ones, so each stretch gets it
 * several times. The kernel then uses the same pages again, and the job's own files stay cached. */
static void release_cache(struct long_file *state) {
    if (state->written < CACHED_BYTES + state->released + RELEASED_BYTES ||
        state->waited_ms > PATIENCE_MS + state->released / SLOWEST_BYTES_PER_MS)
        return;
    off_t start = state->released > IN_FLIGHT_BYTES ? state->released - IN_FLIGHT_BYTES : 0;
    state->released += RELEASED_BYTES;
    int64_t began_ms = monotonic_ms();
    posix_fadvise(state->file->fd, CACHED_BYTES + start, state->released - start,
                  POSIX_FADV_DONTNEED);
    state->waited_ms += monotonic_ms() - began_ms;
}

/* ext4 otherwise accounts for each block by itself, which takes a third of a write's time. */
static void reserve_space(struct long_file *state, off_t start) {
    if (!state->reserves_space || state->written <= state->reserved ||
        state->written < RESERVED_BYTES)
        return;
    state->reserved = state->written + RESERVED_BYTES;
    state->reserves_space =
        fallocate(state->file->fd, FALLOC_FL_KEEP_SIZE, start, state->reserved - start) == 0;
}

void long_file_grow(struct long_file *state, size_t length) {
    release_cache(state);
    off_t unreserved = state->written > state->reserved ? state->written : state->reserved;
    state->written += (off_t)length;
    reserve_space(state, unreserved);
}

opscope_error *long_file_finish(const struct long_file *state) {
    int fd = state->file->fd;
    return state->reserved && ftruncate(fd, lseek(fd, 0, SEEK_CUR)) != 0
               ? error_system(errno, "cannot write %s", state->file->path)
               : NULL;
}
