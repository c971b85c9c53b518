/* Putting a source's times on the Unix clock, and replacing those that cannot be true. CUPTI gives
 * 0 for a time that it could not measure, and a wrapped counter gives any value. */
#include "model/tables/tables.h"
#include "read/gpu/source.h"

#define DAY_NS ((int64_t)86400 * 1000000000)
#define FARTHEST_NS (30 * DAY_NS)            /* from the middle of the profile */
#define EARLIEST_UNIX_NS (365 * DAY_NS * 30) /* about the year 2000 */

enum {
    SAMPLES_PER_TABLE = 101,
    TABLE_COUNT = 6,
};

/* The times of the rows that a source has added to one table. */
struct spans {
    char *start, *end;
    size_t stride, count;
    bool are_tasks;
};

struct clock {
    struct gpu_source *source;
    struct spans tables[TABLE_COUNT]; /* tasks come last, as they are placed by their launches */
    int64_t middle, earliest;
    struct map launches; /* by correlation id; made when a task first needs it */
};

static int64_t *time_at(const struct spans *table, char *times, size_t row) {
    return (int64_t *)(times + row * table->stride);
}

static struct spans spans_of(const struct model *model, const struct table *table, size_t first) {
    struct spans spans = {.count = table_count_rows(table, &(struct view){.model = model}) - first,
                          .are_tasks = table == &kernels_table};
    FOR_EACH_COLUMN (column, table) {
        if (!column->time || !spans.count)
            continue;
        *(column->time == TIME_START ? &spans.start : &spans.end) =
            column_cell(column, model, first);
        spans.stride = column->array.item_size;
    }
    spans.end = spans.end ? spans.end : spans.start;
    return spans;
}

static int64_t find_middle(const struct clock *clock) {
    int64_t samples[TABLE_COUNT * SAMPLES_PER_TABLE];
    size_t count = 0;
    for (const struct spans *table = clock->tables; table < clock->tables + TABLE_COUNT; table++) {
        for (size_t row = 0; row < table->count; row += table->count / SAMPLES_PER_TABLE + 1) {
            samples[count] = *time_at(table, table->start, row);
            count += samples[count] && samples[count] != GPU_LOST_TIME;
        }
    }
    return count ? lower_median(samples, count) : 0;
}

static bool is_possible(const struct clock *clock, int64_t time) {
    if (clock->source->is_exact)
        return time != GPU_LOST_TIME;
    return (uint64_t)(time - clock->middle + FARTHEST_NS) <= 2 * FARTHEST_NS &&
           (time || clock->middle < DAY_NS);
}

static int64_t find_earliest(const struct clock *clock) {
    int64_t earliest = clock->middle;
    for (const struct spans *table = clock->tables; table < clock->tables + TABLE_COUNT; table++) {
        for (size_t row = 0; row < table->count; row++) {
            int64_t start = *time_at(table, table->start, row);
            earliest = start < earliest && is_possible(clock, start) ? start : earliest;
        }
    }
    return earliest;
}

/* The end of the task's launch, or else the start of the profile. */
static int64_t place_task(struct clock *clock, size_t row) {
    struct model *model = clock->source->model;
    const struct api_call *calls = model->api_calls.items;
    if (!clock->launches.count)
        for (size_t call = clock->source->first_api_call; call < model->api_calls.count; call++)
            model->out_of_memory |=
                !map_put(&clock->launches, (uint64_t)calls[call].correlation, 0, (uint32_t)call);
    int64_t correlation = model->tasks.items[clock->source->first_task + row].correlation;
    uint32_t launch =
        correlation < 0 ? NO_ROW : map_get(&clock->launches, (uint64_t)correlation, 0);
    return launch == NO_ROW ? clock->earliest : calls[launch].end;
}

static void repair(struct clock *clock, const struct spans *table) {
    int64_t longest = clock->source->is_exact ? INT64_MAX : table->are_tasks ? DAY_NS : FARTHEST_NS;
    for (size_t row = 0; row < table->count; row++) {
        int64_t *start = time_at(table, table->start, row);
        int64_t *end = time_at(table, table->end, row), duration = *end - *start;
        bool has_start = is_possible(clock, *start);
        bool has_duration = duration >= 0 && duration <= longest;
        if (LIKELY(has_start && has_duration))
            continue;
        clock->source->model->health[HEALTH_IMPOSSIBLE_TIMES] += *start != GPU_LOST_TIME;
        bool has_only_end = !has_start && is_possible(clock, *end);
        if (!has_start)
            *start = has_only_end       ? *end
                     : table->are_tasks ? place_task(clock, row)
                                        : clock->earliest;
        *end = *start + (has_duration && !has_only_end ? duration : 0);
    }
}

static void shift(struct clock *clock, int64_t base_ns) {
    for (const struct spans *table = clock->tables; table < clock->tables + TABLE_COUNT; table++) {
        for (size_t row = 0; row < table->count; row++) {
            int64_t end = *time_at(table, table->end, row) + base_ns;
            *time_at(table, table->start, row) += base_ns;
            *time_at(table, table->end, row) = end;
        }
    }
    struct model *model = clock->source->model;
    for (size_t row = clock->source->first_other_event; row < model->other_events.count; row++)
        if (model->other_events.items[row].start != INT64_MIN)
            model->other_events.items[row].start += base_ns;
}

int64_t gpu_settle_times(struct gpu_source *source, int64_t base_ns) {
    const struct model *model = source->model;
    struct clock clock = {.source = source,
                          .tables = {
                              spans_of(model, &operators_table, source->builder.first_range),
                              spans_of(model, &python_calls_table, source->builder.first_call),
                              spans_of(model, &runtime_calls_table, source->first_api_call),
                              spans_of(model, &marks_table, source->first_mark),
                              spans_of(model, &memory_events_table, source->first_memory),
                              spans_of(model, &kernels_table, source->first_task),
                          }};
    clock.middle = find_middle(&clock);
    clock.earliest = find_earliest(&clock);
    for (size_t at = 0; at < TABLE_COUNT; at++)
        repair(&clock, &clock.tables[at]);
    map_free(&clock.launches);
    if (base_ns <= 0 || base_ns > INT64_MAX / 2 || clock.middle >= EARLIEST_UNIX_NS)
        return 0;
    shift(&clock, base_ns);
    return base_ns;
}
