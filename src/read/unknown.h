/* Saying why no reader takes a file or a folder. */
#ifndef READ_UNKNOWN_H
#define READ_UNKNOWN_H

#include "base/error.h"

/* `path` exists, and can be read. */
ERROR_MAKER opscope_error *read_explain_unknown(const char *path, int depth_searched);

#endif
