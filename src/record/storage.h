/* The capture file of the current recording, handed out in chunks.
 *
 * Opening and closing exclude all other calls but storage_count_dropped(). The other functions may
 * run at once for different chunks. */
#ifndef RECORD_STORAGE_H
#define RECORD_STORAGE_H

#include "capture/format.h"

#include <opscope/record.h>

struct chunk {
    struct chunk_header *header; /* the records follow it; NULL for no chunk */
    size_t size;
    uint64_t offset;
    uint32_t flushed; /* bytes of records that are in the file, if it is not mapped */
    bool is_mapped;
    bool is_sealed;
    /* In a ring: */
    bool is_borrowed;           /* its memory is part of the ring's mapping */
    uint64_t foreign_end_ticks; /* of its last such record; atomic */
    uint32_t tap;               /* the one in which it has `tap_offset` */
    uint64_t tap_offset;
};

opscope_error *storage_open(const struct opscope_record_options *options);
/* All chunks are sealed by now. */
opscope_error *storage_close(void);
/* In a forked child: lets go of the parent's file without touching it. */
void storage_abandon(void);
void storage_flush_header(void);

uint64_t storage_start_ticks(void);
/* 0 unless the file is a ring. */
uint64_t storage_ring_bytes(void);
opscope_error *storage_open_tap(const struct opscope_record_options *options);

/* A chunk for the calling thread, with room for `record_bytes`. False once the file cannot grow. */
bool chunk_open(struct chunk *chunk, uint32_t stream, uint32_t index, size_t record_bytes,
                bool is_of_devices);
/* These three may run while the chunk's thread is writing a record. */
void chunk_seal_in_tap(struct chunk *chunk);
void chunk_flush(struct chunk *chunk);
void chunk_finish(struct chunk *chunk, bool is_still_written);
void chunk_free(struct chunk *chunk);

/* `cause` is an errno value, or 0 for the reason that the file stopped growing. */
void storage_count_dropped(uint64_t events, int cause);
void storage_count_ranges(uint64_t count);

/* What the tap's file has in common with this one. */

/* Replaces `*path`, which is NULL or allocated. */
opscope_error *storage_create_file(const char *folder, char **path, int *fd);
/* Notes the stop in the header, writes that, and closes the file. */
opscope_error *storage_complete_file(int fd, const char *path, struct capture_header *header);
uint64_t storage_size_limit(uint64_t wanted);
uint64_t storage_count_events(const uint8_t *at, const uint8_t *end);

#endif
