/* The bytes of a file, decompressed if its content is gzip or zstd. */
#ifndef CODEC_INPUT_BYTES_H
#define CODEC_INPUT_BYTES_H

#include "codec/compress.h"

enum input_ending {
    INPUT_UNFINISHED, /* there may be more */
    INPUT_WHOLE,
    INPUT_CUT_OFF, /* the compressed stream stops early; what it gave is right */
    INPUT_CORRUPT, /* it cannot be decompressed further, and what it gave may be wrong */
};

struct input_bytes {
    const char *path; /* for messages; the caller's */
    uint64_t file_size, file_offset;
    enum input_ending ending;
    enum compression compression;
    /* Private: */
    int fd;
    void *state;
    bool is_inside_member;
    uint64_t decompressed;
    char *stored;
    struct text unread; /* of `stored` */
};

/* Close it even if this fails. */
opscope_error *input_bytes_open(struct input_bytes *input, const char *path);
/* Appends `wanted` bytes, which is under 2 GiB, or fewer and sets `ending`. */
opscope_error *input_bytes_read(struct input_bytes *input, size_t wanted, struct buffer *out);
void input_bytes_close(struct input_bytes *input);

#endif
