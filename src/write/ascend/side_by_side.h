/* Writing two files at a time. The kernel takes one writer for each file, so a single file leaves
 * cores idle whenever its bytes are formatted faster than they are stored. */
#ifndef WRITE_ASCEND_SIDE_BY_SIDE_H
#define WRITE_ASCEND_SIDE_BY_SIDE_H

#include "base/progress.h"

struct file_list {
    size_t count;
    opscope_error *(*write)(const void *context, size_t index,
                            const struct opscope_export_options *options);
    const void *context;
};

/* Files are begun in order, and none after an error. Only the caller's thread reports progress. A
 * second file is written only if that `is_worthwhile` and a core is free. */
opscope_error *write_side_by_side(const struct file_list *files,
                                  const struct opscope_export_options *options, bool is_worthwhile);

#endif
