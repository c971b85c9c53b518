/* Finding the step that something happened in. */
#ifndef MODEL_STEPS_H
#define MODEL_STEPS_H

#include "model/model.h"

int steps_compare_parts(const void *a, const void *b);

/* The number of the step that `time` falls in, or -1. */
int64_t steps_number_at(const struct model *model, int64_t time);
/* The same as a row, or NO_ROW. */
uint32_t steps_row_at(const struct model *model, int64_t time);
/* The same by the steps of that process, or of its rank. */
uint32_t steps_row_in(const struct model *model, uint32_t pid, int64_t time);
/* The step in which the call's own process asked for it, or NO_ROW. */
uint32_t steps_row_of_call(const struct model *model, const struct api_call *call);

static inline uint32_t steps_row_on(const struct model *model, uint32_t thread, int64_t time) {
    return steps_row_in(model, model->threads.items[thread].pid, time);
}

#endif
