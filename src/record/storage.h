/* The capture file of the current recording, handed out in chunks.
 *
 * Opening and closing exclude all other calls but storage_count_dropped(). The functions for
 * chunk.c may run at once for different chunks. The others need the session's lock. */
#ifndef RECORD_STORAGE_H
#define RECORD_STORAGE_H

#include "record/chunk.h"
#include "record/record_file.h"

#include <opscope/record.h>

opscope_error *storage_open(const struct opscope_record_options *options);
/* All chunks are sealed by now. `ranges` is how many have begun in the recording. */
opscope_error *storage_close(uint64_t ranges);
/* In a forked child: lets go of the parent's file without touching it. */
void storage_abandon(void);
void storage_flush_header(void);

/* Looks whether the file is lost, and returns an enum capture_loss or 0. No chunk that is opened
 * or finished after a loss touches the file. */
int storage_find_loss(void);
/* Counts the ranges that went with the file, and leaves word for its readers. */
void storage_report_loss(uint64_t ranges);
/* Whether the folder of a lost ring was changed a moment ago, and may still be being removed. */
bool storage_is_being_removed(void);
/* Gives a lost ring a new, empty file. No call of a chunk from before the loss still runs. */
bool storage_replace_ring(void);

/* The file's header as it was at the start. */
const struct capture_header *storage_start(void);
/* 0 unless the file is a ring. */
uint64_t storage_ring_bytes(void);

/* A file that is being written, as a save needs to know it. */
struct save_source {
    char *path; /* the caller frees it */
    uint64_t ring_bytes;
    uint64_t since; /* the moment at which the file was replaced, or 0 */
    bool has_default_limits;
};

struct save_source storage_describe_source(void);

/* Sees to it that this thread survives a truncation. It makes system calls. */
void storage_guard_thread(void);

/* For chunk.c. */

/* Gives it `chunk->size` bytes, or at least `least`, and maps them if it may. False once the file
 * cannot grow. */
bool storage_place(struct chunk *chunk, size_t least, bool may_map);
/* Finds room for a chunk that is in memory, in a ring's new file. */
bool storage_place_again(struct chunk *chunk);
/* Whether the file in which the chunk has its place is still there. */
bool storage_holds(const struct chunk *chunk);
/* Keeps the first cause, an errno value, and returns false. */
bool storage_stop_growing(int cause);
struct record_file *storage_file(void);
bool storage_is_mapped(void);

/* `cause` is an errno value, or 0 for the reason that the file stopped growing. */
void storage_count_dropped(uint64_t events, int cause);
void storage_count_ranges(uint64_t count);

#endif
