#include "codec/compress.h"

#include <stdlib.h>
#include <zlib.h>
#ifdef HAVE_ISAL
#include "codec/after_isal.h"
#include <isa-l/crc.h>
#include <isa-l/igzip_lib.h>
#endif
#ifdef HAVE_ZSTD
#include <zstd.h>
#endif

/* The libraries count bytes in 32 bits. */
enum {
    MAX_STEP_BYTES = 16 << 20
};

struct text compression_strip_suffix(const char *path) {
    struct text name = text_of(path);
    name.length -= text_ends_with(name, ".gz") ? 3 : text_ends_with(name, ".zst") ? 4 : 0;
    return name;
}

opscope_error *compression_for_path(const char *path, enum compression *compression) {
    *compression = text_ends_with(text_of(path), ".gz")    ? COMPRESSION_GZIP
                   : text_ends_with(text_of(path), ".zst") ? COMPRESSION_ZSTD
                                                           : COMPRESSION_NONE;
#ifndef HAVE_ZSTD
    if (*compression == COMPRESSION_ZSTD)
        return error_new(ENOTSUP,
                         "cannot write %s: opscope was built without libzstd; use .gz, or install "
                         "libzstd's headers and install opscope again",
                         path);
#endif
    return NULL;
}

static size_t deflate_room(size_t length) {
    return length + length / 2 + 1024;
}

/* deflate_step() writes blocks that end on a byte, refer to nothing before them, and are not
 * marked as the last. */
#ifdef HAVE_ISAL

struct deflater {
    struct isal_zstream stream;
    uint8_t level_memory[ISAL_DEF_LVL1_DEFAULT];
};

static bool deflate_step(struct compressor *compressor, struct text piece, struct buffer *out) {
    if (!compressor->state)
        compressor->state = malloc(sizeof(struct deflater));
    struct deflater *deflater = compressor->state;
    char *room = buffer_room(out, deflate_room(piece.length));
    if (!deflater || !room)
        return false;
    struct isal_zstream *stream = &deflater->stream;
    isal_deflate_init(stream);
    stream->level = 1;
    stream->level_buf = deflater->level_memory;
    stream->level_buf_size = sizeof deflater->level_memory;
    stream->flush = FULL_FLUSH;
    stream->next_in = (uint8_t *)piece.bytes;
    stream->avail_in = (uint32_t)piece.length;
    stream->next_out = (uint8_t *)room;
    stream->avail_out = (uint32_t)deflate_room(piece.length);
    int code = isal_deflate(stream);
    after_isal();
    if (code != COMP_OK || stream->avail_in || !stream->avail_out)
        return false;
    out->length += stream->total_out;
    return true;
}

static uint32_t gzip_crc(struct text piece) {
    uint32_t crc = crc32_gzip_refl(0, (const uint8_t *)piece.bytes, piece.length);
    after_isal();
    return crc;
}

static void free_deflater(void *state) {
    free(state);
}

#else

static bool deflate_step(struct compressor *compressor, struct text piece, struct buffer *out) {
    z_stream *stream = compressor->state;
    if (!stream) {
        stream = compressor->state = calloc(1, sizeof *stream);
        if (!stream || deflateInit2(stream, 1, Z_DEFLATED, -15, 8, Z_DEFAULT_STRATEGY) != Z_OK)
            return false;
    }
    char *room = buffer_room(out, deflate_room(piece.length));
    if (!room || deflateReset(stream) != Z_OK)
        return false;
    stream->next_in = (uint8_t *)piece.bytes;
    stream->avail_in = (uInt)piece.length;
    stream->next_out = (uint8_t *)room;
    stream->avail_out = (uInt)deflate_room(piece.length);
    if (deflate(stream, Z_FULL_FLUSH) != Z_OK || stream->avail_in || !stream->avail_out)
        return false;
    out->length += stream->total_out;
    return true;
}

static uint32_t gzip_crc(struct text piece) {
    return (uint32_t)crc32_z(0, (const uint8_t *)piece.bytes, piece.length);
}

static void free_deflater(void *state) {
    if (state)
        deflateEnd(state);
    free(state);
}

#endif

#ifdef HAVE_ZSTD
static bool zstd_step(struct compressor *compressor, struct text piece, struct buffer *out) {
    if (!compressor->state)
        compressor->state = ZSTD_createCCtx();
    size_t most = ZSTD_compressBound(piece.length);
    char *room = buffer_room(out, most);
    if (!compressor->state || !room)
        return false;
    size_t length = ZSTD_compressCCtx(compressor->state, room, most, piece.bytes, piece.length, 1);
    out->length += ZSTD_isError(length) ? 0 : length;
    return !ZSTD_isError(length);
}
#endif

struct digest compress_piece(struct compressor *compressor, struct text piece, struct buffer *out) {
#ifdef HAVE_ZSTD
    if (compressor->kind == COMPRESSION_ZSTD) {
        out->failed |= !zstd_step(compressor, piece, out);
        return (struct digest){0};
    }
#endif
    for (size_t at = 0; at < piece.length && !out->failed; at += MAX_STEP_BYTES) {
        size_t length = piece.length - at < MAX_STEP_BYTES ? piece.length - at : MAX_STEP_BYTES;
        out->failed |= !deflate_step(compressor, (struct text){piece.bytes + at, length}, out);
    }
    return (struct digest){gzip_crc(piece), piece.length};
}

void compressor_free(struct compressor *compressor) {
    if (compressor->kind == COMPRESSION_GZIP)
        free_deflater(compressor->state);
#ifdef HAVE_ZSTD
    if (compressor->kind == COMPRESSION_ZSTD)
        ZSTD_freeCCtx(compressor->state);
#endif
    compressor->state = NULL;
}

void digest_append(struct digest *whole, struct digest piece) {
    whole->crc = (uint32_t)crc32_combine(whole->crc, piece.crc, (z_off_t)piece.length);
    whole->length += piece.length;
}

void compress_opening(enum compression kind, struct buffer *out) {
    static const uint8_t gzip_header[] = {0x1f, 0x8b, Z_DEFLATED, 0, 0, 0, 0, 0, 0, 3};
    if (kind == COMPRESSION_GZIP)
        buffer_add(out, gzip_header, sizeof gzip_header);
}

void compress_closing(enum compression kind, struct digest whole, struct buffer *out) {
    static const uint8_t empty_last_block[] = {3, 0};
    const uint32_t trailer[] = {whole.crc, (uint32_t)whole.length};
    if (kind == COMPRESSION_GZIP) {
        buffer_add(out, empty_last_block, sizeof empty_last_block);
        buffer_add(out, trailer, sizeof trailer);
    }
}
