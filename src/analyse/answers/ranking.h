/* Adding up amounts by name, to find the largest. Zero-initialise it. */
#ifndef ANALYSE_ANSWERS_RANKING_H
#define ANALYSE_ANSWERS_RANKING_H

#include "base/map.h"

struct ranked {
    uint32_t name, detail; /* a row for each pair; `name` is a text */
    uint64_t count;
    int64_t amount;
};

struct ranking {
    ARRAY(struct ranked) rows;
    struct map by_name;
    bool failed; /* for lack of memory */
};

void ranking_add(struct ranking *ranking, uint32_t name, uint32_t detail, int64_t amount);
/* Puts the largest first. Nothing can be added afterwards. False if the ranking has failed. */
bool ranking_finish(struct ranking *ranking);
void ranking_free(struct ranking *ranking);

#endif
