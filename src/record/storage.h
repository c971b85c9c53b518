/* The capture file of the current recording, handed out in chunks.
 *
 * Opening and closing exclude all other calls but storage_count_dropped(). The functions of chunks
 * may run at once for different chunks. The others need the session's lock. */
#ifndef RECORD_STORAGE_H
#define RECORD_STORAGE_H

#include "capture/format.h"

#include <opscope/record.h>

struct sigbus_watch;

struct chunk {
    struct chunk_header *header; /* the records follow it; NULL for no chunk */
    size_t size;
    uint64_t offset;
    uint64_t file; /* the number of the file that it has its place in, or 0 */
    struct sigbus_watch *watch;
    uint32_t ranges;  /* that began in it; known once its writer has moved on */
    uint32_t flushed; /* bytes of records that are in the file, if it is not mapped */
    bool is_mapped;
    bool is_sealed;
    bool is_of_devices;
    /* In a ring: */
    bool is_borrowed;           /* its memory is part of the ring's mapping */
    uint64_t foreign_end_ticks; /* of its last such record; atomic */
    uint32_t tap;               /* the one in which it has `tap_offset` */
    uint64_t tap_offset;
};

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

uint64_t storage_start_ticks(void);
/* Unix time less monotonic time, as the file's header has it. */
int64_t storage_unix_offset_ns(void);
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
opscope_error *storage_open_tap(const struct opscope_record_options *options);

/* Sees to it that this thread survives a truncation. It makes system calls. */
void storage_guard_thread(void);

enum chunk_use {
    CHUNK_OF_THREAD,
    CHUNK_OF_DEVICES,
    CHUNK_PERMANENT, /* it is never mapped, so that it outlasts the file */
};

/* A chunk for the calling thread, with room for `record_bytes`. False once the file cannot grow. */
bool chunk_open(struct chunk *chunk, uint32_t stream, uint32_t index, size_t record_bytes,
                enum chunk_use use);
/* Brings the file up to date with a permanent chunk, as a mapping would. */
void chunk_write_through(struct chunk *chunk);
/* Places a permanent chunk in a ring's new file. */
void chunk_carry_over(struct chunk *chunk);
/* Takes a mapped chunk off a file that was truncated, and so blanks it. */
void chunk_detach(struct chunk *chunk);
/* These three may run while the chunk's thread is writing a record. */
void chunk_seal_in_tap(struct chunk *chunk);
void chunk_flush(struct chunk *chunk);
void chunk_finish(struct chunk *chunk, bool is_still_written);
void chunk_free(struct chunk *chunk);

/* `cause` is an errno value, or 0 for the reason that the file stopped growing. */
void storage_count_dropped(uint64_t events, int cause);
void storage_count_ranges(uint64_t count);

#endif
