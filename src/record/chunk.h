/* A piece of the capture that has one writer: its memory, and its way into the file and the tap.
 *
 * These functions may run at once for different chunks. */
#ifndef RECORD_CHUNK_H
#define RECORD_CHUNK_H

#include "capture/format.h"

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

#endif
