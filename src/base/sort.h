/* A stable sort of rows by time, which is quick on the nearly sorted rows of real profiles. */
#ifndef BASE_SORT_H
#define BASE_SORT_H

#include "base/array.h"

struct sort_key {
    int64_t key;
    uint32_t row;
    uint32_t payload; /* the caller's */
};

/* False if there is no memory. */
bool sort_keys(struct sort_key *keys, size_t count);
/* Rearranges `count` items so that the one at keys[i].row comes at i. */
bool sort_apply(void *items, size_t item_size, const struct sort_key *keys, size_t count);
/* Sorts structs by their int64_t member at `key_offset`. */
bool sort_items(void *items, size_t count, size_t item_size, size_t key_offset);

/* How many of the sorted keys are at most `key`. */
static inline size_t sort_count_up_to(const struct sort_key *keys, size_t count, int64_t key) {
    size_t below = 0;
    while (below < count) {
        size_t middle = below + (count - below) / 2;
        if (keys[middle].key <= key)
            below = middle + 1;
        else
            count = middle;
    }
    return below;
}

#define SORT_BY(array, member)                                                                     \
    sort_items((array).items, (array).count, sizeof *(array).items,                                \
               offsetof(__typeof__(*(array).items), member))

#endif
