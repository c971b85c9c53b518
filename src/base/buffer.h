/* A growable run of bytes. A failure to grow is remembered, so callers check once at the end. */
#ifndef BASE_BUFFER_H
#define BASE_BUFFER_H

#include "base/array.h"

#include <string.h>

struct text {
    const char *bytes;
    size_t length;
};

static inline struct text text_of(const char *terminated) {
    return (struct text){terminated ? terminated : "", terminated ? strlen(terminated) : 0};
}

static inline bool text_equals(struct text a, struct text b) {
    return a.length == b.length && (!a.length || memcmp(a.bytes, b.bytes, a.length) == 0);
}

static inline bool text_is(struct text text, const char *terminated) {
    return text_equals(text, (struct text){terminated, strlen(terminated)});
}

static inline struct text text_after(struct text text, size_t skipped) {
    return (struct text){text.bytes + skipped, text.length - skipped};
}

/* Takes what precedes the next separator off `rest`. After the last item, `rest->bytes` is NULL. */
static inline struct text text_take_item(struct text *rest, char separator) {
    struct text item = *rest;
    const char *found = item.length ? memchr(item.bytes, separator, item.length) : NULL;
    if (found)
        item.length = (size_t)(found - item.bytes);
    *rest = found ? text_after(*rest, item.length + 1) : (struct text){0};
    return item;
}

static inline bool text_starts_with(struct text text, const char *prefix) {
    size_t length = strlen(prefix);
    return text.length >= length && memcmp(text.bytes, prefix, length) == 0;
}

static inline bool text_ends_with(struct text text, const char *suffix) {
    size_t length = strlen(suffix);
    return text.length >= length && memcmp(text.bytes + text.length - length, suffix, length) == 0;
}

struct buffer {
    char *bytes;
    size_t length, capacity;
    bool failed;
};

char *buffer_grow(struct buffer *buffer, size_t extra);
void buffer_free(struct buffer *buffer);
void buffer_printf(struct buffer *buffer, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Room for `extra` bytes at the end, or NULL. The caller then adds to `length`. */
static inline char *buffer_room(struct buffer *buffer, size_t extra) {
    if (LIKELY(extra < buffer->capacity - buffer->length))
        return buffer->bytes + buffer->length;
    return buffer_grow(buffer, extra);
}

static inline void buffer_add(struct buffer *buffer, const void *bytes, size_t length) {
    char *room = buffer_room(buffer, length);
    if (LIKELY(room)) {
        memcpy(room, bytes, length);
        buffer->length += length;
    }
}

static inline void buffer_add_text(struct buffer *buffer, struct text text) {
    buffer_add(buffer, text.bytes, text.length);
}

static inline void buffer_add_string(struct buffer *buffer, const char *terminated) {
    buffer_add(buffer, terminated, strlen(terminated));
}

static inline void buffer_add_char(struct buffer *buffer, char character) {
    buffer_add(buffer, &character, 1);
}

static inline struct text buffer_text(const struct buffer *buffer) {
    return (struct text){buffer->bytes ? buffer->bytes : "", buffer->length};
}

#endif
