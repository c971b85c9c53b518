/* The columns that a group of hardware counters gives, and their values. */
#ifndef READ_CANN_METRICS_H
#define READ_CANN_METRICS_H

#include "read/cann/decoder.h"

enum metric_kind {
    METRIC_PIPE,      /* two columns: its share of the core's time, and of its cycles */
    METRIC_RATIO,     /* of the cycles */
    METRIC_RATE,      /* of the first event to the second */
    METRIC_BANDWIDTH, /* the weights are bits */
    METRIC_SUM,
    METRIC_COUNT,
};

enum {
    MAX_TERMS = 5,
    MAX_METRICS = 16,
    MAX_SIDE_CELLS = 2 + 2 * MAX_METRICS,
    MAX_CELLS = 2 * MAX_SIDE_CELLS + 2, /* with the two of the whole task */
};

/* A metric, as weights on the counters of a record. */
struct column {
    enum metric_kind kind;
    size_t term_count;
    struct {
        size_t counter; /* MAX_EVENTS if its event was not counted */
        double weight;
    } terms[MAX_TERMS];
};

/* The columns of one kind of core. They follow its time and its cycles. */
struct side {
    struct column columns[MAX_METRICS];
    size_t column_count;
    size_t first_cell;
};

struct metrics {
    struct cann *cann;
    const struct part *part;
    struct side sides[SIDE_COUNT];
    size_t side_count;
    ARRAY(uint32_t) names;
    /* Places among the cells, or NO_ROW: */
    uint32_t memory_bound, utilisation, vector_ratio, cube_ratio, load_ratio;
};

/* What one kind of core counted for a task. The last counter stays 0. */
struct reading {
    uint64_t cycles, counters[MAX_EVENTS + 1];
};

/* Chooses the columns for the part's chip and settings. Free `names` even if memory runs out. */
void metrics_prepare(struct metrics *metrics);
/* Fills in the cells of one side. Times are in microseconds. */
void metrics_fill(struct metrics *metrics, enum core_side side, const struct reading *reading,
                  double core_time, double task_time, uint32_t *cells);

#endif
