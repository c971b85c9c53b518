#include "read/capture/fibers.h"

#include "read/capture/stream.h"

#include <stdlib.h>

/* Of several switches with no range between them, only the last counts. */
static void add_switch(struct stream *stream, size_t row, const uint64_t *fibers, size_t count) {
    struct fiber_log *log = &stream->capture->fibers;
    if (log->switches.count) {
        struct fiber_switch last = log->switches.items[log->switches.count - 1];
        if (last.thread == stream->thread && last.row == row) {
            log->fibers.count = last.first;
            log->switches.count--;
        }
    }
    struct fiber_switch entry = {stream->thread, (uint32_t)row, log->fibers.count, count};
    bool has_memory = true;
    for (size_t at = 0; at < count; at++)
        has_memory &= ARRAY_PUSH(log->fibers, fibers[at]);
    stream->capture->model->out_of_memory |= !has_memory || !ARRAY_PUSH(log->switches, entry);
    stream->has_switched = true;
}

void fibers_decode(struct stream *stream, struct payload *payload) {
    struct model *model = stream->capture->model;
    stream->fibers.count = 0;
    for (uint64_t count = payload_below(payload, CAPTURE_MAX_FIBERS + 1); count--;)
        model->out_of_memory |= !ARRAY_PUSH(stream->fibers, payload_number(payload));
    if (stream->has_reached_window && !payload->is_bad)
        add_switch(stream, model->ranges.count, stream->fibers.items, stream->fibers.count);
}

/* What ran around it at its begin is not known. If its fiber runs at the horizon, those outside
 * that one are taken to have run then too. */
void fibers_note_cut_range(struct stream *stream, uint64_t fiber) {
    size_t row = stream->capture->model->ranges.count - 1, depth = stream->fibers.count;
    while (depth && stream->fibers.items[depth - 1] != fiber)
        depth--;
    if (depth)
        add_switch(stream, row, stream->fibers.items, depth);
    else if (fiber || stream->has_switched)
        add_switch(stream, row, &fiber, 1);
}

void fibers_reach_window(struct stream *stream) {
    if (stream->fibers.count || stream->has_switched)
        add_switch(stream, stream->first_row, stream->fibers.items, stream->fibers.count);
}

/* The open ranges of each fiber form a stack. Rows count from the thread's first. */
struct sweep {
    struct model *model;
    uint32_t first;
    struct map tops;   /* from a fiber to its latest row, plus one */
    uint32_t *below;   /* by row: the one before it on its fiber's stack, or NO_ROW */
    uint32_t *parents; /* by row: the latest open range of the fibers that ran, or NO_ROW */
    const uint64_t *running;
    size_t running_count;
};

/* The fiber's innermost range that is open at the start of `row`. */
static uint32_t top_of(struct sweep *sweep, uint64_t fiber, uint32_t row) {
    const struct ranges *ranges = &sweep->model->ranges;
    uint32_t known = map_get(&sweep->tops, fiber, 0);
    if (known == NO_ROW)
        return NO_ROW;
    uint32_t top = known - 1;
    while (top != NO_ROW && ranges->end[sweep->first + top] <= ranges->start[sweep->first + row])
        top = sweep->below[top];
    if (top != known - 1)
        sweep->model->out_of_memory |= !map_put(&sweep->tops, fiber, 0, top + 1);
    return top;
}

/* A step holds for all fibers, whichever began it: it is never suspended, and has no holder. */
static bool is_step(const struct sweep *sweep, uint32_t row) {
    const struct model *model = sweep->model;
    return text_starts_with(model_text(model, model->ranges.name[sweep->first + row]), STEP_PREFIX);
}

static void suspend(struct sweep *sweep, uint64_t fiber, uint32_t row) {
    struct ranges *ranges = &sweep->model->ranges;
    /* Those below a suspended range were open then too. */
    for (uint32_t open = top_of(sweep, fiber, row);
         open != NO_ROW && !(ranges->flags[sweep->first + open] & RANGE_SUSPENDED);
         open = sweep->below[open]) {
        if (ranges->end[sweep->first + open] <= ranges->start[sweep->first + row] ||
            is_step(sweep, open))
            continue;
        ranges->flags[sweep->first + open] |= RANGE_SUSPENDED | RANGE_ASYNC;
        sweep->model->health[HEALTH_SUSPENDED_RANGES]++;
    }
}

static void switch_to(struct sweep *sweep, const uint64_t *fibers, size_t count, uint32_t row) {
    for (size_t old = 0; old < sweep->running_count; old++) {
        size_t at = 0;
        while (at < count && fibers[at] != sweep->running[old])
            at++;
        if (at == count)
            suspend(sweep, sweep->running[old], row);
    }
    sweep->running = fibers;
    sweep->running_count = count;
}

static void enter(struct sweep *sweep, uint32_t row) {
    struct model *model = sweep->model;
    sweep->parents[row] = NO_ROW;
    if (model->ranges.flags[sweep->first + row] & RANGE_ASYNC)
        return;
    for (size_t at = 0; at < sweep->running_count; at++) {
        uint32_t top = sweep->below[row] = top_of(sweep, sweep->running[at], row);
        if (top + 1 > sweep->parents[row] + 1 && !is_step(sweep, row))
            sweep->parents[row] = top;
    }
    model->out_of_memory |=
        !map_put(&sweep->tops, sweep->running[sweep->running_count - 1], 0, row + 1);
}

static void link_thread(const struct fiber_log *log, const struct fiber_switch *next,
                        const struct fiber_switch *end, struct model *model) {
    static const uint64_t first_fiber = 0;
    const struct thread *thread = &model->threads.items[next->thread];
    struct sweep sweep = {.model = model,
                          .first = thread->first_range,
                          .below = array_new(thread->range_count, sizeof(uint32_t)),
                          .parents = array_new(thread->range_count, sizeof(uint32_t)),
                          .running = &first_fiber,
                          .running_count = 1};
    model->out_of_memory |= !sweep.below || !sweep.parents;
    for (uint32_t row = 0; row < thread->range_count && !model->out_of_memory; row++) {
        for (; next < end && next->row <= sweep.first + row; next++)
            switch_to(&sweep, next->count ? log->fibers.items + next->first : &first_fiber,
                      next->count ? next->count : 1, row);
        enter(&sweep, row);
    }
    for (uint32_t row = 0; row < thread->range_count && !model->out_of_memory; row++) {
        uint32_t parent = sweep.parents[row];
        if (parent != NO_ROW && model->ranges.flags[sweep.first + parent] & RANGE_SUSPENDED)
            MODEL_PUSH(model, holds, (struct hold){sweep.first + row, sweep.first + parent});
    }
    map_free(&sweep.tops);
    free(sweep.below);
    free(sweep.parents);
}

void fibers_link_ranges(const struct fiber_log *log, struct model *model) {
    const struct fiber_switch *switches = log->switches.items;
    for (size_t first = 0, end = 0; first < log->switches.count; first = end) {
        while (end < log->switches.count && switches[end].thread == switches[first].thread)
            end++;
        if (switches[first].thread < model->threads.count)
            link_thread(log, switches + first, switches + end, model);
    }
}

void fibers_free(struct fiber_log *log) {
    free(log->switches.items);
    free(log->fibers.items);
}
