/* Passing quickly over the beginning of a capture file, so that the rest reads like a ring. */
#ifndef READ_CAPTURE_SKIP_H
#define READ_CAPTURE_SKIP_H

#include "read/capture/file.h"

/* Makes the open file a held excerpt, whose horizon is that time of CLOCK_MONOTONIC. */
opscope_error *skip_until(struct capture_file *file, int64_t from_ns);
/* The same from a moment in ticks, for a profile that began then: no earlier note is kept. */
opscope_error *skip_to_window(struct capture_file *file, uint64_t from);

/* Whether the stream with the chunks from `first` to `end` has a device's records. */
bool skip_is_collectors(struct capture_file *file, size_t first, size_t end);

#endif
