/* Noticing allocations that failed where no error could be returned.
 *
 * A question such as "is this a trace?" has only yes and no for answers, and a reader goes on past
 * a part that it cannot read. Without memory, both would give a shorter result that looks whole. So
 * each thread counts its failed allocations, and work that saw one fails at its end. */
#ifndef BASE_OUT_OF_MEMORY_H
#define BASE_OUT_OF_MEMORY_H

#include "base/error.h"

/* Making or freeing an ENOMEM error calls it, and so do paths and buffers that cannot grow. */
void out_of_memory_note(void);
unsigned out_of_memory_mark(void);
/* For work that was stopped as if memory had run out, for another reason. */
void out_of_memory_forget(unsigned mark);
/* Returns `error`, which may be NULL, unless memory has run out since the mark. Then it is replaced
 * by one that says "cannot <action> <path>". A cancellation stands. */
opscope_error *out_of_memory_check(unsigned mark, opscope_error *error, const char *action,
                                   const char *path);

#endif
