/* Matching the operators, shapes, modules and kernels of two profiles by their texts. */
#include "analyse/analyse.h"
#include "analyse/answers/diff.h"
#include "analyse/answers/totals.h"

#include <math.h>
#include <stdlib.h>

/* What a row took on one side. Events come period by period, so each is closed when the next
 * begins; the periods without any count as 0. */
struct series {
    uint64_t count;
    double sum, squares, device;
    uint32_t period;
    int64_t open;
};

struct pair {
    uint32_t name, shapes; /* in the diff's names */
    struct series sides[SIDE_COUNT];
};

struct matcher {
    struct diff *diff;
    enum totals_table table;
    enum side side;
    ARRAY(struct pair) pairs;
    struct map by_text;
    struct map by_key; /* of the side in hand */
    struct buffer shapes;
    bool failed;
};

static void close_period(struct series *series) {
    series->sum += (double)series->open;
    series->squares += (double)series->open * (double)series->open;
    series->open = 0;
}

static uint32_t add_pair(struct matcher *matcher, struct total_key key) {
    const struct model *model = matcher->diff->sides[matcher->side]->model;
    struct text name =
        total_name(model, matcher->table, &(struct total){.name = key.name, .detail = key.detail});
    matcher->shapes.length = 0;
    if (matcher->table == TOTALS_SHAPES)
        describe_shapes(&matcher->shapes, model->input_lists.items[key.detail]);
    struct pair pair = {
        .name = pool_intern(&matcher->diff->names, name.bytes, name.length),
        .shapes = pool_intern(&matcher->diff->names, buffer_text(&matcher->shapes).bytes,
                              matcher->shapes.length),
    };
    if (pair.name == NO_ROW || pair.shapes == NO_ROW || matcher->shapes.failed)
        return NO_ROW;
    uint32_t row = map_get(&matcher->by_text, pair.name, pair.shapes);
    if (row == NO_ROW)
        row = MAP_PUSH(&matcher->by_text, pair.name, pair.shapes, matcher->pairs, pair);
    return row != NO_ROW && map_put(&matcher->by_key, key.name, key.detail, row) ? row : NO_ROW;
}

struct event_cost {
    bool counts;
    int64_t time, device;
};

static void charge(struct matcher *matcher, struct total_key key, uint32_t period,
                   struct event_cost cost) {
    uint32_t row = map_get(&matcher->by_key, key.name, key.detail);
    if (UNLIKELY(row == NO_ROW) && (row = add_pair(matcher, key)) == NO_ROW) {
        matcher->failed = true;
        return;
    }
    struct series *series = &matcher->pairs.items[row].sides[matcher->side];
    if (series->period != period)
        close_period(series);
    series->period = period;
    series->count += cost.counts;
    series->open += cost.time;
    series->device += (double)cost.device;
}

/* Rows from `first` up to `end` that start in one period. */
struct batch {
    int64_t period;
    uint32_t first, end;
};

struct batches {
    struct batch *items;
    size_t count, capacity;
};

static bool add_to_batches(struct batches *batches, uint32_t period, uint32_t row) {
    struct batch *last = batches->count ? &batches->items[batches->count - 1] : NULL;
    if (period == NO_ROW)
        return true;
    if (!last || last->period != period || last->end != row)
        return ARRAY_PUSH(*batches, (struct batch){period, row, row + 1});
    last->end++;
    return true;
}

static bool batch_ranges(const struct diff *diff, enum side side, struct batches *batches) {
    const struct summary *summary = diff->sides[side];
    const struct model *model = summary->model;
    for (uint32_t row = 0; row < model->ranges.count; row++) {
        uint32_t period =
            diff->is_per_step
                ? summary_period(summary, steps_row_at(model, model->ranges.start[row]))
                : 0;
        if (period != NO_ROW && diff->is_per_step && summary->periods.items[period].is_light)
            continue;
        if (!(model->ranges.flags[row] & RANGE_STEP) && !add_to_batches(batches, period, row))
            return false;
    }
    return SORT_BY(*batches, period);
}

static bool batch_tasks(const struct diff *diff, enum side side, struct batches *batches) {
    const struct summary *summary = diff->sides[side];
    for (uint32_t row = 0; row < summary->model->tasks.count; row++) {
        uint32_t step = summary->model->tasks.items[row].step;
        if (!add_to_batches(batches, diff->is_per_step ? summary_period(summary, step) : 0, row))
            return false;
    }
    return SORT_BY(*batches, period);
}

static void charge_range(struct matcher *matcher, uint32_t period, uint32_t row) {
    const struct summary *summary = matcher->diff->sides[matcher->side];
    const struct ranges *ranges = &summary->model->ranges;
    struct total_key key = total_key_of_range(&summary->roles, matcher->table, row);
    if (matcher->table == TOTALS_OPERATORS ||
        (matcher->table == TOTALS_SHAPES ? key.detail : key.name))
        charge(matcher, key, period,
               (struct event_cost){!(ranges->flags[row] & RANGE_MERGED), ranges->self[row],
                                   ranges->device ? ranges->device[row].self : 0});
}

static void charge_task(struct matcher *matcher, uint32_t period, uint32_t row) {
    const struct summary *summary = matcher->diff->sides[matcher->side];
    const struct task *task = &summary->model->tasks.items[row];
    int64_t time = task->end - task->start;
    /* The table of kernels adds up to the measure of them; copies are in their class. */
    if (matcher->table == TOTALS_KERNELS ? task_is_kernel(task) : task->kind != TASK_OTHER)
        charge(matcher, total_key_of_task(&summary->roles, matcher->table, task), period,
               (struct event_cost){true, time, time});
}

static struct changed_row compare_pair(const struct diff *diff, enum totals_table table,
                                       struct pair *pair) {
    struct changed_row row = {.name = diff->names.texts.items[pair->name],
                              .shapes = diff->names.texts.items[pair->shapes]};
    struct sample samples[SIDE_COUNT];
    for (enum side side = BEFORE; side < SIDE_COUNT; side++) {
        struct series *series = &pair->sides[side];
        const struct summary *summary = diff->sides[side];
        size_t periods = !diff->is_per_step       ? 1
                         : table < TOTALS_KERNELS ? summary->full_periods
                                                  : summary->periods.count;
        close_period(series);
        double mean = series->sum / (double)periods;
        double squares = fmax(0, series->squares - mean * series->sum);
        samples[side] =
            (struct sample){mean, periods > 1 ? squares / (double)(periods - 1) : 0, periods};
        row.count[side] = (double)series->count / (double)periods;
        row.device[side] = series->device / (double)periods;
    }
    row.change = change_between(samples[BEFORE], samples[AFTER]);
    if (!pair->sides[BEFORE].count != !pair->sides[AFTER].count)
        row.change.verdict = pair->sides[AFTER].count ? VERDICT_ADDED : VERDICT_REMOVED;
    return row;
}

static int compare_changes(const void *a, const void *b) {
    const struct changed_row *left = a, *right = b;
    int order = COMPARE(fabs(change_size(&right->change)), fabs(change_size(&left->change)));
    order = order ? order : COMPARE(right->change.time[AFTER], left->change.time[AFTER]);
    order = order ? order : strcmp(left->name.bytes, right->name.bytes);
    return order ? order : strcmp(left->shapes.bytes, right->shapes.bytes);
}

static bool add_table(struct diff *diff, enum totals_table table,
                      const struct batches batches[SIDE_COUNT]) {
    struct matcher matcher = {.diff = diff, .table = table};
    for (matcher.side = BEFORE; matcher.side < SIDE_COUNT; matcher.side++) {
        for (size_t at = 0; !matcher.failed && at < batches[matcher.side].count; at++) {
            const struct batch *batch = &batches[matcher.side].items[at];
            for (uint32_t row = batch->first; row < batch->end; row++)
                (table < TOTALS_KERNELS ? charge_range : charge_task)(&matcher,
                                                                      (uint32_t)batch->period, row);
        }
        map_free(&matcher.by_key);
    }
    for (size_t at = 0; !matcher.failed && at < matcher.pairs.count; at++) {
        struct changed_row row = compare_pair(diff, table, &matcher.pairs.items[at]);
        if (table != TOTALS_SHAPES || row.shapes.length)
            matcher.failed = !ARRAY_PUSH(diff->tables[table], row);
    }
    array_sort(diff->tables[table].items, diff->tables[table].count, sizeof(struct changed_row),
               compare_changes);
    free(matcher.pairs.items);
    map_free(&matcher.by_text);
    buffer_free(&matcher.shapes);
    return !matcher.failed;
}

/* What only one side recorded would look as if it had all been added or removed. */
static bool is_comparable(const struct diff *diff, enum totals_table table) {
    if (table < TOTALS_KERNELS && !diff_has_operators(diff))
        return false;
    for (enum side side = BEFORE; side < SIDE_COUNT; side++) {
        const struct summary *summary = diff->sides[side];
        if (table == TOTALS_SHAPES ? summary->model->input_lists.count == 1
                                   : (table == TOTALS_MODULES || table == TOTALS_SOURCE_LINES) &&
                                         !summary->totals[table].rows.count)
            return false;
    }
    return true;
}

bool diff_add_tables(struct diff *diff) {
    struct batches ranges[SIDE_COUNT] = {0}, tasks[SIDE_COUNT] = {0};
    bool has_memory = true;
    for (enum side side = BEFORE; has_memory && side < SIDE_COUNT; side++)
        has_memory =
            batch_ranges(diff, side, &ranges[side]) && batch_tasks(diff, side, &tasks[side]);
    for (enum totals_table table = 0; has_memory && table < TOTALS_COUNT; table++)
        has_memory = !is_comparable(diff, table) ||
                     add_table(diff, table, table < TOTALS_KERNELS ? ranges : tasks);
    for (enum side side = BEFORE; side < SIDE_COUNT; side++) {
        free(ranges[side].items);
        free(tasks[side].items);
    }
    return has_memory;
}
