/* How a rank with no device spent its steps. Its main thread's operators stand for kernels. */
#include "cluster/rank.h"

#include <stdlib.h>

enum activity {
    IN_STEP,
    LOADING,
    COLLECTING_GARBAGE,
    COMPUTING,
    COMMUNICATING,
    ACTIVITY_COUNT,
};

/* `row` is an activity, and `payload` whether it begins. */
struct edges {
    struct sort_key *items;
    size_t count, capacity;
    bool failed;
};

bool range_computes(const struct model *model, size_t row) {
    /* These wrap other operators, and may wait for a collective. */
    static const char *const wrappers[] = {"autograd::", "torch::", "c10d", "_c10d", "_dtensor"};
    struct text name = model_text(model, model->ranges.name[row]);
    if (model->ranges.scope[row] != OPSCOPE_SCOPE_OPERATOR || !strstr(name.bytes, "::") ||
        model->ranges.flags[row] & RANGE_DETACHED)
        return false;
    for (size_t at = 0; at < COUNT_OF(wrappers); at++)
        if (text_starts_with(name, wrappers[at]))
            return false;
    return true;
}

static void add_span(struct edges *edges, enum activity activity, int64_t start, int64_t end) {
    edges->failed |= !ARRAY_PUSH(*edges, (struct sort_key){start, activity, true}) ||
                     !ARRAY_PUSH(*edges, (struct sort_key){time_most(start, end), activity, false});
}

static void add_activities(const struct reduction *reduction, struct edges *edges) {
    const struct summary *summary = reduction->summary;
    const struct model *model = reduction->model;
    for (size_t at = 0; at < summary->main_stalls.count; at++) {
        const struct stall *stall = &summary->main_stalls.items[at];
        if (stall->cause == CAUSE_DATA_LOADING || stall->cause == CAUSE_GARBAGE_COLLECTION)
            add_span(edges, stall->cause == CAUSE_DATA_LOADING ? LOADING : COLLECTING_GARBAGE,
                     stall->start, stall->end);
    }
    for (size_t at = 0; at < reduction->rank.collectives.count; at++)
        add_span(edges, COMMUNICATING, reduction->rank.collectives.items[at].start,
                 reduction->rank.collectives.items[at].end);
    if (summary->main_thread == NO_ROW)
        return;
    const struct thread *main = &model->threads.items[summary->main_thread];
    int64_t reach = INT64_MIN;
    for (size_t row = main->first_range; row < main->first_range + main->range_count; row++)
        if (model->ranges.start[row] >= reach && range_computes(model, row))
            add_span(edges, COMPUTING, model->ranges.start[row], reach = model->ranges.end[row]);
}

/* Without steps, what lies outside the collectives is start-up, whose length means nothing. */
static struct period trimmed(const struct rank *rank, struct period period) {
    if (period.number < 0 && rank->collectives.count > 1) {
        period.start = rank->collectives.items[0].end;
        period.end = rank->collectives.items[rank->collectives.count - 1].end;
    }
    return period;
}

static void charge(struct rank_step *step, const int *depths, int64_t time) {
    step->duration += time;
    step->stage += time;
    step->communication += depths[COMMUNICATING] ? time : 0;
    if (depths[COLLECTING_GARBAGE])
        step->garbage_collection += time;
    else if (depths[LOADING])
        step->data_loading += time;
    else if (depths[COMPUTING])
        step->computing += time;
    else if (depths[COMMUNICATING])
        step->exposed += time;
    step->free = step->duration - step->computing - step->exposed;
}

void reduce_host_steps(struct reduction *reduction) {
    const struct summary *summary = reduction->summary;
    struct rank *rank = &reduction->rank;
    struct edges edges = {0};
    int64_t reach = INT64_MIN;
    for (size_t at = 0; at < summary->periods.count; at++) {
        struct period period = trimmed(rank, summary->periods.items[at]);
        int64_t start = time_most(period.start, reach);
        add_span(&edges, IN_STEP, start, reach = time_most(start, period.end));
        edges.failed |= !ARRAY_PUSH(
            rank->steps, (struct rank_step){.number = period.number, .is_light = period.is_light});
    }
    add_activities(reduction, &edges);
    edges.failed = edges.failed || !sort_keys(edges.items, edges.count);
    int depths[ACTIVITY_COUNT] = {0};
    for (size_t at = 0, begun = 0; !edges.failed && at + 1 < edges.count; at++) {
        const struct sort_key *edge = &edges.items[at];
        depths[edge->row] += edge->payload ? 1 : -1;
        begun += edge->row == IN_STEP && edge->payload;
        if (depths[IN_STEP]) {
            charge(&rank->steps.items[begun - 1], depths, edge[1].key - edge->key);
            charge(&rank->whole, depths, edge[1].key - edge->key);
        }
    }
    reduction->model->out_of_memory |= edges.failed;
    free(edges.items);
}
