/* Findings about what the busiest device ran. */
#include "analyse/answers/rules.h"
#include "codec/number.h"
#include "model/counters.h"
#include "model/platform.h"

#include <stdlib.h>

enum {
    TINY_NS = 10000,
    LEAST_RUN = 10,
};

static void blame_operator(const struct summary *summary, struct finding *finding,
                           const struct task *task, int64_t time) {
    const struct model *model = summary->model;
    uint32_t range = attribute_task(&summary->roles, task) == ATTRIBUTED_TO_OPERATOR
                         ? outermost_operator(model, task->range)
                         : NO_ROW;
    ranking_add(&finding->places,
                range == NO_ROW ? task_group_name(model, task) : model->ranges.name[range],
                source_of_range(&summary->roles, range), time);
}

/* Tiny kernels in a row on one stream. */
struct run_of_kernels {
    const struct task *first;
    uint64_t count;
    int64_t end, cost, longest;
};

struct run_tally {
    uint64_t runs, kernels, longest;
};

static void end_run(const struct summary *summary, struct finding *finding,
                    struct run_of_kernels *run, struct run_tally *tally) {
    if (run->count >= LEAST_RUN) {
        tally->runs++;
        tally->kernels += run->count;
        tally->longest = run->count > tally->longest ? run->count : tally->longest;
        finding->saving += run->cost - run->longest;
        blame_operator(summary, finding, run->first, run->cost - run->longest);
    }
    *run = (struct run_of_kernels){0};
}

/* At best a run becomes one kernel. Longer gaps in it are the host's doing, and are not counted. */
bool detect_tiny_kernels(const struct summary *summary, struct finding *finding) {
    const struct model *model = summary->model;
    struct run_of_kernels *runs = array_new(model->tracks.count, sizeof *runs);
    struct run_tally tally = {0};
    finding->evidence.failed = !runs;
    for (size_t row = 0; runs && row < model->tasks.count; row++) {
        const struct task *task = &model->tasks.items[row];
        if (!task_is_kernel(task) || !rules_count_task(summary, task))
            continue;
        struct run_of_kernels *run = &runs[task->track];
        int64_t time = task->end - task->start;
        if (task->kind != TASK_COMPUTE || time >= TINY_NS) {
            end_run(summary, finding, run, &tally);
            continue;
        }
        if (run->count++)
            run->cost += time_between(task->start - run->end, 0, TINY_NS);
        else
            run->first = task;
        run->cost += time;
        run->longest = time_most(run->longest, time);
        run->end = task->end;
    }
    for (size_t track = 0; runs && track < model->tracks.count; track++)
        end_run(summary, finding, &runs[track], &tally);
    free(runs);
    buffer_printf(&finding->evidence,
                  "%s kernels of under %s came in %s of up to %s, which start at the places "
                  "below.",
                  say_count(tally.kernels).text, say_time(TINY_NS).text,
                  say_many(tally.runs, "run").text, say_count(tally.longest).text);
    return tally.runs > 0;
}

/* Adds up the part of each kernel's time that `waste` says could be won. Returns their number. */
static uint64_t add_waste(const struct summary *summary, struct finding *finding,
                          double (*waste)(const struct summary *, const struct task *, uint32_t),
                          uint32_t argument) {
    const struct model *model = summary->model;
    uint64_t count = 0;
    for (size_t row = 0; row < model->tasks.count; row++) {
        const struct task *task = &model->tasks.items[row];
        double share = task->kind == TASK_COMPUTE && rules_count_task(summary, task)
                           ? waste(summary, task, argument)
                           : 0;
        if (share <= 0)
            continue;
        int64_t time = task->end - task->start;
        time = share < 1 ? (int64_t)((double)time * share) : time;
        count++;
        finding->saving += time;
        blame_operator(summary, finding, task, time);
    }
    return count;
}

static double waste_on_core(const struct summary *summary, const struct task *task, uint32_t core) {
    return model_detail(summary->model, task)->core == core;
}

bool detect_ai_cpu(const struct summary *summary, struct finding *finding) {
    const char *name = model_platform(summary->model)->fallback_core;
    uint32_t core = name ? model_find_text(summary->model, text_of(name)) : NO_ROW;
    uint64_t count = core == NO_ROW ? 0 : add_waste(summary, finding, waste_on_core, core);
    buffer_printf(&finding->evidence, "%s ran on the AI CPU, for %s.",
                  say_many(count, "kernel").text, say_time_per_step(summary, finding->saving).text);
    return count > 0;
}

static double waste_in_class(const struct summary *summary, const struct task *task,
                             uint32_t class) {
    return task->class == class;
}

bool detect_format_conversion(const struct summary *summary, struct finding *finding) {
    uint64_t count = add_waste(summary, finding, waste_in_class, CLASS_FORMAT_CONVERSION);
    buffer_printf(&finding->evidence, "%s only changed the layout of a tensor, for %s.",
                  say_many(count, "kernel").text, say_time_per_step(summary, finding->saving).text);
    return count > 0;
}

#define LOW_CUBE_USE 50.0
#define GOOD_CUBE_USE 80.0

/* Kernels that do not use the cube at all have 0. */
static double waste_of_cube(const struct summary *summary, const struct task *task,
                            uint32_t column) {
    double use = 0;
    number_read_real(counter_text(summary->model, task, column, (char[COUNTER_ROOM]){0}), &use);
    return use > 0 && use < LOW_CUBE_USE ? 1 - use / GOOD_CUBE_USE : 0;
}

bool detect_low_cube_use(const struct summary *summary, struct finding *finding) {
    const struct model *model = summary->model;
    const char *name = model_platform(model)->matrix_use_counter;
    uint64_t count = 0;
    for (uint32_t column = 0; name && !count && column < model->counter_names.count; column++)
        if (text_is(model_text(model, model->counter_names.items[column]), name))
            count = add_waste(summary, finding, waste_of_cube, column);
    buffer_printf(&finding->evidence,
                  "%s kept the cube cores under %d%% busy. At %d%% they would take %s "
                  "less.",
                  say_many(count, "kernel").text, (int)LOW_CUBE_USE, (int)GOOD_CUBE_USE,
                  say_time_per_step(summary, finding->saving).text);
    return count > 0;
}

bool detect_exposed_communication(const struct summary *summary, struct finding *finding) {
    const struct model *model = summary->model;
    if (!summary->busiest)
        return false;
    const int64_t *spent = summary->busiest->sum.table.spent;
    finding->saving = spent[OVERLAP_EXPOSED];
    for (size_t row = 0; finding->saving && row < model->tasks.count; row++) {
        const struct task *task = &model->tasks.items[row];
        if (task->kind == TASK_COMMUNICATION && rules_count_task(summary, task))
            ranking_add(&finding->places, task_group_name(model, task), 0, task->end - task->start);
    }
    buffer_printf(&finding->evidence,
                  "The device communicated for %s, and %s of that had no computing beside it.",
                  say_time_per_step(summary, spent[OVERLAP_COMMUNICATION]).text,
                  say_share((double)finding->saving, (double)spent[OVERLAP_COMMUNICATION]).text);
    return true;
}
