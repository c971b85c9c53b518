/* Findings about a device that waited for the host's next launch. */
#include "analyse/answers/rules.h"

/* The first two leave out the time between iterations. */
enum part_kind {
    SHORT_WAITS,
    LONG_WAITS,
    BETWEEN_ITERATIONS,
};

/* The first part of a wait that is of this kind, and not before `from`. It is empty if there is
 * none. A long wait is worth mending even where dropping a blocking call would hide it. */
static struct interval next_part(const struct summary *summary, const struct late_wait *wait,
                                 enum part_kind kind, int64_t from) {
    const struct intervals *gaps = &summary->inference.gaps;
    const struct interval none = {wait->end, wait->end};
    bool is_long = wait->end - wait->start > LONG_PAUSE_NS;
    if (kind != BETWEEN_ITERATIONS && is_long != (kind == LONG_WAITS))
        return none;
    if (kind == SHORT_WAITS)
        from = time_most(from, wait->start + wait->hidden);
    size_t at = COUNT_UP_TO(*gaps, end, from);
    if (kind == BETWEEN_ITERATIONS)
        return at == gaps->count ? none
                                 : (struct interval){time_most(from, gaps->items[at].start),
                                                     time_least(wait->end, gaps->items[at].end)};
    for (; at < gaps->count && gaps->items[at].start <= from; at++)
        from = gaps->items[at].end;
    return (struct interval){from, at < gaps->count ? time_least(wait->end, gaps->items[at].start)
                                                    : wait->end};
}

#define FOR_EACH_PART(part, summary, wait, kind)                                                   \
    for (struct interval part = next_part(summary, wait, kind, (wait)->start);                     \
         (part).start < (part).end; (part) = next_part(summary, wait, kind, (part).end))

static int64_t shared_time(const struct pause *wait, int64_t start, int64_t end) {
    return time_least(wait->end, end) - time_most(wait->start, start);
}

/* Charges the waits to the outermost operators of a thread. */
static void blame_operators(const struct summary *summary, const struct thread *thread,
                            struct pause_list *waits, struct finding *finding) {
    const struct ranges *ranges = &summary->model->ranges;
    int64_t reach = INT64_MIN;
    FOR_EACH_RANGE_OF (row, thread) {
        if (!enter_outermost_operator(summary->model, row, &reach))
            continue;
        size_t next = COUNT_UP_TO(*waits, end, ranges->start[row]);
        int64_t blamed = 0;
        for (size_t at = next; at < waits->count && waits->items[at].start < reach; at++) {
            int64_t shared = shared_time(&waits->items[at], ranges->start[row], reach);
            waits->items[at].in_operators += shared;
            blamed += shared;
        }
        if (blamed > 0)
            ranking_add_range(&finding->places, summary, row, blamed);
    }
}

static void keep_wait(struct pause_list *waits, int64_t start, int64_t end, bool *failed) {
    struct pause wait = {.start = start, .end = end, .thread = NO_ROW};
    *failed |= end > start && !ARRAY_PUSH(*waits, wait);
}

/* While a task queue's thread works, the device waits for the operator that it works for, whatever
 * the other threads do. That time leaves the waits. */
static void blame_queue(const struct summary *summary, size_t thread, struct pause_list *waits,
                        struct finding *finding) {
    const struct model *model = summary->model;
    const struct sort_key *next = summary->dequeues.keys + summary->dequeues.firsts[thread],
                          *end = summary->dequeues.keys + summary->dequeues.firsts[thread + 1];
    if (next == end || !summary_counts_thread(summary, summary->graph.leaders[thread]))
        return;
    AUTO_FREE struct pause_list all = *waits;
    *waits = (struct pause_list){0};
    FOR_EACH_MUTABLE (wait, all) {
        for (; next < end && next->key < wait->end; next++) {
            const struct api_call *call = &model->api_calls.items[next->row];
            if (call->end <= wait->start || call->range == NO_ROW)
                continue;
            keep_wait(waits, wait->start, call->start, &finding->places.failed);
            ranking_add_range(&finding->places, summary, outermost_operator(model, call->range),
                              shared_time(wait, call->start, call->end));
            wait->start = call->end;
            if (call->end > wait->end)
                break;
        }
        keep_wait(waits, wait->start, wait->end, &finding->places.failed);
    }
}

static bool feeds_busiest(const struct summary *summary, uint32_t entry) {
    return summary_counts_thread(summary, graph_thread(summary->model, entry));
}

static void offer_witness(const struct summary *summary, struct pause_list *pauses,
                          struct interval call, uint32_t entry, uint32_t text, bool is_python) {
    int64_t duration = call.end - call.start;
    for (size_t at = COUNT_UP_TO(*pauses, end, call.start);
         at < pauses->count && pauses->items[at].start < call.end; at++) {
        struct pause *pause = &pauses->items[at];
        struct witness *witness = is_python ? &pause->python_call : &pause->api_call;
        bool is_on_thread = pause->thread == NO_ROW
                                ? feeds_busiest(summary, entry)
                                : pause->thread == graph_thread(summary->model, entry);
        if (is_on_thread && TIME_SHARED(*pause, call) > (pause->end - pause->start) / 2 &&
            (!witness->text || duration < witness->duration))
            *witness = (struct witness){duration, text};
    }
}

void rules_find_witnesses(const struct summary *summary, struct pause_list *pauses) {
    const struct model *model = summary->model;
    if (!pauses->count)
        return;
    FOR_EACH (call, model->calls)
        if (UNLIKELY(call->end - call->start > LONG_PAUSE_NS / 2) &&
            model->stacks.items[call->stack].source)
            offer_witness(summary, pauses, (struct interval){call->start, call->end}, call->thread,
                          model->stacks.items[call->stack].source, true);
    FOR_EACH (call, model->api_calls)
        if (call->end - call->start > LONG_PAUSE_NS / 2 &&
            (call->range == NO_ROW || range_is_region(model, call->range)))
            offer_witness(summary, pauses, (struct interval){call->start, call->end}, call->thread,
                          call->name, false);
}

static void blame_host(const struct summary *summary, struct finding *finding,
                       enum part_kind kind) {
    const struct model *model = summary->model;
    const struct device_breakdown *device = summary->busiest;
    AUTO_FREE struct pause_list waits = {0};
    FOR_EACH (wait, device->late)
        FOR_EACH_PART (part, summary, wait, kind)
            keep_wait(&waits, part.start, part.end, &finding->places.failed);
    for (size_t row = 0; waits.count && row < model->threads.count; row++)
        blame_queue(summary, row, &waits, finding);
    for (size_t row = 0; row < model->threads.count; row++)
        if (feeds_busiest(summary, (uint32_t)row))
            blame_operators(summary, &model->threads.items[row], &waits, finding);
    if (kind != SHORT_WAITS)
        rules_find_witnesses(summary, &waits);
    FOR_EACH (wait, waits) {
        bool has_place = model->ranges.count || wait->api_call.text || wait->python_call.text;
        int64_t unexplained = wait->end - wait->start - wait->in_operators;
        if (unexplained > 0 && has_place)
            ranking_add(&finding->places, wait->api_call.text, wait->python_call.text, unexplained);
    }
}

struct wait_tally {
    int64_t time, longest;
};

/* The time may have gone to several threads, which hand the work on. */
static struct wait_tally remove_waits(const struct summary *summary, struct finding *finding,
                                      enum part_kind kind) {
    struct wait_tally tally = {0};
    FOR_EACH (device, summary->devices) {
        FOR_EACH (wait, device->late) {
            uint32_t leader = summary->graph.leaders[wait->last_thread];
            FOR_EACH_PART (part, summary, wait, kind) {
                finding_scale_host(summary, finding, leader, part, 0);
                if (wait->first_thread != leader)
                    finding_scale_host(summary, finding, wait->first_thread, part, 0);
                if (wait->last_thread != leader && wait->last_thread != wait->first_thread)
                    finding_scale_host(summary, finding, wait->last_thread, part, 0);
                if (device == summary->busiest) {
                    tally.time += part.end - part.start;
                    tally.longest = time_most(tally.longest, part.end - part.start);
                }
            }
        }
    }
    if (!tally.time || !rules_may_be_worth_saying(finding))
        return (struct wait_tally){0};
    blame_host(summary, finding, kind);
    return tally;
}

bool detect_launch_bound(const struct summary *summary, struct finding *finding) {
    const struct model *model = summary->model;
    struct wait_tally tally = remove_waits(summary, finding, SHORT_WAITS);
    uint64_t count = 0, replayed = 0;
    int64_t time = 0;
    FOR_EACH_WHILE (task, model->tasks, tally.time) {
        if (task->kind == TASK_COMPUTE && rules_count_task(summary, task)) {
            count++;
            replayed += task->is_replayed;
            time += task->end - task->start;
        }
    }
    buffer_printf(&finding->evidence,
                  "The device was idle for %s in short waits for the next launch. It ran %s, which "
                  "took %s on average.",
                  say_time_per_step(summary, tally.time).text, say_many(count, "kernel").text,
                  say_time(share_of((double)time, (double)count)).text);
    buffer_add_string(
        &finding->remedy,
        replayed > count / 2
            ? "Most kernels already run from graphs. Capture more of the work between "
              "the graphs, or use a larger batch."
            : "Launch less often: use a larger batch, torch.compile or a captured "
              "graph.");
    if (model->stacks.count > 1 || model->input_lists.count > 1)
        buffer_add_string(
            &finding->remedy,
            " Recording stacks and shapes slows the host, so check without them too.");
    return count > 0;
}

/* The function of the runtime in whose long calls the device's long waits lay most. */
static struct witness find_slow_function(const struct summary *summary, struct finding *finding) {
    const struct model *model = summary->model;
    const struct device_breakdown *device = summary->busiest;
    CLEANUP(ranking_free) struct ranking times = {0};
    FOR_EACH (call, model->api_calls) {
        if (call->end - call->start <= LONG_PAUSE_NS / 2 || !api_call_is_to_library(call) ||
            !feeds_busiest(summary, call->thread))
            continue;
        for (size_t at = COUNT_UP_TO(device->late, end, call->start);
             at < device->late.count && device->late.items[at].start < call->end; at++) {
            FOR_EACH_PART (part, summary, &device->late.items[at], LONG_WAITS)
                ranking_add(&times, call->name, 0, time_most(0, TIME_SHARED(part, *call)));
        }
    }
    finding->places.failed |= !ranking_finish(&times);
    return times.rows.count ? (struct witness){times.rows.items[0].amount, times.rows.items[0].name}
                            : (struct witness){0};
}

bool detect_host_bound(const struct summary *summary, struct finding *finding) {
    struct wait_tally tally = remove_waits(summary, finding, LONG_WAITS);
    buffer_printf(&finding->evidence,
                  "The device was idle for %s in long waits for the next launch; the longest took "
                  "%s.",
                  say_time_per_step(summary, tally.time).text,
                  say_time((double)tally.longest).text);
    struct witness slow = tally.time ? find_slow_function(summary, finding) : (struct witness){0};
    if (slow.duration > tally.time / 3) {
        buffer_printf(&finding->evidence, " The host spent %s of that time inside %s.",
                      say_time_per_step(summary, time_least(slow.duration, tally.time)).text,
                      model_text(summary->model, slow.text).bytes);
        buffer_add_string(&finding->remedy,
                          "The runtime is this slow when it sets itself up, loads a kernel for its "
                          "first use, or allocates or frees memory. Profile after a warm-up, and "
                          "keep any such calls that remain out of the step.");
        if (slow.duration > tally.time / 3 * 2)
            return true;
        buffer_add_string(&finding->remedy, " The host spent the rest of the time on other work. ");
    }
    buffer_add_string(&finding->remedy,
                      "Make that code faster, or move it out of the step or onto another thread. "
                      "If it only runs at the start, profile after a warm-up.");
    if (!summary->model->calls.count)
        buffer_add_string(
            &finding->remedy,
            " To see which Python code it is, record with with_stack=True or --stack.");
    return tally.time > 0;
}

bool detect_idle_between_iterations(const struct summary *summary, struct finding *finding) {
    if (!summary->inference.gaps.count)
        return false;
    struct wait_tally tally = remove_waits(summary, finding, BETWEEN_ITERATIONS);
    const struct device_breakdown *device = summary->busiest;
    uint64_t gaps = 0;
    FOR_EACH_WHILE (gap, summary->inference.gaps, tally.time) {
        size_t next = COUNT_UP_TO(device->late, end, gap->start);
        gaps += next < device->late.count && device->late.items[next].start < gap->end;
    }
    buffer_printf(&finding->evidence,
                  "The device was idle for %s while the host sampled and scheduled, in %s between "
                  "calls of the model.",
                  say_time_per_step(summary, tally.time).text, say_many(gaps, "gap").text);
    return tally.time > 0;
}
