/* A run of bytes that belongs to someone else, and need have no terminator. */
#ifndef BASE_TEXT_H
#define BASE_TEXT_H

#include <stdbool.h>
#include <stdint.h>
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

/* Lists of words are separated by blanks. */
static inline bool text_is_one_of(struct text name, const char *words) {
    for (struct text rest = text_of(words); rest.bytes;)
        if (text_equals(name, text_take_item(&rest, ' ')))
            return true;
    return false;
}

static inline bool text_starts_with_one_of(struct text name, const char *words) {
    for (struct text rest = text_of(words); rest.bytes;) {
        struct text word = text_take_item(&rest, ' ');
        if (word.length <= name.length && text_equals(word, (struct text){name.bytes, word.length}))
            return true;
    }
    return false;
}

static inline bool text_ends_with_one_of(struct text name, const char *words) {
    for (struct text rest = text_of(words); rest.bytes;) {
        struct text word = text_take_item(&rest, ' ');
        if (word.length <= name.length &&
            text_equals(word, text_after(name, name.length - word.length)))
            return true;
    }
    return false;
}

static inline bool text_has_one_of(struct text name, const char *words) {
    for (struct text rest = text_of(words); rest.bytes;) {
        struct text word = text_take_item(&rest, ' ');
        if (memmem(name.bytes, name.length, word.bytes, word.length))
            return true;
    }
    return false;
}

/* Without the blanks and tabs at its ends. */
static inline struct text text_trim(struct text text) {
    while (text.length && (*text.bytes == ' ' || *text.bytes == '\t'))
        text = text_after(text, 1);
    while (text_ends_with(text, " ") || text_ends_with(text, "\t"))
        text.length--;
    return text;
}

/* The words that go with a count: plural(count, "file was", "files were"). */
static inline const char *plural(uint64_t count, const char *one, const char *many) {
    return count == 1 ? one : many;
}

/* Unlike isdigit(), it takes any char and asks no locale. */
static inline bool is_digit(char byte) {
    return (unsigned)(byte - '0') < 10;
}

/* One or more. A terminator, or another byte that is no digit, comes somewhere after them. */
static inline bool text_is_digits(struct text text) {
    return text.length && strspn(text.bytes, "0123456789") >= text.length;
}

#endif
