/* Passing quickly over the beginning of a capture file, so that the rest reads like a ring. */
#ifndef READ_CAPTURE_SKIP_H
#define READ_CAPTURE_SKIP_H

#include "read/capture/file.h"

/* Makes the open file a held excerpt, whose horizon is that time of CLOCK_MONOTONIC. */
opscope_error *skip_until(struct capture_file *file, int64_t from_ns);

/* Whether the stream with the chunks from `first` to `end` has a device's records. */
bool skip_is_collectors(struct capture_file *file, size_t first, size_t end);

#endif
