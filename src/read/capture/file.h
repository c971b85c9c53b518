/* One capture file: its header, where its chunks are, and their checked bytes. */
#ifndef READ_CAPTURE_FILE_H
#define READ_CAPTURE_FILE_H

#include "base/buffer.h"
#include "base/error.h"
#include "capture/format.h"

struct chunk_place {
    uint64_t offset;
    struct chunk_header header; /* as first seen; a live writer may have added records since */
    struct buffer records;      /* while the file is held */
};

struct capture_file {
    const char *path;
    int fd;
    bool salvage;
    bool is_finished;
    bool is_held;
    uint64_t size;
    uint64_t damaged_parts; /* passed over while salvaging */
    struct capture_header header;
    ARRAY(struct chunk_place) chunks; /* by stream, then index */
};

/* Whether it has the suffix or the magic of a capture. */
bool capture_file_recognise(const char *path);

/* Close the file even if this fails. */
opscope_error *capture_file_open(struct capture_file *file, const char *path, bool salvage);
void capture_file_close(struct capture_file *file);
/* The row after the last chunk of the stream that has the chunk `first`. */
size_t capture_file_stream_end(const struct capture_file *file, size_t first);
/* Copies a ring's chunks to memory, leaves out those that were overwritten meanwhile, and moves the
 * horizon past them. */
opscope_error *capture_file_hold(struct capture_file *file);
/* Takes the chunks whose records were freed out of a held file. */
void capture_file_forget_emptied(struct capture_file *file);
/* Whether the process that writes it is alive. True if the file system cannot tell. */
bool capture_file_is_written(const struct capture_file *file);

/* The error for damage at `offset`. When salvaging there is none, and the damage is counted. */
opscope_error *capture_file_damage(struct capture_file *file, uint64_t offset, const char *what);

/* Replaces `records` by those of the chunk, followed by enough padding to read a varint at any of
 * them. `is_whole` is false if some were lost, so that later chunks of the stream make no sense. */
opscope_error *capture_file_load(struct capture_file *file, const struct chunk_place *place,
                                 struct buffer *records, bool *is_whole);

#endif
