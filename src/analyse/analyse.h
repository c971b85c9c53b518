/* Filling the derived parts of a model. */
#ifndef ANALYSE_ANALYSE_H
#define ANALYSE_ANALYSE_H

#include "model/model.h"

/* Runs every pass, once, after all sources have been read. */
opscope_error *analyse(struct model *model);

/* The passes, in the order in which they need each other. False if there is no memory. */
bool analyse_nesting(struct model *model);
bool analyse_steps(struct model *model);
bool analyse_autograd(struct model *model);
bool analyse_modules(struct model *model);
bool analyse_collectives(struct model *model);
bool analyse_memory(struct model *model);
bool analyse_flops(struct model *model);

/* The innermost range of the thread's tree with start <= time < end, or NO_ROW. */
uint32_t nesting_range_at(const struct model *model, uint32_t thread, int64_t time);

struct interval {
    int64_t start, end;
};

/* A call that begins or ends a range overlaps it only in part, which no timeline can draw. This is
 * the longest piece of the call that nests with all ranges. */
struct interval nesting_fit_call(const struct model *model, const struct call *call);

/* The number of the step that `time` falls in, or -1. */
int64_t steps_number_at(const struct model *model, int64_t time);
/* For a range with RANGE_COLLECTIVE. */
const struct collective *collectives_find(const struct model *model, uint32_t range);

#endif
