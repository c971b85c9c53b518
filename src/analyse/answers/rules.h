/* The detectors of the rules in findings.c.
 *
 * A detector does not compute a saving. It describes the run without the fault, in the finding's
 * `without`, and the dependency graph predicts what that would win. */
#ifndef ANALYSE_ANSWERS_RULES_H
#define ANALYSE_ANSWERS_RULES_H

#include "analyse/answers/figures.h"
#include "analyse/answers/prediction.h"

typedef bool detector(const struct summary *summary, struct finding *finding);

detector detect_data_loading, detect_launch_bound, detect_host_bound, detect_synchronisation,
    detect_garbage_collection, detect_recompilation, detect_memory_growth;
detector detect_slow_code;
detector detect_tiny_kernels, detect_ai_cpu, detect_format_conversion, detect_low_cube_use;
detector detect_eager_decode, detect_padded_graph;
detector detect_copy_bound, detect_pageable_memory, detect_blocking_downloads;
detector detect_idle_between_iterations, detect_prefill_stalls_decode;
detector detect_exposed_communication, detect_waiting_for_peers;
detector detect_small_messages, detect_slow_link, detect_stalled_transfers,
    detect_bandwidth_contention, detect_unaligned_messages, detect_synchronised_batch_norm;
detector detect_device_allocation, detect_operator_compilation, detect_debug_settings,
    detect_slowed_clock, detect_idle_pipes;
detector detect_unfused_attention, detect_elementwise_chains, detect_optimizer_loop;
detector detect_fp32_products, detect_misaligned_shapes;

/* Whether a row of the roofline is the softmax of what detect_unfused_attention() finds. */
bool rules_is_attentions_softmax(const struct summary *summary, const struct roofline_row *row);

/* False if the changes so far cannot win the rule's least share, so that more work is in vain. */
static inline bool rules_may_be_worth_saying(const struct finding *finding) {
    return (double)finding->without.most_won >= finding->least;
}

/* Whether a task ran on the busiest device, for one of the periods. Evidence is about those. */
bool rules_count_task(const struct summary *summary, const struct task *task);

/* Without the fault, the task would take `factor` times as long. Call it for the tasks of every
 * device, since a step waits for them all. If the task counts, its operator becomes a place, with
 * its time, and the time that it would lose is returned. Otherwise it returns -1. */
int64_t finding_scale_task(const struct summary *summary, struct finding *finding, size_t row,
                           double factor);
/* Only the place. */
void finding_blame_task(const struct summary *summary, struct finding *finding,
                        const struct task *task, int64_t time);
/* The same as finding_scale_task() for a stretch of a thread's work. It adds no place. */
static inline void finding_scale_host(const struct summary *summary, struct finding *finding,
                                      uint32_t thread, struct interval stretch, double factor) {
    scale_host(summary, &finding->without, thread, stretch, factor);
}

/* The kernels that count, and their time as it was. */
struct scaled_calls {
    uint64_t count;
    int64_t time;
};

/* A factor of 1 for each of the roofline's calls on a device. The caller frees them. Without memory
 * they are NULL, and the finding fails. */
float *factors_of_calls(const struct summary *summary, struct finding *finding);
/* finding_scale_task() for the tasks of the calls whose factor is less. */
struct scaled_calls finding_scale_calls(const struct summary *summary, struct finding *finding,
                                        const float *factors);

enum {
    /* Even under a profiler, and on Ascend, one operator takes less than this to launch. */
    LONG_PAUSE_NS = 2000000
};

/* The shortest call that covers over half of a pause. Its text is 0 if there is none. */
struct witness {
    int64_t duration;
    uint32_t text;
};

/* A stretch in which the host started no new work. */
struct pause {
    int64_t start, end;
    int64_t in_operators;   /* of any thread that it may have waited for */
    uint32_t thread;        /* NO_ROW stands for all that feed the busiest device */
    uint32_t period, place; /* for detect_slow_code() */
    struct witness api_call, python_call;
};

struct pause_list {
    struct pause *items; /* in order */
    size_t count, capacity;
};

void rules_find_witnesses(const struct summary *summary, struct pause_list *pauses);

/* "1.20 ms a step", or without steps "1.20 ms". */
struct figure say_time_per_step(const struct summary *summary, int64_t sum);

#endif
