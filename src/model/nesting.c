#include "model/nesting.h"

#include <stdlib.h>

int nesting_compare_holds(const void *a, const void *b) {
    return COMPARE(((const struct hold *)a)->range, ((const struct hold *)b)->range);
}

uint32_t nesting_find_holder(const struct model *model, uint32_t row) {
    const struct hold *hold = bsearch(&(struct hold){.range = row}, model->holds.items,
                                      model->holds.count, sizeof *hold, nesting_compare_holds);
    return hold->holder;
}

uint32_t nesting_range_around(const struct model *model, uint32_t row) {
    const struct ranges *ranges = &model->ranges;
    uint32_t around = nesting_range_at(model, ranges->thread[row], ranges->start[row]);
    while (around != NO_ROW && (around > row || ranges->end[around] < ranges->end[row]))
        around = ranges->parent[around];
    return around;
}

/* It runs for each API call and memory event, so its search has no branch to mispredict. */
uint32_t nesting_first_after(const struct model *model, const struct thread *thread, int64_t time) {
    uint32_t after = thread->first_range;
    for (uint32_t count = thread->range_count; count;) {
        uint32_t half = count / 2;
        bool has_begun = model->ranges.start[after + half] <= time;
        after += has_begun ? half + 1 : 0;
        count = has_begun ? count - half - 1 : half;
    }
    return after;
}

uint32_t nesting_range_at(const struct model *model, uint32_t thread, int64_t time) {
    const struct ranges *ranges = &model->ranges;
    uint32_t first = model->threads.items[thread].first_range;
    uint32_t after = nesting_first_after(model, &model->threads.items[thread], time);
    while (after > first && ranges->flags[after - 1] & RANGE_DETACHED) {
        uint32_t run = map_get(&model->run_starts, after - 1, 0);
        after = run == NO_ROW ? after - 1 : run;
    }
    uint32_t row = after > first ? after - 1 : NO_ROW;
    for (size_t steps = 0; row != NO_ROW && ranges->end[row] <= time; steps++) {
        uint32_t far = steps < LEVELS_PER_LEAP ? NO_ROW : map_get(&model->far_ancestors, row, 0);
        row = far != NO_ROW && ranges->end[far] <= time ? far : ranges->parent[row];
    }
    return row;
}

uint32_t nesting_range_in_any_source(const struct model *model, uint32_t thread, int64_t time) {
    uint32_t entry = thread, row;
    do {
        row = nesting_range_at(model, entry, time);
        entry = model->threads.items[entry].twin;
    } while (row == NO_ROW && entry != thread);
    return row;
}

static void keep_longer(struct interval *longest, int64_t start, int64_t end) {
    if (end - start > longest->end - longest->start)
        *longest = (struct interval){start, end};
}

struct interval nesting_fit_call(const struct model *model, const struct call *call) {
    const struct ranges *ranges = &model->ranges;
    struct interval longest = {call->start, call->start}, rest = {call->start, call->end};
    /* Cut at the ends of the ranges that it begins in, and the starts of those that it ends in. */
    for (uint32_t row = nesting_range_at(model, call->thread, call->start);
         row != NO_ROW && ranges->end[row] < call->end; row = ranges->parent[row]) {
        keep_longer(&longest, rest.start, ranges->end[row]);
        rest.start = ranges->end[row];
    }
    for (uint32_t row = nesting_range_at(model, call->thread, call->end);
         row != NO_ROW && ranges->start[row] > call->start; row = ranges->parent[row]) {
        keep_longer(&longest, ranges->start[row], rest.end);
        rest.end = ranges->start[row];
    }
    keep_longer(&longest, rest.start, rest.end);
    return longest;
}
