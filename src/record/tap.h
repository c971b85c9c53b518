/* A second file that gets a copy of each of a ring's chunks, and so keeps all of a stretch of time.
 *
 * The callers hold a writer's lock or the session's, and the tap's own comes before the file's. */
#ifndef RECORD_TAP_H
#define RECORD_TAP_H

#include "record/storage.h"

/* As opscope_ring_open_tap(). */
opscope_error *tap_open(const struct opscope_record_options *options);
/* Does nothing if there is none. */
opscope_error *tap_close(void);
/* In a forked child: lets go of the parent's file without touching it. */
void tap_abandon(void);
bool tap_is_open(void);
struct save_source tap_describe_source(void);

/* Brings the copy of the chunk up to its first `committed` bytes of records. */
void tap_copy(struct chunk *chunk, uint32_t committed, bool seals);

/* For events that never reached a chunk, or were blanked in it. It takes no lock. */
void tap_count_dropped(uint64_t events, int cause);
/* As opscope_record_set_aside() and opscope_record_size_limit(). These need no other lock. */
bool tap_set_aside(uint64_t bytes);
uint64_t tap_size_limit(void);
/* Looks for a loss of its file, and brings the header up to date. */
void tap_flush(void);

#endif
