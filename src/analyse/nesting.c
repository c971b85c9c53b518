/* The tree of ranges on each thread, self times, and lanes for the ranges that fit no tree. */
#include "analyse/analyse.h"

#include <stdlib.h>

/* Looking at only some lanes keeps thousands of overlapping ranges from taking quadratic time. */
enum {
    LANES_TRIED = 64,
    /* In a longer run of detached ranges, `run_starts` has where the run starts, so that
     * looking for the tree's latest range does not go through them all. */
    SHORT_RUN = 16,

    /* At every such depth, a range is in `far_ancestors`, so that no walk visits each level. */
    LEVELS_PER_LEAP = 64,
};

struct lanes {
    size_t first; /* in the model's list */
    ARRAY(int64_t) ends;
    size_t next_to_try;
};

static bool assign_lane(struct model *model, struct lanes *lanes, uint32_t row) {
    const struct ranges *ranges = &model->ranges;
    size_t count = lanes->ends.count, lane = count;
    size_t from = count > LANES_TRIED ? lanes->next_to_try : 0;
    for (size_t tried = 0; tried < count && tried < LANES_TRIED && lane == count; tried++) {
        size_t candidate = (from + tried) % count;
        lanes->next_to_try = candidate + 1;
        if (lanes->ends.items[candidate] <= ranges->start[row])
            lane = candidate;
    }
    if (lane == count &&
        !(ARRAY_PUSH(lanes->ends, 0) && ARRAY_PUSH(model->lane_threads, ranges->thread[row])))
        return false;
    lanes->ends.items[lane] = ranges->end[row];
    return map_put(&model->range_lanes, row, 0, (uint32_t)(lanes->first + lane));
}

/* torch.profiler shows an operator that only calls itself, as with a scalar overload, as one. */
static void note_child(struct ranges *ranges, uint32_t parent, uint32_t child, uint32_t sibling) {
    if (sibling == NO_ROW && !(ranges->flags[child] & RANGE_HELD) &&
        ranges->name[child] == ranges->name[parent]) {
        ranges->flags[child] |= RANGE_MERGED;
        ranges->flags[parent] |= RANGE_ABSORBS;
    } else if (sibling != NO_ROW) {
        ranges->flags[sibling] &= (uint16_t)~RANGE_MERGED;
        ranges->flags[parent] &= (uint16_t)~RANGE_ABSORBS;
    }
}

/* The open ranges whose depth is a multiple of LEVELS_PER_LEAP. */
struct landings {
    ARRAY(uint32_t) rows;
};

/* The nth leads to the one whose number is n without its lowest bit. */
static bool add_landing(struct model *model, struct landings *landings, uint32_t row,
                        size_t number) {
    landings->rows.count = number;
    return ARRAY_PUSH(landings->rows, row) &&
           (!number ||
            map_put(&model->far_ancestors, row, 0, landings->rows.items[number & (number - 1)]));
}

static bool nest_thread(struct model *model, const struct thread *thread) {
    struct ranges *ranges = &model->ranges;
    struct lanes lanes = {.first = model->lane_threads.count};
    struct landings landings = {0};
    uint32_t last = NO_ROW; /* the latest range in the tree */
    uint32_t parent = NO_ROW, sibling = NO_ROW;
    size_t depth = 0; /* of the ranges that are open: `parent` and its ancestors */
    bool has_memory = true;
    for (uint32_t row = thread->first_range;
         has_memory && row < thread->first_range + thread->range_count; row++) {
        while (parent != NO_ROW && ranges->end[parent] <= ranges->start[row]) {
            depth--;
            sibling = parent;
            parent = ranges->parent[parent];
        }
        if (ranges->flags[row] & RANGE_ASYNC ||
            (parent != NO_ROW && ranges->end[row] > ranges->end[parent])) {
            ranges->flags[row] |= RANGE_DETACHED;
            ranges->parent[row] = NO_ROW;
            uint32_t run = last == NO_ROW ? thread->first_range : last + 1;
            has_memory = assign_lane(model, &lanes, row) &&
                         (row - run < SHORT_RUN || map_put(&model->run_starts, row, 0, run));
            continue;
        }
        int64_t duration = ranges->end[row] - ranges->start[row];
        ranges->parent[row] = parent;
        ranges->self[row] = duration;
        if (parent != NO_ROW) {
            ranges->self[parent] -= duration;
            if (!model->run.shows_every_range)
                note_child(ranges, parent, row, sibling);
        }
        has_memory =
            depth % LEVELS_PER_LEAP || add_landing(model, &landings, row, depth / LEVELS_PER_LEAP);
        last = parent = row;
        sibling = NO_ROW;
        depth++;
    }
    free(landings.rows.items);
    free(lanes.ends.items);
    return has_memory;
}

static bool link_twins(struct model *model) {
    struct thread *threads = model->threads.items;
    struct map firsts = {0};
    bool has_memory = true;
    for (uint32_t row = 0; has_memory && row < model->threads.count; row++) {
        uint32_t first = map_get(&firsts, threads[row].pid, threads[row].tid);
        threads[row].twin = first == NO_ROW ? row : threads[first].twin;
        if (first == NO_ROW)
            has_memory = map_put(&firsts, threads[row].pid, threads[row].tid, row);
        else
            threads[first].twin = row;
    }
    map_free(&firsts);
    return has_memory;
}

static int compare_holds(const void *a, const void *b) {
    return COMPARE(((const struct hold *)a)->range, ((const struct hold *)b)->range);
}

/* A trace can say anything, so a hold counts only if its holder comes first and contains it. */
static void check_holds(struct model *model) {
    struct ranges *ranges = &model->ranges;
    size_t count = model->holds.count;
    array_sort(model->holds.items, count, sizeof(struct hold), compare_holds);
    model->holds.count = 0;
    for (size_t at = 0; at < count; at++) {
        struct hold hold = model->holds.items[at];
        if (hold.holder >= hold.range ||
            ranges->thread[hold.holder] != ranges->thread[hold.range] ||
            ranges->end[hold.holder] < ranges->end[hold.range])
            continue;
        ranges->flags[hold.range] |= RANGE_HELD;
        model->holds.items[model->holds.count++] = hold;
    }
}

uint32_t nesting_find_holder(const struct model *model, uint32_t row) {
    const struct hold *hold = bsearch(&(struct hold){.range = row}, model->holds.items,
                                      model->holds.count, sizeof *hold, compare_holds);
    return hold->holder;
}

uint32_t nesting_range_around(const struct model *model, uint32_t row) {
    const struct ranges *ranges = &model->ranges;
    uint32_t around = nesting_range_at(model, ranges->thread[row], ranges->start[row]);
    while (around != NO_ROW && (around > row || ranges->end[around] < ranges->end[row]))
        around = ranges->parent[around];
    return around;
}

bool analyse_nesting(struct model *model) {
    struct ranges *ranges = &model->ranges;
    ranges->parent = array_new(ranges->count, sizeof *ranges->parent);
    ranges->self = array_new(ranges->count, sizeof *ranges->self);
    if (!ranges->parent || !ranges->self || !link_twins(model))
        return false;
    check_holds(model);
    for (size_t at = 0; at < model->threads.count; at++)
        if (!nest_thread(model, &model->threads.items[at]))
            return false;
    return true;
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
