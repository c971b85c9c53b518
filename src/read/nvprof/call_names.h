/* nvprof stores only the number of a runtime or driver call. */
#ifndef READ_NVPROF_CALL_NAMES_H
#define READ_NVPROF_CALL_NAMES_H

#include "base/buffer.h"

/* It is slow, so remember what it gives. */
void nvprof_add_call_name(struct buffer *out, bool is_driver, int64_t number);

#endif
