#include "base/array.h"

#include <stdlib.h>
#include <string.h>

bool array_resize(void *items, size_t count, size_t item_size) {
    void *old;
    memcpy(&old, items, sizeof old);
    void *resized = reallocarray(old, count ? count : 1, item_size);
    if (!resized)
        return false;
    memcpy(items, &resized, sizeof resized);
    return true;
}

bool array_grow(void *items, size_t *capacity, size_t needed, size_t item_size) {
    size_t grown = *capacity < 8 ? 16 : *capacity * 2;
    if (grown < needed)
        grown = needed;
    if (needed >= NO_ROW || !array_resize(items, grown, item_size))
        return false;
    *capacity = grown < NO_ROW ? grown : NO_ROW - 1;
    return true;
}

void *array_new(size_t count, size_t item_size) {
    return calloc(count ? count : 1, item_size);
}

void array_sort(void *items, size_t count, size_t item_size,
                int (*compare)(const void *, const void *)) {
    if (count > 1)
        qsort(items, count, item_size, compare);
}
