/* The API calls and tasks that a native collector recorded. */
#ifndef READ_CAPTURE_DEVICE_H
#define READ_CAPTURE_DEVICE_H

#include "read/capture/stream.h"

/* Until device_link_calls(), a call's `thread` is the system's id, or a handle. */
void device_decode_call(struct stream *stream, struct payload *payload);
void device_decode_task(struct stream *stream, struct payload *payload);
/* For the calls from row `first` on, once the builder knows the file's threads. */
void device_link_calls(struct capture_state *capture, size_t first);

#endif
