/* The step of each task, and the window that each step has on the device. */
#include "analyse/analyse.h"

static void assign_by_launch(struct model *model) {
    struct step *steps = model->steps.items;
    for (size_t row = 0; row < model->steps.count; row++) {
        steps[row].device_start = INT64_MAX;
        steps[row].device_end = steps[row].end;
    }
    for (size_t row = 0; row < model->api_calls.count && model->steps.count && model->tasks.count;
         row++) {
        const struct api_call *call = &model->api_calls.items[row];
        uint32_t step =
            call->has_task || call->kind == API_ENQUEUE ? steps_row_of_call(model, call) : NO_ROW;
        if (step != NO_ROW)
            steps[step].has_launches = true;
    }
    for (size_t row = 0; row < model->tasks.count; row++) {
        struct task *task = &model->tasks.items[row];
        bool is_linked = task->launch != NO_ROW;
        task->step = is_linked ? steps_row_of_call(model, &model->api_calls.items[task->launch])
                     : model->process_ranks.count
                         ? steps_row_in(model, model->tracks.items[task->track].pid, task->start)
                         : steps_row_at(model, task->start);
        if (task->step == NO_ROW || !is_linked)
            continue;
        struct step *step = &steps[task->step];
        step->device_start = time_least(step->device_start, task->start);
        step->device_end = time_most(step->device_end, task->end);
    }
    for (size_t row = 0; row < model->steps.count; row++)
        if (steps[row].device_start == INT64_MAX)
            steps[row].device_start = steps[row].start;
}

/* Each window is keyed by the latest end so far, so that a search finds the first one to reach a
 * time. */
static bool index_windows(struct model *model) {
    int64_t reach = INT64_MIN;
    for (uint32_t row = 0; row < model->steps.count; row++) {
        const struct step *step = &model->steps.items[row];
        if (!step->has_launches)
            continue;
        reach = time_most(reach, step->device_end);
        if (!ARRAY_PUSH(model->step_windows, (struct sort_key){reach, row, 0}))
            return false;
    }
    return true;
}

uint32_t step_window_at(const struct model *model, int64_t time, bool includes_end) {
    const struct sort_key *windows = model->step_windows.items;
    /* With several streams, a step's first task can precede that of the step before it. */
    enum {
        FARTHEST = 4
    };
    size_t first = sort_count_up_to(windows, model->step_windows.count, time - includes_end);
    for (size_t at = first; at < model->step_windows.count && at < first + FARTHEST; at++) {
        const struct step *step = &model->steps.items[windows[at].row];
        if (step->device_start <= time && time - includes_end < step->device_end)
            return windows[at].row;
    }
    return NO_ROW;
}

bool analyse_task_steps(struct model *model) {
    if (!model->run.has_only_tables)
        assign_by_launch(model);
    if (!index_windows(model))
        return false;
    for (size_t row = 0; model->run.has_step_windows && row < model->tasks.count; row++)
        model->tasks.items[row].step = step_window_at(model, model->tasks.items[row].start, true);
    return true;
}
