/* Compression in independent pieces, so that every core can take part.
 *
 * A file is its opening, its pieces in order, and its closing. The pieces of a gzip file form one
 * member, since not every viewer reads further than the first. */
#ifndef CODEC_COMPRESS_H
#define CODEC_COMPRESS_H

#include "base/buffer.h"
#include "base/error.h"

enum compression {
    COMPRESSION_NONE,
    COMPRESSION_GZIP,
    COMPRESSION_ZSTD,
};

/* Goes by the suffix. Fails if this build lacks the library. */
opscope_error *compression_for_path(const char *path, enum compression *compression);
/* `path` without the suffix of its compression. */
struct text compression_strip_suffix(const char *path);

/* One thread's state. Set `kind` and zero the rest. */
struct compressor {
    enum compression kind;
    void *state;
};

/* What the closing needs to know of a piece, or of all pieces so far. */
struct digest {
    uint32_t crc;
    uint64_t length;
};

/* Appends to `out`, whose `failed` also stands for a failure here. */
struct digest compress_piece(struct compressor *compressor, struct text piece, struct buffer *out);
void compressor_free(struct compressor *compressor);
void digest_append(struct digest *whole, struct digest piece);

void compress_opening(enum compression kind, struct buffer *out);
void compress_closing(enum compression kind, struct digest whole, struct buffer *out);

#endif
