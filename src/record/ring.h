/* Where chunks go in a file of fixed size: over the oldest ones that are no longer written.
 *
 * The callers hold a writer's lock or the session's, and the ring's own comes before the file's. */
#ifndef RECORD_RING_H
#define RECORD_RING_H

#include "record/storage.h"

/* The file has `bytes`, and opens with `header`. `mapped` is where that is mapped, or NULL if the
 * ring is buffered. Returns 0 or an errno value. */
int ring_open(struct record_file *file, const struct capture_header *header,
              struct capture_header *mapped, uint64_t bytes);
/* The memory of chunks that were not released stays mapped, and is theirs from then on. */
void ring_close(void);
/* In a forked child, where another thread may have held the lock. */
void ring_abandon(void);

/* Sets the chunk's offset, and its header if it is to be mapped and the ring can lend the memory.
 * It may bring the size down as far as `least`. */
bool ring_place(struct chunk *chunk, size_t least);
/* The chunk is complete, and may be overwritten. */
void ring_release(const struct chunk *chunk);

void ring_read_horizons(struct capture_header *header);
/* How many ranges it has overwritten in this file. */
uint64_t ring_overwritten_ranges(void);

#endif
