/* Numbering the collectives whose backend gives no sequence number. */
#include "analyse/analyse.h"

#include <stdlib.h>

static int compare_starts(const void *a, const void *b, void *ranges) {
    const int64_t *start = ((const struct ranges *)ranges)->start;
    return COMPARE(start[((const struct collective *)a)->range],
                   start[((const struct collective *)b)->range]);
}

static int compare_rows(const void *a, const void *b) {
    return COMPARE(((const struct collective *)a)->range, ((const struct collective *)b)->range);
}

bool analyse_collectives(struct model *model) {
    struct collective *collectives = model->collectives.items;
    size_t count = model->collectives.count;
    if (!count)
        return true;
    qsort_r(collectives, count, sizeof *collectives, compare_starts, &model->ranges);
    struct map counts = {0};
    bool has_memory = true;
    for (struct collective *each = collectives; has_memory && each < collectives + count; each++) {
        model->ranges.flags[each->range] |= RANGE_COLLECTIVE;
        /* Only two ranks take part in a send, so sends and receives are counted apart. */
        uint64_t process = model->threads.items[model->ranges.thread[each->range]].pid;
        uint64_t key = process << 1 | each->is_point_to_point;
        uint32_t before = map_get(&counts, key, each->group);
        uint32_t number = before == NO_ROW ? 1 : before + 1;
        has_memory = map_put(&counts, key, each->group, number);
        if (!each->has_sequence)
            each->sequence = number;
    }
    map_free(&counts);
    array_sort(collectives, count, sizeof *collectives, compare_rows);
    return has_memory;
}

const struct collective *collectives_find(const struct model *model, uint32_t range) {
    return bsearch(&(struct collective){.range = range}, model->collectives.items,
                   model->collectives.count, sizeof(struct collective), compare_rows);
}
