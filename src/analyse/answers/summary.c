/* The periods and the profiler's own cost; and running the other passes. */
#include "analyse/answers/prediction.h"

#include <math.h>
#include <stdlib.h>

static int compare_reals(const void *a, const void *b) {
    return COMPARE(*(const double *)a, *(const double *)b);
}

static double sort_for_median(double *values, size_t count) {
    array_sort(values, count, sizeof *values, compare_reals);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

struct spread spread_of(double *values, size_t count) {
    if (!count)
        return (struct spread){0};
    struct spread spread = {.median = sort_for_median(values, count)};
    spread.least = values[0];
    spread.most = values[count - 1];
    double sum = 0, squares = 0;
    for (size_t at = 0; at < count; at++)
        sum += values[at];
    spread.mean = sum / (double)count;
    for (size_t at = 0; at < count; at++) {
        squares += (values[at] - spread.mean) * (values[at] - spread.mean);
        values[at] = fabs(values[at] - spread.median);
    }
    spread.deviation = count > 1 ? sqrt(squares / (double)(count - 1)) : 0;
    spread.median_deviation = sort_for_median(values, count);
    return spread;
}

/* What a marked step's own thread shows of it. */
struct step_outline {
    bool is_open;
    uint32_t first, last; /* the names of the ranges in it that began first and last, or 0 */
};

/* The row is the step's range, or the count of ranges if it has none. */
static struct step_outline outline_step(const struct ranges *ranges, size_t row) {
    struct step_outline outline = {row < ranges->count && ranges->flags[row] & RANGE_OPEN, 0, 0};
    for (size_t at = row + 1; at < ranges->count && ranges->thread[at] == ranges->thread[row] &&
                              ranges->start[at] < ranges->end[row];
         at++) {
        if (ranges->flags[at] & RANGE_STEP)
            continue;
        outline.first = outline.first ? outline.first : ranges->name[at];
        outline.last = ranges->name[at];
    }
    return outline;
}

/* A process may die in a step. And a loop that ends with step() begins one more, which is short,
 * and does not begin and end with the same work as the step before it. */
static bool is_last_step_unfinished(const struct model *model) {
    const struct step *steps = model->steps.items;
    size_t count = model->steps.count;
    if (count < 2 || model_infers_steps(model))
        return false;
    const struct step *last = &steps[count - 1];
    int64_t shortest = INT64_MAX;
    for (size_t row = 0; row + 1 < count; row++)
        shortest = time_least(shortest, steps[row].end - steps[row].start);
    bool may_be_extra = !last->has_launches && last->end - last->start < shortest / 5 &&
                        !model_has_metadata(model, text_of("steps_are_whole")); /* `run --steps` */
    if (!may_be_extra && !model->health[HEALTH_UNFINISHED_CAPTURES])
        return false;
    const struct ranges *ranges = &model->ranges;
    size_t own_row = ranges->count, row_before = ranges->count;
    for (size_t row = ranges->count; row--;) {
        if (LIKELY(!(ranges->flags[row] & RANGE_STEP)))
            continue;
        own_row = ranges->start[row] == last->start ? row : own_row;
        row_before = ranges->start[row] == last[-1].start ? row : row_before;
    }
    struct step_outline own = outline_step(ranges, own_row),
                        before = outline_step(ranges, row_before);
    return own.is_open ||
           (may_be_extra && (!own.first || own.first != before.first || own.last != before.last));
}

static bool add_period(struct summary *summary, int64_t number, int64_t start, int64_t end,
                       bool is_light) {
    const struct model *model = summary->model;
    struct period period = {.number = number, .start = start, .end = end, .is_light = is_light};
    summary->full_periods += !is_light;
    for (size_t at = COUNT_UP_TO(model->gaps, start, end);
         at-- && model->gaps.items[at].end > start;) {
        const struct device_gap *gap = &model->gaps.items[at];
        period.in_moves += gap->is_move ? TIME_SHARED(*gap, period) : 0;
    }
    summary->sum.in_moves += period.in_moves;
    return ARRAY_PUSH(summary->periods, period);
}

/* If gaps spoil every step, the steps still tell of the host. */
static bool list_steps(struct summary *summary) {
    const struct model *model = summary->model;
    const uint8_t *fates = summary->steady.fates;
    size_t count = model->steps.count - summary->omits_last_step;
    bool has_sound_step = false;
    for (size_t row = 0; row < count; row++)
        has_sound_step |= !fates[row] && !model->steps.items[row].is_disturbed;
    summary->step_periods = array_new(model->steps.count, sizeof *summary->step_periods);
    bool has_memory = summary->step_periods;
    for (size_t row = 0; has_memory && row < model->steps.count; row++) {
        const struct step *step = &model->steps.items[row];
        bool is_left_out = row == count || fates[row] || (step->is_disturbed && has_sound_step);
        summary->step_periods[row] = is_left_out ? NO_ROW : (uint32_t)summary->periods.count;
        if (row < count && !fates[row])
            has_memory = is_left_out ? ARRAY_PUSH(summary->disturbed_steps, step->number)
                                     : add_period(summary, step->number, step->start, step->end,
                                                  step->is_light);
    }
    return has_memory;
}

static bool list_periods(struct summary *summary) {
    const struct model *model = summary->model;
    summary->has_steps = model->steps.count > 0;
    if (!summary->has_steps)
        return add_period(summary, -1, model->start, model->end, model->run.lacks_operators);
    return list_steps(summary);
}

static void find_spans(struct summary *summary) {
    const struct model *model = summary->model;
    if (!summary->has_steps)
        summary->periods.items[0].span = (struct interval){model->start, model->end};
    for (uint32_t row = 0; summary->has_steps && row < model->steps.count; row++) {
        if (summary->step_periods[row] == NO_ROW)
            continue;
        struct period *period = &summary->periods.items[summary->step_periods[row]];
        period->step = row;
        period->span = model->steps.items[row].span;
        summary->has_backlog |= period->span.start > period->start &&
                                (!row || summary->step_periods[row - 1] == NO_ROW);
    }
}

static bool measure_periods(struct summary *summary) {
    struct period *periods = summary->periods.items;
    AUTO_FREE double *durations = array_new(summary->periods.count, sizeof *durations);
    double nearest = INFINITY;
    if (!durations)
        return false;
    find_spans(summary);
    for (size_t at = 0; at < summary->periods.count; at++) {
        durations[at] = (double)period_length(&periods[at]);
        summary->sum.span.end += period_length(&periods[at]);
        summary->sum.end += periods[at].end - periods[at].start;
    }
    summary->spread = spread_of(durations, summary->periods.count);
    for (size_t at = 0; at < summary->periods.count; at++) {
        double distance = fabs((double)period_length(&periods[at]) - summary->spread.median);
        if (distance <= nearest && (!periods[at].is_light || !summary->full_periods)) {
            nearest = distance;
            summary->typical = at;
        }
    }
    return true;
}

/* The model does not say what recorded it. The lower costs, in ns, are about those of opscope's
 * recorder and the higher ones those of torch.profiler. */
static void estimate_overhead(struct summary *summary) {
    const struct model *model = summary->model;
    const struct {
        size_t count;
        int64_t least, most;
    } costs[] = {
        {model_host_ranges(model), 100, 800},
        {model->input_lists.count > 1 ? model_host_ranges(model) : 0, 50, 700},
        {model->calls.count, 50, 300},
        {model->memory.count, 50, 300},
        {model->api_calls.count, 100, 1000},
    };
    for (size_t at = 0; at < COUNT_OF(costs); at++) {
        summary->least_overhead += (int64_t)costs[at].count * costs[at].least;
        summary->most_overhead += (int64_t)costs[at].count * costs[at].most;
    }
    summary->least_overhead = time_least(summary->least_overhead, model->end - model->start);
    summary->most_overhead = time_least(summary->most_overhead, model->end - model->start);
}

static void count_moves(struct summary *summary) {
    for (size_t at = 0; at < summary->model->gaps.count; at++) {
        const struct device_gap *gap = &summary->model->gaps.items[at];
        summary->moves += gap->is_move;
        summary->in_moves += gap->is_move ? gap->end - gap->start : 0;
    }
}

opscope_error *summary_make_times(struct summary *summary, const struct model *model,
                                  const struct interval *steps) {
    *summary = (struct summary){
        .model = model, .omits_last_step = is_last_step_unfinished(model), .steady.chosen = steps};
    RETURN_IF_ERROR(steady_state_choose(summary));
    summary->graphs = summarise_graphs(model);
    count_moves(summary);
    estimate_overhead(summary);
    bool has_memory = roles_init(&summary->roles, model) && list_periods(summary) &&
                      measure_periods(summary) && graph_make(&summary->graph, &summary->roles) &&
                      dequeues_index(model, &summary->dequeues) && summarise_stalls(summary) &&
                      summarise_host(summary) && summarise_devices(summary);
    return has_memory ? NULL : error_no_memory();
}

static opscope_error *prepare_rules(struct summary *summary) {
    bool has_memory =
        summarise_phases(summary) && summarise_python(summary) && summarise_outliers(summary) &&
        summarise_inference(summary) &&
        layers_sum_up(&summary->layers, summary->model, &summary->steady) &&
        collective_totals_make(summary->model, &summary->steady, &summary->communication) &&
        summarise_memory(summary) && summarise_compiler(summary) && summarise_totals(summary) &&
        summarise_efficiency(summary) && prepare_predictions(summary);
    return has_memory ? NULL : error_no_memory();
}

opscope_error *summary_make_for_rules(struct summary *summary, const struct model *model) {
    RETURN_IF_ERROR(summary_make_times(summary, model, NULL));
    return prepare_rules(summary);
}

opscope_error *summary_make(struct summary *summary, const struct model *model, bool with_shapes,
                            const struct interval *steps) {
    RETURN_IF_ERROR(summary_make_times(summary, model, steps));
    summary->has_shapes = with_shapes;
    RETURN_IF_ERROR(prepare_rules(summary));
    bool has_memory = summarise_critical_path(summary) &&
                      (summary->graphs.is_of_capture || summarise_findings(summary));
    return has_memory ? NULL : error_no_memory();
}

void summary_free(struct summary *summary) {
    for (size_t at = 0; at < summary->devices.count; at++) {
        free(summary->devices.items[at].periods);
        free(summary->devices.items[at].feeds);
        free(summary->devices.items[at].late.items);
        ranking_free(&summary->devices.items[at].synchronisers);
    }
    for (size_t at = 0; at < summary->findings.count; at++)
        finding_free(&summary->findings.items[at]);
    for (size_t table = 0; table < TOTALS_COUNT; table++)
        ranking_free(&summary->totals[table]);
    ranking_free(&summary->path.contributors);
    memory_summary_free(&summary->memory);
    compiler_summary_free(&summary->compiler);
    item_list_release(summary->python.lead_times);
    free(summary->python.main.rows.items);
    free(summary->python.others.rows.items);
    inference_free(&summary->inference);
    layers_free(&summary->layers);
    steady_state_free(&summary->steady);
    roofline_free(&summary->efficiency.roofline);
    free(summary->efficiency.periods);
    roles_free(&summary->roles);
    collective_totals_free(&summary->communication);
    free(summary->disturbed_steps.items);
    free(summary->step_periods);
    free(summary->periods.items);
    free(summary->stalls.items);
    graph_free(&summary->graph);
    dequeues_free(&summary->dequeues);
    free(summary->devices.items);
    free(summary->path.segments.items);
    free(summary->findings.items);
}
