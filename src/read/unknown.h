/* Saying why no reader takes a file or a folder. */
#ifndef READ_UNKNOWN_H
#define READ_UNKNOWN_H

#include "base/error.h"

/* `path` exists, and can be read. */
ERROR_MAKER /* Fails for a pipe, which is not opened, and for "-". Readers go back and forth in
               their input. */
    opscope_error *
    read_check_seekable(const char *path);
bool read_is_archive(const char *path);
opscope_error *read_explain_unknown(const char *path, int depth_searched);

#endif
