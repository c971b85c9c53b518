#include "analyse/answers/summary.h"

#include <stdlib.h>

/* An engine's range ends with the call of the model. Elsewhere the forward phase tells. */
static int64_t end_of_model(const struct summary *summary, const struct iteration *iteration) {
    int64_t end = iteration->model_end;
    if (end < iteration->end || iteration->is_of_engine || summary->main_thread == NO_ROW)
        return end;
    for (const struct phase_span *span =
             phases_first(summary->model, summary->main_thread, iteration->start);
         span && span->start < iteration->end; span = phases_next(summary->model, span))
        end = span->phase == PHASE_FORWARD ? time_least(span->end, iteration->end) : end;
    return end;
}

static int64_t time_without_waits(const struct summary *summary, struct interval time) {
    const struct stall *stalls = summary->main_stalls.items;
    int64_t rest = time.end - time.start;
    for (size_t at = COUNT_UP_TO(summary->main_stalls, start, time.end);
         at-- && stalls[at].end > time.start;)
        if (stalls[at].cause == CAUSE_SYNCHRONISATION)
            rest -= TIME_SHARED(stalls[at], time);
    return rest;
}

static bool time_iterations(struct summary *summary) {
    const struct model *model = summary->model;
    struct inference *inference = &summary->inference;
    uint32_t pid = model->iterations.items[0].pid;
    AUTO_FREE ARRAY(struct sort_key) starts = {0};
    for (uint32_t row = 0; row < model->iterations.count; row++)
        if (model->iterations.items[row].pid == pid &&
            !ARRAY_PUSH(starts, (struct sort_key){model->iterations.items[row].start, row, 0}))
            return false;
    AUTO_FREE struct work { int64_t end, time; } *works = array_new(starts.count, sizeof *works);
    if (!works)
        return false;
    FOR_EACH (task, model->tasks) {
        if (task->launch == NO_ROW || task->kind == TASK_OTHER)
            continue;
        const struct api_call *call = model_request(model, &model->api_calls.items[task->launch]);
        size_t begun = sort_count_up_to(starts.items, starts.count, call->start);
        if (!begun-- || model->threads.items[call->thread].pid != pid ||
            call->start > model->iterations.items[starts.items[begun].row].end)
            continue;
        works[begun].end = time_most(works[begun].end, task->end);
        works[begun].time += task->end - task->start;
    }
    /* The first step knows when the device had done the work that came before it. */
    uint32_t first = steps_row_in(model, pid, model->iterations.items[0].start);
    int64_t finished = first == NO_ROW ? INT64_MIN : model->steps.items[first].span.start;
    for (size_t at = 0; at < starts.count; at++) {
        const struct iteration *iteration = &model->iterations.items[starts.items[at].row];
        int64_t start = time_most(finished, iteration->start);
        finished = time_most(start, time_most(iteration->end, works[at].end));
        bool is_followed = at + 1 < starts.count && starts.items[at + 1].key == iteration->end;
        if (!iteration->kind ||
            summary_period(summary, steps_row_in(model, pid, iteration->start)) == NO_ROW)
            continue;
        struct interval gap =
            is_followed ? (struct interval){end_of_model(summary, iteration), iteration->end}
                        : NO_INTERVAL;
        struct timed_iteration timed = {
            iteration, finished - start,
            gap.start <= gap.end ? time_without_waits(summary, gap) : -1, works[at].time};
        if (!ARRAY_PUSH(inference->iterations, timed) ||
            (gap.start < gap.end && !ARRAY_PUSH(inference->gaps, gap)))
            return false;
    }
    return true;
}

/* By nearest rank. */
static int64_t percentile(const struct sort_key *sorted, size_t count, size_t percent) {
    return count ? sorted[(count * percent + 99) / 100 - 1].key : -1;
}

static bool add_group(struct inference *inference, const struct sort_key *members, size_t count,
                      bool is_total) {
    AUTO_FREE struct sort_key *durations = array_new(2 * count, sizeof *durations);
    if (!durations)
        return false;
    struct sort_key *gaps = durations + count;
    const struct iteration *first = inference->iterations.items[members->row].iteration;
    struct iteration_group group = {first->kind, is_total, is_total ? 0 : first->batch_size,
                                    .count = (int64_t)count};
    size_t gap_count = 0;
    bool has_tokens = true;
    for (size_t at = 0; at < count; at++) {
        const struct timed_iteration *timed = &inference->iterations.items[members[at].row];
        group.sum += durations[at].key = timed->duration;
        group.device += timed->device;
        group.tokens += timed->iteration->tokens;
        has_tokens &= timed->iteration->tokens > 0;
        if (timed->gap_work >= 0)
            gaps[gap_count++].key = timed->gap_work;
    }
    if (!sort_keys(durations, count) || !sort_keys(gaps, gap_count))
        return false;
    group.tokens = has_tokens ? group.tokens : 0;
    group.median = percentile(durations, count, 50);
    group.p90 = percentile(durations, count, 90);
    group.p99 = percentile(durations, count, 99);
    group.gap = percentile(gaps, gap_count, 50);
    return ARRAY_PUSH(inference->groups, group);
}

bool summarise_inference(struct summary *summary) {
    struct inference *inference = &summary->inference;
    if (!summary->model->iterations.count)
        return true;
    if (!time_iterations(summary))
        return false;
    size_t count = inference->iterations.count;
    AUTO_FREE struct sort_key *keys = array_new(count, sizeof *keys);
    for (uint32_t row = 0; keys && row < count; row++) {
        const struct iteration *iteration = inference->iterations.items[row].iteration;
        keys[row] =
            (struct sort_key){(int64_t)iteration->kind << 32 | iteration->batch_size, row, 0};
    }
    bool has_memory = keys && sort_keys(keys, count);
    for (size_t first = 0, end, kind_end = 0; has_memory && first < count; first = end) {
        end = sort_count_up_to(keys, count, keys[first].key);
        if (first == kind_end) {
            kind_end = sort_count_up_to(keys, count, keys[first].key | UINT32_MAX);
            has_memory = add_group(inference, keys + first, kind_end - first, true);
        }
        if (has_memory && keys[first].key & UINT32_MAX)
            has_memory = add_group(inference, keys + first, end - first, false);
    }
    return has_memory;
}

void inference_free(struct inference *inference) {
    free(inference->iterations.items);
    free(inference->groups.items);
    free(inference->gaps.items);
}

#define ROW struct iteration_group

OF_ITEM(batch_size, integer_if(item->batch_size, item->batch_size))
OF_ITEM(tokens, integer_if(item->tokens, item->tokens))
OF_ITEM(mean, real_value((double)item->sum / (double)item->count))
OF_ITEM(per_token, item->tokens ? real_value((double)item->sum / (double)item->tokens) : NULL_VALUE)
OF_ITEM(device, item->device ? real_value((double)item->device / (double)item->count) : NULL_VALUE)

static const struct column columns[] = {
    {"kind", "`prefill`, `decode` or `mixed`.", AS_TEXT, FIELD(kind), .names = step_kind_names,
     .title = "Kind"},
    {"batch_size", "The requests in each. A row with none adds up its kind.", AS_INTEGER,
     .compute = batch_size, .title = "Batch"},
    {"count", "The number of iterations.", AS_INTEGER, FIELD(count), .title = "Count"},
    {"tokens", "The tokens that they fed to the model.", AS_INTEGER, .compute = tokens,
     .title = "Tokens"},
    {"mean_ns", "The mean time of an iteration.", AS_REAL_NS, .compute = mean, .title = "Mean"},
    {"median_ns", "Half of them took at most this long.", AS_NS, FIELD(median), .title = "Median"},
    {"p90_ns", "90% took at most this long.", AS_NS, FIELD(p90), .title = "90%"},
    {"p99_ns", "99% took at most this long.", AS_NS, FIELD(p99), .title = "99%"},
    {"per_token_ns", "Their time over their tokens.", AS_REAL_NS, .compute = per_token,
     .title = "A token"},
    {"device_ns", "The mean time of an iteration's kernels.", AS_REAL_NS, .compute = device,
     .title = "Device"},
    {"host_gap_ns",
     "The host's median time between two calls of the model, without its waits for the device.",
     AS_NS, FIELD(gap), .is_optional = true, .title = "Host gap"},
};
static const struct table groups_table = {"iterations", COLUMNS(columns)};

const struct listing inference_listing = {"iterations", "Iterations", &groups_table, ""};
