/* Saying why no reader takes a file or a folder. */
#ifndef READ_UNKNOWN_H
#define READ_UNKNOWN_H

#include "base/error.h"

/* Fails for "-" and for a pipe, without opening it. Readers go back and forth in their input. */
opscope_error *read_check_seekable(const char *path);
/* Whether it has to be unpacked first. */
bool read_is_archive(const char *path);
/* `path` exists, and can be read. */
ERROR_MAKER opscope_error *read_explain_unknown(const char *path, int depth_searched);

#endif
