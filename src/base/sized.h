/* Structs that open with their own size, as passed by programs built against other releases. */
#ifndef BASE_SIZED_H
#define BASE_SIZED_H

#include "base/error.h"

#include <string.h>

/* Copies the members that both sides know, and zeroes the rest. `theirs` may be NULL. */
static inline void sized_copy_in(void *ours, size_t our_size, const void *theirs) {
    size_t their_size = theirs ? *(const size_t *)theirs : 0;
    memset(ours, 0, our_size);
    if (their_size)
        memcpy(ours, theirs, their_size < our_size ? their_size : our_size);
}

/* The same for options, where ignoring what was asked for would be wrong. */
static inline opscope_error *sized_read_options(void *ours, size_t our_size, const void *theirs) {
    sized_copy_in(ours, our_size, theirs);
    if (!theirs)
        return NULL;
    size_t their_size = *(const size_t *)theirs;
    if (their_size < sizeof(size_t))
        return error_new(EINVAL, "the options' size member is not set; set it to their sizeof");
    for (size_t at = our_size; at < their_size; at++)
        if (((const char *)theirs)[at])
            return error_new(EINVAL, "an option is newer than this library; upgrade opscope");
    return NULL;
}

/* Fills as much of the caller's struct as it has, leaving its size member alone. */
static inline void sized_copy_out(void *theirs, const void *ours, size_t our_size) {
    size_t their_size = *(size_t *)theirs;
    size_t common = their_size < our_size ? their_size : our_size;
    if (common > sizeof(size_t))
        memcpy((char *)theirs + sizeof(size_t), (const char *)ours + sizeof(size_t),
               common - sizeof(size_t));
}

#endif
