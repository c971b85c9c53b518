/* Telling the ranks apart in a file that holds several. */
#ifndef READ_RANKS_H
#define READ_RANKS_H

#include "model/model.h"

/* What the names of processes say of their ranks. Zero-initialise it. */
struct rank_labels {
    struct map by_pid;
    struct pool tags; /* those with several numbers count in the order in which they come */
};

/* Takes "[TP01] 123", "python (rank 1)" and the like, and "Python_1" if the pid ends in 1 too. */
void rank_labels_add(struct rank_labels *labels, struct model *model, uint64_t pid,
                     struct text name);
void rank_labels_free(struct rank_labels *labels);

/* Ascend's tool for merging writes the rank's digits after those of each pid. */
static inline uint64_t rank_suffix_scale(uint32_t rank) {
    uint64_t scale = 10;
    while (scale <= rank)
        scale *= 10;
    return scale;
}

/* Fills `process_ranks` if the processes are of more than one rank. Tracks have their pids. */
void ranks_find(struct model *model, const struct rank_labels *labels);

#endif
