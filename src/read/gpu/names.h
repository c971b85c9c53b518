/* What the name of a GPU's kernel or runtime call tells. */
#ifndef READ_GPU_NAMES_H
#define READ_GPU_NAMES_H

#include "base/buffer.h"

/* The function's own name, with no result, scope or arguments. It is a part of `name`. */
struct text kernel_family(struct text name);
bool kernel_communicates(struct text name);
bool call_launches_kernels(struct text name);
/* Appends the name as C++ writes it, or as it is if it is not mangled or libstdc++ is missing. */
void kernel_add_demangled(struct buffer *out, const char *name);

#endif
