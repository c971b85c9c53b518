#include "base/sort.h"

#include <string.h>

enum {
    SHORT_RUN = 24
};

static void insert_each(struct sort_key *keys, size_t count) {
    for (size_t next = 1; next < count; next++) {
        struct sort_key moved = keys[next];
        size_t place = next;
        for (; place && keys[place - 1].key > moved.key; place--)
            keys[place] = keys[place - 1];
        keys[place] = moved;
    }
}

/* Only the part of the left half that is out of place is moved, and only until it is used up. */
static void merge(struct sort_key *keys, size_t half, size_t count, struct sort_key *spare) {
    size_t out = half;
    while (out && keys[out - 1].key > keys[half].key)
        out--;
    size_t moved = half - out;
    memcpy(spare, keys + out, moved * sizeof *keys);
    for (size_t left = 0, right = half; left < moved;)
        keys[out++] =
            right < count && keys[right].key < spare[left].key ? keys[right++] : spare[left++];
}

static void sort_part(struct sort_key *keys, size_t count, struct sort_key *spare) {
    if (count <= SHORT_RUN) {
        insert_each(keys, count);
        return;
    }
    sort_part(keys, count / 2, spare);
    sort_part(keys + count / 2, count - count / 2, spare);
    merge(keys, count / 2, count, spare);
}

bool sort_keys(struct sort_key *keys, size_t count) {
    AUTO_FREE struct sort_key *spare = NULL;
    if (!array_resize(&spare, count / 2 + 1, sizeof *spare))
        return false;
    sort_part(keys, count, spare);
    return true;
}

bool sort_spans(struct sort_key *keys, size_t count,
                int64_t (*end_of)(const void *context, const struct sort_key *span),
                const void *context) {
    bool has_memory = sort_keys(keys, count);
    for (size_t first = 0, after = 0; has_memory && first < count; first = after) {
        while (after < count && keys[after].key == keys[first].key)
            after++;
        if (after - first == 1)
            continue;
        for (size_t at = first; at < after; at++)
            keys[at].key = ~end_of(context, &keys[at]);
        has_memory = sort_keys(keys + first, after - first);
    }
    return has_memory;
}

/* The items are placed from one end, so those that move towards the other end would be overwritten
 * first, and are set aside. Of the two ends, that one is taken which sets aside fewer: at most half
 * of the items, and few where they are nearly in order. Following the permutation's cycles needs no
 * memory, but waits for each item to come from it before asking for the next. */
static bool apply_in_place(char *items, size_t size, const struct sort_key *keys, size_t count) {
    size_t rising = 0, falling = 0;
    for (size_t at = 0; at < count; at++) {
        rising += keys[at].row < at;
        falling += keys[at].row > at;
    }
    if (!rising)
        return true;
    bool is_upward = rising < falling;
    AUTO_FREE char *spare = NULL;
    if (!array_resize(&spare, is_upward ? rising : falling, size))
        return false;
    char *next = spare;
    for (size_t step = 0; step < count; step++) {
        size_t at = is_upward ? step : count - 1 - step, from = keys[at].row;
        if (is_upward ? from < at : from > at)
            next = mempcpy(next, items + from * size, size);
    }
    next = spare;
    for (size_t step = 0; step < count; step++) {
        size_t at = is_upward ? step : count - 1 - step, from = keys[at].row;
        bool is_set_aside = is_upward ? from < at : from > at;
        if (from != at)
            memcpy(items + at * size, is_set_aside ? next : items + from * size, size);
        next += is_set_aside ? size : 0;
    }
    return true;
}

bool sort_apply(void *items, size_t item_size, const struct sort_key *keys, size_t count) {
    if (item_size != 1 && item_size != 4 && item_size != 8)
        return apply_in_place(items, item_size, keys, count);
    AUTO_FREE void *sorted = NULL;
    if (!array_resize(&sorted, count, item_size))
        return false;
#define GATHER(type)                                                                               \
    for (size_t at = 0; item_size == sizeof(type) && at < count; at++)                             \
    ((type *)sorted)[at] = ((const type *)items)[keys[at].row]
    GATHER(uint8_t);
    GATHER(uint32_t);
    GATHER(uint64_t);
    if (count)
        memcpy(items, sorted, count * item_size);
    return true;
}

static int64_t key_at(const char *member) {
    int64_t key;
    memcpy(&key, member, sizeof key);
    return key;
}

bool sort_items(void *items, size_t count, size_t item_size, size_t key_offset) {
    size_t in_order = 1;
    while (in_order < count && key_at((char *)items + (in_order - 1) * item_size + key_offset) <=
                                   key_at((char *)items + in_order * item_size + key_offset))
        in_order++;
    if (in_order >= count)
        return true;
    AUTO_FREE struct sort_key *keys = array_new(count, sizeof *keys);
    for (uint32_t row = 0; keys && row < count; row++)
        keys[row] = (struct sort_key){key_at((char *)items + row * item_size + key_offset), row, 0};
    return keys && sort_keys(keys, count) && sort_apply(items, item_size, keys, count);
}

static int compare_integers(const void *a, const void *b) {
    return COMPARE(*(const int64_t *)a, *(const int64_t *)b);
}

int64_t lower_median(int64_t *values, size_t count) {
    array_sort(values, count, sizeof *values, compare_integers);
    return values[(count - 1) / 2];
}
