/* The known names that are most like a mistyped one. */
#ifndef BASE_NEAREST_H
#define BASE_NEAREST_H

#include "base/buffer.h"

enum {
    MOST_NEAREST = 3
};

/* Set `wanted` and zero the rest. The names must outlive it. */
struct nearest {
    struct text wanted;
    struct near_name {
        const char *name;
        size_t distance;
    } best[MOST_NEAREST];
    size_t count;
};

void nearest_offer(struct nearest *nearest, const char *name);
/* Appends them as "a, b, c". */
void nearest_add_names(const struct nearest *nearest, struct buffer *out);

#endif
