/* The records that describe a range as a collective. */
#ifndef READ_CAPTURE_COLLECTIVE_H
#define READ_CAPTURE_COLLECTIVE_H

#include "read/capture/stream.h"

void collective_decode(struct stream *stream, struct payload *payload);

#endif
