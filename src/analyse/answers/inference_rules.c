/* Findings about the iterations of inference. */
#include "analyse/answers/rules.h"

#include <stdlib.h>

/* A busy server may have a prompt in every iteration. Decoding alone then takes no longer than the
 * mixed iterations of the quickest batch size. */
static int64_t usual_decode(const struct inference *inference) {
    int64_t quickest = 0;
    for (size_t at = 0; at < inference->groups.count; at++) {
        const struct iteration_group *group = &inference->groups.items[at];
        if (group->kind == STEP_DECODE)
            return group->median;
        if (group->kind == STEP_MIXED && (!quickest || group->median < quickest))
            quickest = group->median;
    }
    return quickest;
}

/* Requests waited through a run of prefills if more decode after it than it has started. Returns
 * the place after the run, which is empty if the iteration at `first` is no prefill. */
static size_t end_of_prefills(const struct inference *inference, size_t first, bool *holds_up) {
    const struct timed_iteration *timed = inference->iterations.items;
    size_t end = first;
    int64_t started = 0;
    for (; end < inference->iterations.count && timed[end].iteration->kind == STEP_PREFILL; end++)
        started += timed[end].iteration->batch_size;
    *holds_up = end < inference->iterations.count && timed[end].iteration->kind == STEP_DECODE &&
                timed[end].iteration->batch_size > started;
    return end;
}

struct slow_prefill {
    int64_t start, end;
    double factor;
};

/* Without the fault, prompts are prefilled elsewhere: a mixed iteration takes as long as a decoding
 * one, and one that only prefills takes no time. */
bool detect_prefill_stalls_decode(const struct summary *summary, struct finding *finding) {
    const struct model *model = summary->model;
    const struct inference *inference = &summary->inference;
    AUTO_FREE ARRAY(struct slow_prefill) slow = {0};
    int64_t usual = usual_decode(inference), longest = 0;
    bool holds_up = false;
    for (size_t at = 0, end = 0;
         usual && summary->main_thread != NO_ROW && at < inference->iterations.count; at++) {
        const struct timed_iteration *timed = &inference->iterations.items[at];
        const struct iteration *iteration = timed->iteration;
        bool is_mixed = iteration->kind == STEP_MIXED;
        end = at < end ? end : end_of_prefills(inference, at, &holds_up);
        if (!iteration->is_of_engine || !(is_mixed || (at < end && holds_up)) ||
            timed->duration <= 2 * usual)
            continue;
        struct slow_prefill prefill = {iteration->start, iteration->end,
                                       is_mixed ? (double)usual / (double)timed->duration : 0};
        finding->without.failed |= !ARRAY_PUSH(slow, prefill);
        finding_scale_host(summary, finding, graph_thread(model, summary->main_thread),
                           (struct interval){prefill.start, prefill.end}, prefill.factor);
        longest = time_most(longest, timed->duration);
    }
    for (size_t row = 0; slow.count && row < model->tasks.count; row++) {
        const struct task *task = &model->tasks.items[row];
        if (task->launch == NO_ROW || task->kind == TASK_OTHER)
            continue;
        int64_t asked = model_request(model, &model->api_calls.items[task->launch])->start;
        size_t begun = COUNT_UP_TO(slow, start, asked);
        if (begun && asked < slow.items[begun - 1].end)
            finding_scale_task(summary, finding, row, slow.items[begun - 1].factor);
    }
    buffer_printf(&finding->evidence,
                  "Requests that were decoding waited for other requests' prompts in %s. A token "
                  "then took up to %s, and it usually takes %s.",
                  say_many(slow.count, "iteration").text, say_time((double)longest).text,
                  say_time((double)usual).text);
    return slow.count > 0;
}
