/* Finding the input lists, or stacks, that count as the same for some purpose. */
#ifndef ANALYSE_CANONICAL_IDS_H
#define ANALYSE_CANONICAL_IDS_H

#include "base/buffer.h"

/* For each id below `count`, the first id with the same description. The caller frees them. NULL if
 * there is no memory. */
uint32_t *find_canonical_ids(size_t count,
                             void (*describe)(const void *context, uint32_t id, struct buffer *out),
                             const void *context);

#endif
