/* The rows of the table set's two memory tables, in bytes and nanoseconds. Most are made from the
 * model's memory events; a reader supplies those that have no events behind them. */
#ifndef MODEL_MEMORY_ROWS_H
#define MODEL_MEMORY_ROWS_H

#include <opscope/common.h>

/* An empty cell. */
#define NO_FIGURE INT64_MIN

static inline int64_t figure_since(int64_t start, int64_t end) {
    return start == NO_FIGURE || end == NO_FIGURE ? NO_FIGURE : end - start;
}

static inline int64_t figure_or(int64_t figure, int64_t otherwise) {
    return figure == NO_FIGURE ? otherwise : figure;
}

static inline int64_t figure_or_zero(int64_t figure) {
    return figure == NO_FIGURE ? 0 : figure;
}

enum memory_total {
    TOTAL_ALLOCATED,
    TOTAL_RESERVED,
    TOTAL_ACTIVE,
    TOTAL_COUNT,
};

/* Opens the names of the blocks of CANN's graph engine. */
#define GRAPH_ENGINE_PREFIX "cann::"

/* A block's life. */
struct block_row {
    uint32_t name;
    struct opscope_device device;
    int64_t bytes, allocated, released, reusable, stream;
    int64_t at_allocation[TOTAL_COUNT], at_release[TOTAL_COUNT];
};

enum memory_component {
    COMPONENT_PYTORCH,
    COMPONENT_WORKSPACE,
    COMPONENT_GRAPH_ENGINE,
    COMPONENT_BOTH, /* PyTorch and the graph engine */
    COMPONENT_PROCESS,
    COMPONENT_COUNT,
};

/* As the tables name them. */
extern const char *const memory_component_names[COMPONENT_COUNT];

/* One allocator's totals at one moment. */
struct usage_row {
    int64_t time, stream;
    int64_t totals[TOTAL_COUNT];
    struct opscope_device device;
    uint8_t component;
};

#endif
