/* An analysed model seen as torch.profiler's events, one by one or in groups. */
#ifndef ANALYSE_EVENTS_H
#define ANALYSE_EVENTS_H

#include "model/model.h"

/* The texts that events have and the model's rows do not. */
struct event_names {
    uint32_t step, memory, out_of_memory;
};

struct event_names events_intern_names(struct model *model);

/* Ranges come first, then the memory events that no range owns. */
bool events_next(const struct model *model, const struct event_names *names, size_t *cursor,
                 struct opscope_event *event);

opscope_error *events_average(const struct model *model, const struct event_names *names,
                              const struct opscope_average_options *options,
                              opscope_average_visitor *visit, void *context);

/* The parts of an event that grouping needs. */

static inline uint32_t events_range_key(const struct model *model, const struct event_names *names,
                                        size_t row) {
    return model->ranges.flags[row] & RANGE_STEP ? names->step : model->ranges.name[row];
}

struct opscope_cost events_range_cost(const struct model *model, size_t row);
struct opscope_event events_from_range(const struct model *model, const struct event_names *names,
                                       size_t row);
struct opscope_event events_from_call(const struct model *model, size_t row);

#endif
