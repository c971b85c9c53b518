/* Where chunks go in a file of fixed size: over the oldest ones that are no longer written.
 *
 * The callers hold a writer's lock or the session's, and the ring's own is taken last. */
#ifndef RECORD_RING_H
#define RECORD_RING_H

#include "record/storage.h"

/* The chunks go from `first_offset` to `end_offset`. Returns 0 or an errno value. */
int ring_open(int fd, struct capture_header *header, bool is_mapped, uint64_t first_offset,
              uint64_t end_offset);
/* The memory of chunks that were not released stays mapped, and is theirs from then on. */
void ring_close(void);
/* In a forked child, where another thread may have held the lock. */
void ring_abandon(void);

/* Sets the chunk's offset, and its header if it can lend the memory. It may bring the size down as
 * far as `least`. */
bool ring_place(struct chunk *chunk, size_t least);
/* The chunk is complete, and may be overwritten. */
void ring_release(const struct chunk *chunk);

#endif
