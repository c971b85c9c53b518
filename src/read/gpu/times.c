/* Putting a source's times on the Unix clock, and replacing those that cannot be true. CUPTI gives
 * 0 for a time that it could not measure, and a wrapped counter gives any value. */
#include "read/gpu/source.h"

#define DAY_NS ((int64_t)86400 * 1000000000)
#define FARTHEST_NS (30 * DAY_NS)            /* from the middle of the profile */
#define EARLIEST_UNIX_NS (365 * DAY_NS * 30) /* about the year 2000 */

enum {
    SAMPLES_PER_COLUMN = 101
};

/* The times of the rows that a source has added to one array. */
struct column {
    char *start, *end;
    size_t stride, count;
};

enum {
    RANGES,
    CALLS,
    API_CALLS,
    MARKS,
    MEMORY,
    TASKS, /* last, as they are placed by their launches */
    COLUMN_COUNT,
};

struct clock {
    struct gpu_source *source;
    struct column columns[COLUMN_COUNT];
    int64_t middle, earliest;
    struct map launches; /* by correlation id; made when a task first needs it */
};

static int64_t *time_at(const struct column *column, char *times, size_t row) {
    return (int64_t *)(times + row * column->stride);
}

static void find_columns(struct clock *clock) {
    const struct gpu_source *source = clock->source;
    struct model *model = source->model;
#define SET_COLUMN(index, array, first, start_member, end_member)                                  \
    if (model->array.count > (first))                                                              \
    clock->columns[index] =                                                                        \
        (struct column){(char *)&model->array.items[first].start_member,                           \
                        (char *)&model->array.items[first].end_member, sizeof *model->array.items, \
                        model->array.count - (first)}
    SET_COLUMN(CALLS, calls, source->builder.first_call, start, end);
    SET_COLUMN(API_CALLS, api_calls, source->first_api_call, start, end);
    SET_COLUMN(MARKS, marks, source->first_mark, start, end);
    SET_COLUMN(MEMORY, memory, source->first_memory, time, time);
    SET_COLUMN(TASKS, tasks, source->first_task, start, end);
    size_t first = source->builder.first_range;
    if (model->ranges.count > first)
        clock->columns[RANGES] = (struct column){(char *)(model->ranges.start + first),
                                                 (char *)(model->ranges.end + first),
                                                 sizeof(int64_t), model->ranges.count - first};
}

static int64_t find_middle(const struct clock *clock) {
    int64_t samples[COLUMN_COUNT * SAMPLES_PER_COLUMN];
    size_t count = 0;
    for (const struct column *column = clock->columns; column < clock->columns + COLUMN_COUNT;
         column++) {
        for (size_t row = 0; row < column->count; row += column->count / SAMPLES_PER_COLUMN + 1) {
            samples[count] = *time_at(column, column->start, row);
            count += samples[count] && samples[count] != GPU_LOST_TIME;
        }
    }
    return count ? lower_median(samples, count) : 0;
}

static bool is_possible(const struct clock *clock, int64_t time) {
    return (uint64_t)(time - clock->middle + FARTHEST_NS) <= 2 * FARTHEST_NS &&
           (time || clock->middle < DAY_NS);
}

static int64_t find_earliest(const struct clock *clock) {
    int64_t earliest = clock->middle;
    for (const struct column *column = clock->columns; column < clock->columns + COLUMN_COUNT;
         column++) {
        for (size_t row = 0; row < column->count; row++) {
            int64_t start = *time_at(column, column->start, row);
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

static void repair_column(struct clock *clock, size_t index) {
    const struct column *column = &clock->columns[index];
    int64_t longest = index == TASKS ? DAY_NS : FARTHEST_NS;
    for (size_t row = 0; row < column->count; row++) {
        int64_t *start = time_at(column, column->start, row);
        int64_t *end = time_at(column, column->end, row), duration = *end - *start;
        bool has_start = is_possible(clock, *start);
        bool has_duration = duration >= 0 && duration <= longest;
        if (LIKELY(has_start && has_duration))
            continue;
        clock->source->model->health[HEALTH_IMPOSSIBLE_TIMES] += *start != GPU_LOST_TIME;
        bool has_only_end = !has_start && is_possible(clock, *end);
        if (!has_start)
            *start = has_only_end     ? *end
                     : index == TASKS ? place_task(clock, row)
                                      : clock->earliest;
        *end = *start + (has_duration && !has_only_end ? duration : 0);
    }
}

static void shift(struct clock *clock, int64_t base_ns) {
    for (const struct column *column = clock->columns; column < clock->columns + COLUMN_COUNT;
         column++) {
        for (size_t row = 0; row < column->count; row++) {
            int64_t end = *time_at(column, column->end, row) + base_ns;
            *time_at(column, column->start, row) += base_ns;
            *time_at(column, column->end, row) = end;
        }
    }
    struct model *model = clock->source->model;
    for (size_t row = clock->source->first_other_event; row < model->other_events.count; row++)
        if (model->other_events.items[row].start != INT64_MIN)
            model->other_events.items[row].start += base_ns;
}

int64_t gpu_settle_times(struct gpu_source *source, int64_t base_ns) {
    struct clock clock = {.source = source};
    find_columns(&clock);
    clock.middle = find_middle(&clock);
    clock.earliest = find_earliest(&clock);
    for (size_t index = 0; index < COLUMN_COUNT; index++)
        repair_column(&clock, index);
    map_free(&clock.launches);
    if (base_ns <= 0 || base_ns > INT64_MAX / 2 || clock.middle >= EARLIEST_UNIX_NS)
        return 0;
    shift(&clock, base_ns);
    return base_ns;
}
