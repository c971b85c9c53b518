/* Formatting and compressing a text file on all cores, in bounded memory. */
#ifndef WRITE_TEXT_FILE_H
#define WRITE_TEXT_FILE_H

#include "base/buffer.h"
#include "base/progress.h"

/* Rows are formatted on several threads at once, and appear in order. */
struct section {
    size_t rows;
    void (*add_row)(const void *context, size_t row, struct buffer *out);
};

/* The suffix of `path` decides on compression. */
opscope_error *text_file_write(const char *path, const struct section *sections, size_t count,
                               const void *context, const struct opscope_progress *progress);

/* For a text that is already in memory. Frees it, and reports it if it failed to grow. */
opscope_error *text_file_write_buffer(const char *path, struct buffer *text);

#endif
