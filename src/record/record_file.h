/* A capture file that is being written, inside a job that may do anything to it.
 *
 * The job may close or reuse the descriptor, and anybody may truncate, overwrite or remove the
 * file. So each use first checks both. A closed descriptor is opened again; the rest is a loss.
 * Creating, closing and record_file_report() exclude each other, and the others may run at once. */
#ifndef RECORD_RECORD_FILE_H
#define RECORD_RECORD_FILE_H

#include "base/error.h"
#include "capture/format.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/types.h>

struct record_file {
    pthread_mutex_t lock; /* taken last */
    int fd;
    char *path;  /* absolute */
    off_t token; /* the descriptor's offset, which no write moves, tells it from the job's */
    uint64_t device, inode;
    uint64_t size; /* it is truncated if it has less */
    struct capture_header start;
    atomic_int loss; /* 0, CAPTURE_TRUNCATED or CAPTURE_REMOVED */
};

#define RECORD_FILE_INITIALIZER                                                                    \
    { .lock = PTHREAD_MUTEX_INITIALIZER, .fd = -1 }

/* Creates the process's next file in an existing folder, with that header. An earlier loss stands
 * until record_file_begin(), and `fd` is good until then. */
opscope_error *record_file_create(struct record_file *file, const char *folder,
                                  const struct capture_header *header);
/* The file has at least `size` bytes by now. */
void record_file_begin(struct record_file *file, uint64_t size);
/* Returns 0 or an errno value. */
int record_file_close(struct record_file *file);
/* Also removes the file, if the path still leads to what we wrote. */
void record_file_discard(struct record_file *file);
/* In a forked child: lets go of the parent's file without touching it. */
void record_file_abandon(struct record_file *file);

/* Returns an errno value, which may be the loss; or 0, and then `fd` is good until the unlock. */
int record_file_lock(struct record_file *file);
/* The file now has at least `size` bytes, which may be 0. */
void record_file_unlock(struct record_file *file, uint64_t size);
/* These are between the two. */
int record_file_write(struct record_file *file, const void *bytes, size_t length, uint64_t offset);
/* Keeps the first loss. */
void record_file_lose(struct record_file *file, int loss);

/* Writes the chunk's bytes of records from `written` to `committed`, and its header. */
int record_file_write_chunk(struct record_file *file, uint64_t offset,
                            const struct chunk_header *chunk, uint32_t written, uint32_t committed,
                            bool seals);
/* Looks for a loss, and returns it. */
int record_file_check(struct record_file *file);
bool record_file_is_at_path(const struct record_file *file);
/* How many ranges a reader finds in what is left after a loss. */
uint64_t record_file_count_ranges(struct record_file *file);
/* Writes the header, with the stop if `completes`. After a loss it goes into what is left of the
 * file, or else into a new file in the folder, so that readers learn of the loss. */
int record_file_report(struct record_file *file, struct capture_header *header, bool completes);

/* The events in a chunk's records; or only the ranges. */
uint64_t count_recorded_events(const uint8_t *at, const uint8_t *end, bool only_ranges);
/* Growing a file past this would raise a signal that kills the job. */
uint64_t file_size_limit(void);

#endif
