/* Dividing a device's time into computing, communication and free time. */
#ifndef ANALYSE_OVERLAPS_H
#define ANALYSE_OVERLAPS_H

#include "model/model.h"

/* Takes a device's kernels in order of start, and reports the unions that they form. Set the first
 * two members and zero the rest. */
struct overlap_sweep {
    const struct model *model;
    /* The sweep may be the first member of what this needs. */
    void (*found)(void *sweep, enum overlap_kind kind, int64_t start, int64_t end);
    bool has_begun;
    int64_t now;   /* exposed and free time have been reported up to here */
    int64_t reach; /* the latest end of any task */
    struct interval open[OVERLAP_KIND_COUNT];
};

/* A task that is no kernel only widens the time that is divided. */
void overlap_sweep_add(struct overlap_sweep *sweep, const struct task *kernel);
void overlap_sweep_finish(struct overlap_sweep *sweep);

#endif
