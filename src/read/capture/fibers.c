#include "read/capture/fibers.h"

#include "base/sort.h"
#include "read/capture/stream.h"

#include <opscope/record.h>
#include <stdlib.h>

static const uint64_t first_fiber = 0;

static void add_switch(struct stream *stream, size_t row, const uint64_t *fibers, size_t count,
                       int64_t until) {
    struct fiber_log *log = &stream->capture->fibers;
    struct fiber_switch entry = {stream->thread,    (uint32_t)row,       log->fibers.count,
                                 count ? count : 1, stream->fibers_seen, until,
                                 NOT_ENDED};
    bool has_memory = true;
    for (size_t at = 0; at < entry.count; at++)
        has_memory &= ARRAY_PUSH(log->fibers, count ? fibers[at] : first_fiber);
    stream->capture->model->out_of_memory |= !has_memory || !ARRAY_PUSH(log->switches, entry);
    stream->has_switched = true;
}

void fibers_decode(struct stream *stream, struct payload *payload) {
    struct model *model = stream->capture->model;
    stream->fibers.count = 0;
    for (uint64_t count = payload_below(payload, CAPTURE_MAX_FIBERS + 1); count--;)
        model->out_of_memory |= !ARRAY_PUSH(stream->fibers, payload_number(payload));
    size_t segment = stream->time_segment;
    uint64_t later = payload_left(payload) ? payload_below(payload, UINT64_MAX - stream->ticks) : 0;
    int64_t seen = timebase_ns(&stream->capture->timebase, &segment, stream->ticks + later);
    /* It follows the last record, and the last switch, which a chunk's opening repeats. */
    stream->last_switch = time_most(stream->last_switch, time_most(seen, stream->time + 1));
    if (stream->has_reached_window && !payload->is_bad)
        add_switch(stream, model->ranges.count, stream->fibers.items, stream->fibers.count,
                   stream->last_switch);
}

void fibers_note_doubts(struct stream *stream, uint64_t flags) {
    struct model *model = stream->capture->model;
    struct doubted_range range = {(uint32_t)model->ranges.count - 1,
                                  flags >> BEGIN_DOUBTS_SHIFT &
                                      (OPSCOPE_DOUBT_SWITCHES | OPSCOPE_DOUBT_ENDING_FIBER)};
    if (range.doubts)
        model->out_of_memory |= !ARRAY_PUSH(stream->capture->fibers.doubted, range);
}

/* What ran around it at its begin is not known. If its fiber runs at the horizon, those outside
 * that one are taken to have run then too. */
void fibers_note_cut_range(struct stream *stream, uint64_t fiber) {
    size_t row = stream->capture->model->ranges.count - 1, depth = stream->fibers.count;
    while (depth && stream->fibers.items[depth - 1] != fiber)
        depth--;
    if (depth)
        add_switch(stream, row, stream->fibers.items, depth, 0);
    else if (fiber || stream->has_switched)
        add_switch(stream, row, &fiber, 1, 0);
}

void fibers_reach_window(struct stream *stream) {
    if (stream->fibers.count || stream->has_switched)
        add_switch(stream, stream->first_row, stream->fibers.items, stream->fibers.count, 0);
}

/* Nothing tells whether the fibers of its last record ran on. */
void fibers_end_stream(struct stream *stream) {
    if (stream->has_switched)
        add_switch(stream, stream->capture->model->ranges.count, NULL, 0, NOT_ENDED);
}

/* The thread's first switch that was seen after that time, or else whatever follows its last. */
static size_t find_switch(const struct fiber_log *log, uint32_t thread, int64_t time) {
    size_t first = 0;
    for (size_t end = log->switches.count; first < end;) {
        size_t middle = first + (end - first) / 2;
        const struct fiber_switch *entry = &log->switches.items[middle];
        if (entry->thread < thread || (entry->thread == thread && entry->until <= time))
            first = middle + 1;
        else
            end = middle;
    }
    return first;
}

/* Nothing looks for a switch before an API call, so any of several sets of fibers may have made it.
 */
static void note_work(struct fiber_log *log, uint32_t thread, int64_t time) {
    struct fiber_switch *switches = log->switches.items;
    size_t at = find_switch(log, thread, time);
    for (at -= at && switches[at - 1].thread == thread;
         at < log->switches.count && switches[at].thread == thread && switches[at].after < time;
         at++)
        switches[at].work = time_least(switches[at].work, time);
}

static bool runs(const struct fiber_log *log, const struct fiber_switch *entry, uint64_t fiber) {
    for (size_t at = 0; at < entry->count; at++)
        if (log->fibers.items[entry->first + at] == fiber)
            return true;
    return false;
}

/* What the sweep knows of a range. Its rows count from the thread's first. */
struct place {
    uint32_t below;  /* the one before it on its fiber's stack, or NO_ROW */
    uint32_t parent; /* the latest open range of the fibers that ran, or NO_ROW */
    int64_t until;   /* it is no parent from then on */
    uint32_t doubts;
};

/* The open ranges of each fiber form a stack. */
struct sweep {
    struct model *model;
    const struct fiber_log *log;
    uint32_t thread, first;
    struct map tops; /* from a fiber to its latest row, plus one */
    struct place *places;
    const uint64_t *running;
    size_t running_count;
};

/* A step holds for all fibers, whichever began it: it is never suspended, and has no holder. */
static bool is_step(const struct sweep *sweep, uint32_t row) {
    const struct model *model = sweep->model;
    return text_starts_with(model_range_name(model, sweep->first + row), STEP_PREFIX);
}

static bool is_suspended(const struct sweep *sweep, uint32_t row) {
    return sweep->model->ranges.flags[sweep->first + row] & RANGE_SUSPENDED;
}

static void suspend_if_open(struct sweep *sweep, uint32_t row, int64_t time) {
    struct model *model = sweep->model;
    if (model->ranges.end[sweep->first + row] > time && !is_suspended(sweep, row) &&
        !is_step(sweep, row)) {
        model->ranges.flags[sweep->first + row] |= RANGE_SUSPENDED | RANGE_ASYNC;
        model->health[HEALTH_SUSPENDED_RANGES]++;
    }
}

/* The fiber's innermost range that is a parent at that time. */
static uint32_t top_of(struct sweep *sweep, uint64_t fiber, int64_t time) {
    uint32_t known = map_get(&sweep->tops, fiber, 0);
    if (known == NO_ROW)
        return NO_ROW;
    uint32_t top = known - 1;
    for (; top != NO_ROW && sweep->places[top].until <= time; top = sweep->places[top].below)
        suspend_if_open(sweep, top, time);
    if (top != known - 1)
        sweep->model->out_of_memory |= !map_put(&sweep->tops, fiber, 0, top + 1);
    return top;
}

static void switch_to(struct sweep *sweep, const struct fiber_switch *entry, int64_t time) {
    for (size_t at = 0; at < sweep->running_count; at++) {
        uint32_t open = top_of(sweep, sweep->running[at], time);
        if (runs(sweep->log, entry, sweep->running[at]))
            continue;
        /* Those below a suspended range were open then too. */
        for (; open != NO_ROW && !is_suspended(sweep, open); open = sweep->places[open].below)
            suspend_if_open(sweep, open, time);
    }
    sweep->running = sweep->log->fibers.items + entry->first;
    sweep->running_count = entry->count;
}

/* A later fiber may get the id of one that has ended. So a range that is not sure to end in its own
 * fiber is a parent only until that first stops running. */
static int64_t parent_until(const struct sweep *sweep, uint64_t fiber, uint32_t row,
                            const struct fiber_switch *next, const struct fiber_switch *end) {
    const struct ranges *ranges = &sweep->model->ranges;
    int64_t time = ranges->end[sweep->first + row];
    if (fiber == first_fiber || next == end || next->until > time || is_step(sweep, row))
        return time;
    size_t after = find_switch(sweep->log, sweep->thread, time);
    if (!(ranges->flags[sweep->first + row] & RANGE_OPEN) &&
        !(sweep->places[row].doubts & OPSCOPE_DOUBT_ENDING_FIBER) && after &&
        runs(sweep->log, &sweep->log->switches.items[after - 1], fiber))
        return time;
    while (next < end && runs(sweep->log, next, fiber))
        next++;
    return next < end ? time_least(next->until, time) : time;
}

static void enter(struct sweep *sweep, uint32_t row, const struct fiber_switch *next,
                  const struct fiber_switch *end) {
    struct model *model = sweep->model;
    struct place *place = &sweep->places[row];
    place->parent = NO_ROW;
    if (model->ranges.flags[sweep->first + row] & RANGE_ASYNC &&
        !(place->doubts & OPSCOPE_DOUBT_SWITCHES))
        return;
    for (size_t at = 0; at < sweep->running_count; at++) {
        place->below = top_of(sweep, sweep->running[at], model->ranges.start[sweep->first + row]);
        if (place->below + 1 > place->parent + 1 && !is_step(sweep, row))
            place->parent = place->below;
    }
    uint64_t fiber = sweep->running[sweep->running_count - 1];
    place->until = parent_until(sweep, fiber, row, next, end);
    model->out_of_memory |= !map_put(&sweep->tops, fiber, 0, row + 1);
}

struct times {
    ARRAY(struct sort_key) keys;
};

static bool has_time_in(const struct times *times, int64_t from, int64_t to) {
    size_t before = sort_count_up_to(times->keys.items, times->keys.count, from);
    return before < times->keys.count && times->keys.items[before].key < to;
}

/* Whether one of the calls came while no operator or other range inside this one was open. */
static bool has_own_call(const struct sweep *sweep, uint32_t row, const struct times *calls) {
    const struct ranges *ranges = &sweep->model->ranges;
    int64_t from = ranges->start[sweep->first + row], end = ranges->end[sweep->first + row];
    for (uint32_t inner = row + 1; inner < sweep->model->threads.items[sweep->thread].range_count &&
                                   ranges->start[sweep->first + inner] < end;
         inner++) {
        if (ranges->flags[sweep->first + inner] & RANGE_ASYNC || is_step(sweep, inner))
            continue;
        if (has_time_in(calls, from, ranges->start[sweep->first + inner]))
            return true;
        from = time_most(from, ranges->end[sweep->first + inner]);
    }
    return has_time_in(calls, from, end);
}

/* Inner ranges come first, since the calls of one that is suspended fall to the range around it.
 * One that ended on another thread has surely waited. */
static void suspend_for_unseen_switches(struct sweep *sweep, uint32_t count) {
    struct model *model = sweep->model;
    struct times calls = {0};
    for (size_t at = sweep->log->first_api_call; at < model->api_calls.count; at++)
        if (model->api_calls.items[at].thread == sweep->thread)
            model->out_of_memory |=
                !ARRAY_PUSH(calls.keys, (struct sort_key){.key = model->api_calls.items[at].start});
    model->out_of_memory |= !SORT_KEYS(calls.keys);
    for (uint32_t row = count; row--;)
        if (sweep->places[row].doubts & OPSCOPE_DOUBT_SWITCHES &&
            (model->ranges.flags[sweep->first + row] & RANGE_ASYNC ||
             (calls.keys.count && has_own_call(sweep, row, &calls))))
            suspend_if_open(sweep, row, model->ranges.start[sweep->first + row]);
    free(calls.keys.items);
}

/* A switch counts only if work follows: a range, an API call or a memory event. */
static void link_thread(const struct fiber_log *log, const struct fiber_switch *next,
                        const struct fiber_switch *end, struct model *model) {
    const struct thread *thread = &model->threads.items[next->thread];
    struct sweep sweep = {.model = model,
                          .log = log,
                          .thread = next->thread,
                          .first = thread->first_range,
                          .places = array_new(thread->range_count, sizeof(struct place)),
                          .running = &first_fiber,
                          .running_count = 1};
    model->out_of_memory |= !sweep.places;
    uint32_t doubts = 0;
    FOR_EACH_WHILE (range, log->doubted, sweep.places)
        if (range->row - sweep.first < thread->range_count)
            doubts |= sweep.places[range->row - sweep.first].doubts = range->doubts;
    for (uint32_t row = 0; row <= thread->range_count && !model->out_of_memory; row++) {
        bool has_range = row < thread->range_count;
        for (; next < end && next->row <= sweep.first + row; next++) {
            bool is_last = has_range && (next + 1 == end || next[1].row > sweep.first + row);
            int64_t work = time_least(next->work,
                                      is_last ? model->ranges.start[sweep.first + row] : NOT_ENDED);
            if (work != NOT_ENDED)
                switch_to(&sweep, next, work);
        }
        if (has_range)
            enter(&sweep, row, next, end);
    }
    if (doubts & OPSCOPE_DOUBT_SWITCHES)
        suspend_for_unseen_switches(&sweep, thread->range_count);
    for (uint32_t row = 0; row < thread->range_count && !model->out_of_memory; row++) {
        uint32_t parent = sweep.places[row].parent;
        if (parent != NO_ROW && is_suspended(&sweep, parent))
            MODEL_PUSH(model, holds, (struct hold){sweep.first + row, sweep.first + parent});
    }
    map_free(&sweep.tops);
    free(sweep.places);
}

void fibers_link_ranges(struct fiber_log *log, struct model *model) {
    if (!log->switches.count)
        return;
    for (size_t row = log->first_api_call; row < model->api_calls.count; row++)
        note_work(log, model->api_calls.items[row].thread, model->api_calls.items[row].start);
    for (size_t row = log->first_memory_event; row < model->memory.count; row++)
        note_work(log, model->memory.items[row].thread, model->memory.items[row].time);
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
    free(log->doubted.items);
}
