/* Passing buffers of vendors' records through their decoders, into a capture in `folder`.
 *
 * A library's pointers have to be trusted, so here each is the number of a line in the texts that
 * precede the records, from 1. A NUL ends the texts. */
#ifndef FUZZ_VENDOR_RECORDS_H
#define FUZZ_VENDOR_RECORDS_H

#include "base/buffer.h"

void record_from_mspti(char *folder, struct text content);
/* Without NVIDIA's headers the capture stays empty, and so does the sample. */
void record_from_cupti(char *folder, struct text content);
void add_cupti_sample(struct buffer *out);

#endif
