/* A part of an analysed model, as a model for the timelines' writers and the tables. */
#ifndef ANALYSE_ANSWERS_CUT_H
#define ANALYSE_ANSWERS_CUT_H

#include "analyse/analyse.h"
#include "analyse/answers/durations.h"

struct selection {
    struct interval window; /* what reaches over its edges is clipped */
    /* If set, tasks are chosen by the number of their step, wherever they ran. */
    bool follows_steps;
    int64_t first_step, last_step;
    int64_t least_duration; /* but steps, and the launches of the tasks that stay, also stay */
};

struct cut {
    /* It shares texts, stacks and all else that it does not cut with the whole model, which must
     * outlive it. Its heaps, and the devices' times in its steps, are those of the whole. */
    struct model model;
    ARRAY(void *) owned;
    struct buffer note;
};

/* Free the cut even if this fails for lack of memory. */
bool cut_make(struct cut *cut, const struct model *whole, const struct selection *selection);
void cut_free(struct cut *cut);

/* Of the events in the selection's window. A block of memory lasts as long as it lives. */
void cut_count_durations(const struct model *model, const struct selection *selection,
                         struct durations *durations);

#endif
