#include "analyse/answers/ranking.h"

#include <stdlib.h>

void ranking_add(struct ranking *ranking, uint32_t name, uint32_t detail, int64_t amount) {
    uint32_t row = map_get(&ranking->by_name, name, detail);
    if (row == NO_ROW)
        row = MAP_PUSH(&ranking->by_name, name, detail, ranking->rows,
                       (struct ranked){.name = name, .detail = detail});
    if (row == NO_ROW) {
        ranking->failed = true;
        return;
    }
    ranking->rows.items[row].count++;
    ranking->rows.items[row].amount += amount;
}

static int compare_amounts(const void *a, const void *b) {
    const struct ranked *left = a, *right = b;
    return left->amount != right->amount ? COMPARE(right->amount, left->amount)
           : left->name != right->name   ? COMPARE(left->name, right->name)
                                         : COMPARE(left->detail, right->detail);
}

bool ranking_finish(struct ranking *ranking) {
    array_sort(ranking->rows.items, ranking->rows.count, sizeof(struct ranked), compare_amounts);
    return !ranking->failed;
}

void ranking_free(struct ranking *ranking) {
    free(ranking->rows.items);
    map_free(&ranking->by_name);
}
