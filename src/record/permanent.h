/* What has to outlast a ring's events: frames, facts of the job, and the count of collectives. */
#ifndef RECORD_PERMANENT_H
#define RECORD_PERMANENT_H

#include "record/writer.h"

/* The writer of the ring's one chunk that is never overwritten, if that has room for a payload of
 * `most` bytes. NULL otherwise, and outside a ring. Give it back with permanent_unlock(). */
struct writer *permanent_lock(size_t most);
void permanent_unlock(void);

/* With that lock. Equal frames share an id, so that defining them again does not fill the chunk.
 * Returns the id of an equal frame, or else remembers `unused` as this one's and returns it. */
opscope_frame permanent_frame(const struct opscope_frame_info *info, opscope_frame unused);

/* The number of the group's next collective, from 1; or 0 if there is no memory. */
uint64_t permanent_next_collective(struct text group, bool is_point_to_point);

#endif
