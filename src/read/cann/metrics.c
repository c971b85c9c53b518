/* The values of metrics, rounded and written as CANN does it on each chip. */
#include "read/cann/metrics.h"
#include "model/counters.h"

#include "codec/number.h"
#include "read/cann/names.h"

#include <math.h>

/* Rounds the exact product, with a tie going to the even one, as CANN's tables have it. Only a
 * product that looks like a tie needs the long double, which holds it without error. */
static inline int64_t scaled(double value, int scale) {
    if (!(fabs(value) < 0x1p52))
        return value > 0 ? INT64_MAX : 0;
    double product = value * scale;
    int64_t rounded = (int64_t)(product + 0.5);
    return LIKELY(product >= 0 && (double)rounded - product < 0.5)
               ? rounded
               : llrintl((long double)value * scale);
}

static uint32_t make_text(struct metrics *metrics, int64_t thousandths) {
    number_add_short_microseconds(cann_fresh_scratch(metrics->cann), thousandths);
    return cann_scratch_text(metrics->cann);
}

static inline uint32_t cell_of_thousandths(struct metrics *metrics, int64_t value) {
    return LIKELY((uint64_t)value < COUNTER_LIMIT)
               ? COUNTER_IS_NUMBER | COUNTER_HAS_DECIMALS | (uint32_t)value
               : make_text(metrics, value);
}

static inline uint32_t cell_of_count(struct metrics *metrics, uint64_t count) {
    return LIKELY(count < COUNTER_LIMIT) ? COUNTER_IS_NUMBER | (uint32_t)count
                                         : cann_number_text(metrics->cann, count);
}

static inline double weighted_sum(const struct column *column, const struct reading *reading) {
    double sum = 0;
    for (size_t at = 0; at < column->term_count; at++)
        sum += column->terms[at].weight * (double)reading->counters[column->terms[at].counter];
    return sum;
}

static inline double share(double part, double whole) {
    return whole > 0 ? part / whole : 0;
}

static inline double value_of(const struct metrics *metrics, const struct column *column,
                              const struct reading *reading) {
    double cycles = (double)reading->cycles;
    switch (column->kind) {
    case METRIC_RATE:
        return share((double)reading->counters[column->terms[0].counter],
                     (double)reading->counters[column->terms[1].counter]);
    case METRIC_BANDWIDTH:
        return share(weighted_sum(column, reading), share(cycles, metrics->part->megahertz * 1e6)) /
               0x1p33;
    case METRIC_SUM:
        return weighted_sum(column, reading);
    default:
        return share(weighted_sum(column, reading), cycles);
    }
}

/* CANN derives it from the ratios as they are written. */
static double memory_bound(const struct metrics *metrics, const int64_t *values) {
    int64_t cube = values[metrics->cube_ratio], vector = values[metrics->vector_ratio];
    return share((double)values[metrics->load_ratio] / 1000,
                 (double)(cube > vector ? cube : vector) / 1000);
}

static void fill_totals(struct metrics *metrics, const struct reading *reading, double task_time,
                        const int64_t *values, uint32_t *cells) {
    const struct part *part = metrics->part;
    double capacity = part->megahertz * (double)part->cores[SIDE_CUBE];
    double busy = share(share((double)reading->cycles, capacity), task_time);
    if (metrics->memory_bound != NO_ROW)
        cells[metrics->memory_bound] =
            cell_of_thousandths(metrics, scaled(memory_bound(metrics, values), 1000));
    if (metrics->utilisation != NO_ROW)
        cells[metrics->utilisation] = cell_of_thousandths(metrics, scaled(100 * busy, 1000));
}

void metrics_fill(struct metrics *metrics, enum core_side which, const struct reading *reading,
                  double core_time, double task_time, uint32_t *cells) {
    const struct side *side = &metrics->sides[which];
    if (metrics->part->chip->family != FAMILY_910B)
        core_time = (double)scaled(core_time, 100) / 100;
    int64_t values[MAX_SIDE_CELLS];
    uint32_t *own = cells + side->first_cell;
    size_t cell = 2;
    own[0] = cell_of_thousandths(metrics, scaled(core_time, 1000));
    own[1] = cell_of_count(metrics, reading->cycles);
    for (const struct column *column = side->columns; column < side->columns + side->column_count;
         column++, cell++) {
        if (column->kind == METRIC_COUNT) {
            own[cell] = cell_of_count(metrics, reading->counters[column->terms[0].counter]);
            continue;
        }
        double value = value_of(metrics, column, reading);
        if (column->kind == METRIC_PIPE)
            own[cell++] = cell_of_thousandths(metrics, scaled(value * core_time, 1000));
        values[cell] = scaled(value, 1000);
        own[cell] = cell_of_thousandths(metrics, values[cell]);
    }
    if (which == SIDE_CUBE)
        fill_totals(metrics, reading, task_time, values, cells);
}
