/* What the name of a GPU's kernel or runtime call tells. */
#ifndef READ_GPU_NAMES_H
#define READ_GPU_NAMES_H

#include "base/buffer.h"

/* The function's own name, with no result, scope or arguments. It is a part of `name`. */
struct text kernel_family(struct text name);
bool kernel_communicates(struct text name);
bool call_launches_kernels(struct text name);

/* What precedes each number of a launch among a kernel's arguments, as Kineto names them: its grid,
 * its block, its registers and its shared memory. */
enum {
    LAUNCH_NUMBERS = 8
};
extern const char *const launch_openings[LAUNCH_NUMBERS];

#endif
