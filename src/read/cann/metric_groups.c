/* The metrics of each group of counters, on each chip. */
#include "read/cann/metrics.h"
#include "read/cann/names.h"

#include <stdio.h>

enum {
    CUBE = 1 << SIDE_CUBE,
    VECTOR = 1 << SIDE_VECTOR,
    BOTH = CUBE | VECTOR,
    /* A metric of NEITHER is shown only where there is one kind of core. */
    NEITHER = 0,

    ON_310P = 1 << FAMILY_310P,
    ON_310B = 1 << FAMILY_310B,
    ON_910B = 1 << FAMILY_910B,
    ON_950 = 1 << FAMILY_950,
    ON_HWTS = 1 << FAMILY_910A | ON_310P,
    ON_SINGLE = ON_HWTS | ON_310B,
    BEFORE_950 = ON_SINGLE | ON_910B,
};

struct metric {
    const char *group, *name;
    enum metric_kind kind;
    unsigned sides, families;
    struct {
        uint32_t event;
        double weight; /* 0 ends the list */
    } terms[MAX_TERMS];
};

#define PIPES "PipeUtilization"
#define EXACT_PIPES "PipeUtilizationExct"
#define EXECUTING "PipelineExecuteUtilization"
#define ARITHMETIC "ArithmeticUtilization"
#define CONFLICTS "ResourceConflictRatio"

// clang-format off
static const struct metric all_metrics[] = {
    {PIPES, "vec", METRIC_PIPE, VECTOR, BEFORE_950, {{0x8, 1}}},
    {PIPES, "mac", METRIC_PIPE, CUBE, BEFORE_950, {{0xA, 1}}},
    {PIPES, "scalar", METRIC_PIPE, BOTH, BEFORE_950, {{0x9, 1}}},
    {PIPES, "mte1", METRIC_PIPE, CUBE, BEFORE_950, {{0xB, 1}}},
    {PIPES, "mte2", METRIC_PIPE, BOTH, BEFORE_950, {{0xC, 1}}},
    {PIPES, "mte3", METRIC_PIPE, BOTH, BEFORE_950, {{0xD, 1}}},
    {PIPES, "icache_miss_rate", METRIC_RATE, BOTH, BEFORE_950, {{0x55, 1}, {0x54, 1}}},
    {PIPES, "vec", METRIC_PIPE, VECTOR, ON_950, {{0x501, 1}}},
    {PIPES, "mac", METRIC_PIPE, CUBE, ON_950, {{0x301, 1}}},
    {PIPES, "scalar", METRIC_PIPE, BOTH, ON_950, {{0x1, 1}}},
    {PIPES, "mte1", METRIC_PIPE, CUBE, ON_950, {{0x701, 1}}},
    {PIPES, "mte2", METRIC_PIPE, BOTH, ON_950, {{0x202, 1}}},
    {PIPES, "mte3", METRIC_PIPE, BOTH, ON_950, {{0x203, 1}}},
    {PIPES, "fixpipe", METRIC_PIPE, CUBE, ON_950, {{0x714, 1}}},
    {PIPES, "icache_miss_rate", METRIC_RATE, BOTH, ON_950, {{0x35, 1}, {0x34, 1}}},

    {EXACT_PIPES, "mac", METRIC_PIPE, CUBE, BEFORE_950, {{0x416, 1}, {0x417, 1}}},
    {EXACT_PIPES, "scalar", METRIC_PIPE, BOTH, BEFORE_950, {{0x9, 1}}},
    {EXACT_PIPES, "mte1", METRIC_PIPE, CUBE, BEFORE_950, {{0x302, 1}}},
    {EXACT_PIPES, "mte2", METRIC_PIPE, BOTH, BEFORE_950, {{0xC, 1}}},
    {EXACT_PIPES, "fixpipe", METRIC_PIPE, CUBE, BEFORE_950, {{0x303, 1}}},
    {EXACT_PIPES, "icache_miss_rate", METRIC_RATE, BOTH, BEFORE_950, {{0x55, 1}, {0x54, 1}}},

    {EXECUTING, "vec_exe", METRIC_PIPE, VECTOR, BEFORE_950, {{0x12C, 1}}},
    {EXECUTING, "mac_exe", METRIC_PIPE, CUBE, BEFORE_950, {{0x49, 1}, {0x4A, 1}}},
    {EXECUTING, "scalar_exe", METRIC_PIPE, BOTH, BEFORE_950, {{0x9, 1}}},
    {EXECUTING, "mte1_exe", METRIC_PIPE, CUBE, BEFORE_950, {{0x302, 1}}},
    {EXECUTING, "mte2_exe", METRIC_PIPE, BOTH, BEFORE_950, {{0xC, 1}}},
    {EXECUTING, "mte3_exe", METRIC_PIPE, BOTH, BEFORE_950, {{0xD, 1}}},
    {EXECUTING, "fixpipe_exe", METRIC_PIPE, CUBE, BEFORE_950, {{0x303, 1}}},

    {ARITHMETIC, "mac_fp16_ratio", METRIC_RATIO, CUBE, BEFORE_950, {{0x49, 1}}},
    {ARITHMETIC, "mac_int8_ratio", METRIC_RATIO, CUBE, BEFORE_950, {{0x4A, 1}}},
    {ARITHMETIC, "vec_fp32_ratio", METRIC_RATIO, VECTOR, BEFORE_950, {{0x4B, 1}}},
    {ARITHMETIC, "vec_fp16_ratio", METRIC_RATIO, VECTOR, BEFORE_950, {{0x4C, 1}, {0x4D, 1}}},
    {ARITHMETIC, "vec_int32_ratio", METRIC_RATIO, VECTOR, BEFORE_950, {{0x4E, 1}}},
    {ARITHMETIC, "vec_misc_ratio", METRIC_RATIO, VECTOR, BEFORE_950, {{0x4F, 1}}},
    {ARITHMETIC, "cube_fops", METRIC_SUM, CUBE, BEFORE_950, {{0x49, 8192}, {0x4A, 16384}}},
    {ARITHMETIC, "vector_fops", METRIC_SUM, VECTOR, BEFORE_950 & ~ON_310P,
     {{0x4C, 128}, {0x4D, 64}, {0x4B, 64}, {0x4E, 64}, {0x4F, 32}}},
    {ARITHMETIC, "vector_fops", METRIC_SUM, VECTOR, ON_310P,
     {{0x4C, 128}, {0x4D, 64}, {0x4B, 64}, {0x4E, 16}, {0x4F, 16}}},
    {ARITHMETIC, "mac_fp16_ratio", METRIC_RATIO, CUBE, ON_950, {{0x323, 1}}},
    {ARITHMETIC, "mac_int8_ratio", METRIC_RATIO, CUBE, ON_950, {{0x324, 1}}},

    {"Memory", "ub_read_bw", METRIC_BANDWIDTH, VECTOR, BEFORE_950, {{0x15, 1024}}},
    {"Memory", "ub_write_bw", METRIC_BANDWIDTH, VECTOR, BEFORE_950, {{0x16, 1024}}},
    {"Memory", "l1_read_bw", METRIC_BANDWIDTH, CUBE, BEFORE_950, {{0x31, 4096}}},
    {"Memory", "l1_write_bw", METRIC_BANDWIDTH, CUBE, ON_910B, {{0x32, 1024}}},
    {"Memory", "l1_write_bw", METRIC_BANDWIDTH, CUBE, ON_SINGLE, {{0x32, 2048}}},
    {"Memory", "main_mem_read_bw", METRIC_BANDWIDTH, BOTH, BEFORE_950, {{0x12, 64}}},
    {"Memory", "main_mem_write_bw", METRIC_BANDWIDTH, BOTH, BEFORE_950, {{0x13, 64}}},
    {"Memory", "l2_read_bw", METRIC_BANDWIDTH, BOTH, BEFORE_950, {{0xF, 2048}}},
    {"Memory", "l2_write_bw", METRIC_BANDWIDTH, BOTH, BEFORE_950, {{0x10, 2048}}},
    {"Memory", "ub_read_bw", METRIC_BANDWIDTH, VECTOR, ON_950, {{0x56F, 1024}, {0x571, 256}}},
    {"Memory", "ub_write_bw", METRIC_BANDWIDTH, VECTOR, ON_950, {{0x570, 1024}, {0x572, 256}}},
    {"Memory", "l1_read_bw", METRIC_BANDWIDTH, CUBE, ON_950, {{0x707, 4096}}},
    {"Memory", "l1_write_bw", METRIC_BANDWIDTH, CUBE, ON_950, {{0x709, 2048}}},
    {"Memory", "main_mem_read_bw", METRIC_BANDWIDTH, BOTH, ON_950, {{0x400, 64}}},
    {"Memory", "main_mem_write_bw", METRIC_BANDWIDTH, BOTH, ON_950, {{0x401, 64}}},

    {"MemoryL0", "l0a_read_bw", METRIC_BANDWIDTH, CUBE, BEFORE_950, {{0x1B, 4096}}},
    {"MemoryL0", "l0a_write_bw", METRIC_BANDWIDTH, CUBE, BEFORE_950, {{0x1C, 4096}}},
    {"MemoryL0", "l0b_read_bw", METRIC_BANDWIDTH, CUBE, ON_910B, {{0x21, 4096}}},
    {"MemoryL0", "l0b_read_bw", METRIC_BANDWIDTH, CUBE, ON_SINGLE, {{0x21, 2048}}},
    {"MemoryL0", "l0b_write_bw", METRIC_BANDWIDTH, CUBE, BEFORE_950, {{0x22, 2048}}},
    {"MemoryL0", "l0c_read_bw", METRIC_BANDWIDTH, VECTOR, BEFORE_950, {{0x27, 2048}}},
    {"MemoryL0", "l0c_write_bw", METRIC_BANDWIDTH, VECTOR, BEFORE_950, {{0x29, 2048}}},
    {"MemoryL0", "l0c_read_bw_cube", METRIC_BANDWIDTH, CUBE, ON_910B, {{0x28, 8192}}},
    {"MemoryL0", "l0c_write_bw_cube", METRIC_BANDWIDTH, CUBE, ON_910B, {{0x2A, 8192}}},
    {"MemoryL0", "l0c_read_bw_cube", METRIC_BANDWIDTH, CUBE, ON_SINGLE, {{0x28, 2048}}},
    {"MemoryL0", "l0c_write_bw_cube", METRIC_BANDWIDTH, CUBE, ON_SINGLE, {{0x2A, 2048}}},
    {"MemoryL0", "l0a_read_bw", METRIC_BANDWIDTH, CUBE, ON_950, {{0x304, 4096}}},
    {"MemoryL0", "l0a_write_bw", METRIC_BANDWIDTH, CUBE, ON_950, {{0x703, 4096}}},
    {"MemoryL0", "l0b_read_bw", METRIC_BANDWIDTH, CUBE, ON_950, {{0x306, 2048}}},
    {"MemoryL0", "l0b_write_bw", METRIC_BANDWIDTH, CUBE, ON_950, {{0x705, 2048}}},
    {"MemoryL0", "l0c_read_bw", METRIC_BANDWIDTH, CUBE, ON_950, {{0x712, 2048}}},
    {"MemoryL0", "l0c_read_bw_cube", METRIC_BANDWIDTH, CUBE, ON_950, {{0x30A, 2048}}},
    {"MemoryL0", "l0c_write_bw_cube", METRIC_BANDWIDTH, CUBE, ON_950, {{0x308, 2048}}},

    {"MemoryUB", "ub_read_bw_mte", METRIC_BANDWIDTH, NEITHER, ON_HWTS, {{0x3D, 128}}},
    {"MemoryUB", "ub_write_bw_mte", METRIC_BANDWIDTH, NEITHER, ON_HWTS, {{0x3E, 128}}},
    {"MemoryUB", "ub_read_bw_mte", METRIC_BANDWIDTH, NEITHER, ON_310B, {{0x1A5, 128}}},
    {"MemoryUB", "ub_write_bw_mte", METRIC_BANDWIDTH, NEITHER, ON_310B, {{0x1A6, 128}}},
    {"MemoryUB", "ub_read_bw_mte", METRIC_BANDWIDTH, VECTOR, ON_950, {{0x204, 128}}},
    {"MemoryUB", "ub_write_bw_mte", METRIC_BANDWIDTH, VECTOR, ON_950, {{0x206, 128}}},
    {"MemoryUB", "ub_read_bw_vector", METRIC_BANDWIDTH, VECTOR, ON_HWTS | ON_910B, {{0x43, 256}}},
    {"MemoryUB", "ub_write_bw_vector", METRIC_BANDWIDTH, VECTOR, ON_HWTS | ON_910B, {{0x44, 256}}},
    {"MemoryUB", "ub_read_bw_vector", METRIC_BANDWIDTH, VECTOR, ON_310B,
     {{0x17F, 256}, {0x180, 256}}},
    {"MemoryUB", "ub_write_bw_vector", METRIC_BANDWIDTH, VECTOR, ON_310B, {{0x191, 256}}},
    {"MemoryUB", "ub_read_bw_vector", METRIC_BANDWIDTH, VECTOR, ON_950, {{0x571, 256}}},
    {"MemoryUB", "ub_write_bw_vector", METRIC_BANDWIDTH, VECTOR, ON_950, {{0x572, 256}}},
    {"MemoryUB", "ub_read_bw_scalar", METRIC_BANDWIDTH, BOTH, BEFORE_950, {{0x37, 128}}},
    {"MemoryUB", "ub_write_bw_scalar", METRIC_BANDWIDTH, BOTH, BEFORE_950, {{0x38, 128}}},
    {"MemoryUB", "ub_read_bw_scalar", METRIC_BANDWIDTH, BOTH, ON_950, {{0x3, 128}}},
    {"MemoryUB", "ub_write_bw_scalar", METRIC_BANDWIDTH, BOTH, ON_950, {{0x5, 128}}},
    {"MemoryUB", "fixp2ub_write_bw", METRIC_BANDWIDTH, CUBE, ON_950, {{0x70C, 2048}}},

    {CONFLICTS, "vec_bankgroup_cflt_ratio", METRIC_RATIO, VECTOR, BEFORE_950, {{0x64, 1}}},
    {CONFLICTS, "vec_bank_cflt_ratio", METRIC_RATIO, VECTOR, BEFORE_950, {{0x65, 1}}},
    {CONFLICTS, "vec_resc_cflt_ratio", METRIC_RATIO, VECTOR, BEFORE_950, {{0x66, 1}}},
    {CONFLICTS, "vec_bank_cflt_ratio", METRIC_RATIO, VECTOR, ON_950, {{0x540, 1}, {0x556, 1}}},
    {CONFLICTS, "vec_resc_cflt_ratio", METRIC_RATE, VECTOR, ON_950, {{0x528, 1}, {0x502, 1}}},

    {"L2Cache", "write_cache_hit", METRIC_COUNT, BOTH, BEFORE_950, {{0x500, 1}}},
    {"L2Cache", "write_cache_miss_allocate", METRIC_COUNT, BOTH, BEFORE_950, {{0x502, 1}}},
    {"L2Cache", "r0_read_cache_hit", METRIC_COUNT, BOTH, BEFORE_950, {{0x504, 1}}},
    {"L2Cache", "r0_read_cache_miss_allocate", METRIC_COUNT, BOTH, BEFORE_950, {{0x506, 1}}},
    {"L2Cache", "r1_read_cache_hit", METRIC_COUNT, BOTH, BEFORE_950, {{0x508, 1}}},
    {"L2Cache", "r1_read_cache_miss_allocate", METRIC_COUNT, BOTH, BEFORE_950, {{0x50A, 1}}},
    {"L2Cache", "read_local_l2_hit", METRIC_COUNT, BOTH, ON_950, {{0x424, 1}}},
    {"L2Cache", "read_local_l2_miss", METRIC_COUNT, BOTH, ON_950, {{0x425, 1}}},
    {"L2Cache", "read_local_l2_victim", METRIC_COUNT, BOTH, ON_950, {{0x426, 1}}},
    {"L2Cache", "write_local_l2_hit", METRIC_COUNT, BOTH, ON_950, {{0x42A, 1}}},
    {"L2Cache", "write_local_l2_miss", METRIC_COUNT, BOTH, ON_950, {{0x42B, 1}}},
    {"L2Cache", "write_local_l2_victim", METRIC_COUNT, BOTH, ON_950, {{0x42C, 1}}},

    {"MemoryAccess", "read_main_memory_datas(KB)", METRIC_SUM, BOTH, BEFORE_950,
     {{0x50D, 0.125}, {0x50E, 0.125}}},
    {"MemoryAccess", "write_main_memory_datas(KB)", METRIC_SUM, BOTH, BEFORE_950, {{0x50C, 0.125}}},
    {"MemoryAccess", "GM_to_L1_datas(KB)", METRIC_SUM, BOTH, BEFORE_950,
     {{0x32, 0.25}, {0x206, -0.25}}},
    {"MemoryAccess", "L0C_to_L1_datas(KB)", METRIC_SUM, BOTH, BEFORE_950, {{0x206, 0.125}}},
    {"MemoryAccess", "L0C_to_GM_datas(KB)", METRIC_SUM, BOTH, BEFORE_950,
     {{0x20C, 0.125}, {0x206, -0.125}}},
    {"MemoryAccess", "GM_to_UB_datas(KB)", METRIC_SUM, BOTH, BEFORE_950, {{0x3E, 0.125}}},
    {"MemoryAccess", "UB_to_GM_datas(KB)", METRIC_SUM, BOTH, BEFORE_950, {{0x3D, 0.125}}},
};
// clang-format on

/* Returns its place among the cells. */
static uint32_t add_name(struct metrics *metrics, const char *prefix, const char *name,
                         const char *suffix) {
    char text[80];
    snprintf(text, sizeof text, "%s%s%s", prefix, name, suffix);
    CANN_PUSH(metrics->cann, metrics->names, cann_text(metrics->cann, text));
    return (uint32_t)metrics->names.count - 1;
}

static void add_pipe_names(struct metrics *metrics, const char *prefix, const char *name) {
    add_name(metrics, prefix, name, "_time(us)");
    uint32_t ratio = add_name(metrics, prefix, name, "_ratio");
    if (text_starts_with(text_of(name), "vec"))
        metrics->vector_ratio = ratio;
    if (text_starts_with(text_of(name), "mac"))
        metrics->cube_ratio = ratio;
    if (text_starts_with(text_of(name), "mte2"))
        metrics->load_ratio = ratio;
}

static void add_column(struct metrics *metrics, enum core_side side, const char *prefix,
                       const struct metric *metric) {
    const struct event_list *counted = &metrics->part->counted[side];
    struct column column = {.kind = metric->kind};
    for (size_t at = 0; at < MAX_TERMS && metric->terms[at].weight != 0; at++) {
        column.terms[at].counter = event_counter(counted, metric->terms[at].event);
        column.terms[at].weight = metric->terms[at].weight;
        column.term_count++;
    }
    metrics->sides[side].columns[metrics->sides[side].column_count++] = column;
    if (metric->kind == METRIC_PIPE)
        add_pipe_names(metrics, prefix, metric->name);
    else
        add_name(metrics, prefix, metric->name, metric->kind == METRIC_BANDWIDTH ? "(GB/s)" : "");
}

/* A custom group, or one that is not known, gives the bare count of each event. */
static void add_side(struct metrics *metrics, enum core_side side) {
    const struct event_list *counted = &metrics->part->counted[side];
    const char *prefix = metrics->side_count == 1 ? "" : side == SIDE_CUBE ? "aic_" : "aiv_";
    metrics->sides[side].first_cell =
        add_name(metrics, side == SIDE_CUBE ? "aicore" : "aiv", "_time(us)", "");
    add_name(metrics, prefix, "total_cycles", "");
    bool is_known = false;
    for (const struct metric *each = all_metrics; each < all_metrics + COUNT_OF(all_metrics);
         each++) {
        if (strcmp(each->group, counted->group) != 0 ||
            !(each->families & 1U << metrics->part->chip->family))
            continue;
        is_known = true;
        if (metrics->side_count == 1 || each->sides & 1U << side)
            add_column(metrics, side, prefix, each);
    }
    for (size_t at = 0; !is_known && at < counted->count; at++) {
        char name[16];
        snprintf(name, sizeof name, "r%x", counted->events[at]);
        add_column(metrics, side, prefix,
                   &(struct metric){
                       .name = name, .kind = METRIC_COUNT, .terms = {{counted->events[at], 1}}});
    }
    if (!is_known || !text_starts_with(text_of(counted->group), "Pipe"))
        cann_note(metrics->cann, UNCONFIRMED_METRICS);
}

void metrics_prepare(struct metrics *metrics) {
    metrics->side_count = metrics->part->chip->family >= FAMILY_910B ? SIDE_COUNT : 1;
    metrics->memory_bound = metrics->utilisation = NO_ROW;
    metrics->vector_ratio = metrics->cube_ratio = metrics->load_ratio = NO_ROW;
    for (enum core_side side = 0; side < metrics->side_count; side++)
        add_side(metrics, side);
    if (metrics->side_count == 1 && metrics->vector_ratio != NO_ROW)
        metrics->memory_bound = add_name(metrics, "", "memory_bound", "");
    if (text_starts_with(text_of(metrics->part->counted[SIDE_CUBE].group), PIPES))
        metrics->utilisation = add_name(metrics, "", "cube_utilization(%)", "");
}
