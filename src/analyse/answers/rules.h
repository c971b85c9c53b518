/* The detectors of the rules in findings.c. */
#ifndef ANALYSE_ANSWERS_RULES_H
#define ANALYSE_ANSWERS_RULES_H

#include "analyse/answers/figures.h"
#include "analyse/answers/summary.h"

typedef bool detector(const struct summary *summary, struct finding *finding);

detector detect_data_loading, detect_launch_bound, detect_host_bound, detect_synchronisation,
    detect_garbage_collection, detect_recompilation, detect_memory_growth;
detector detect_tiny_kernels, detect_exposed_communication, detect_ai_cpu, detect_format_conversion,
    detect_low_cube_use;

static inline bool rules_is_worth_saying(const struct finding *finding) {
    return share_of((double)finding->saving, (double)finding->of) >= finding->rule->least_share;
}

/* Whether a task ran on the busiest device, for one of the periods. */
bool rules_count_task(const struct summary *summary, const struct task *task);

/* "1.20 ms a step", or without steps "1.20 ms". */
struct figure say_time_per_step(const struct summary *summary, int64_t sum);

#endif
