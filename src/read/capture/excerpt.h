/* Reading a ring, or a copy of one: a capture that has lost its beginning. */
#ifndef READ_CAPTURE_EXCERPT_H
#define READ_CAPTURE_EXCERPT_H

#include "read/capture/stream.h"
#include "read/capture/tracker.h"

/* The first of a stream's chunks from which it runs unbroken past the horizon. */
size_t excerpt_first_chunk(const struct capture_file *file, size_t first, size_t end);

void excerpt_decode_resume(struct stream *stream, struct payload *payload);
/* Adds the ranges that the stream's thread was inside at the horizon, as if they began there. */
void excerpt_add_cut_ranges(struct stream *stream);

/* Moves its end to the stream's time, which is past any child that ended on the same tick. */
void excerpt_end_cut_range(struct stream *stream, uint64_t ordinal);

#endif
