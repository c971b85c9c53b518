/* What the `with` statement that begins a range says of the range's end. */
#ifndef PYTHON_WITH_BLOCKS_H
#define PYTHON_WITH_BLOCKS_H

#include "python/interpreter.h"

/* The opscope_doubt flags of a user range that begins now, in `fiber`, which is not the first.
 * It takes the GIL for a function's first range, if Python itself begins that range. */
unsigned with_blocks_doubt_range(const PyThreadState *state, uint64_t fiber, bool is_our_range);

#endif
