/* Findings about a device that waited for the host's next launch. */
#include "analyse/answers/rules.h"

#include <stdlib.h>

enum {
    /* Even under a profiler, and on Ascend, one operator takes less than this to launch. */
    LONG_WAIT_NS = 2000000
};

/* The shortest call that covers over half of a wait. */
struct witness {
    int64_t duration;
    uint32_t text;
};

struct late_wait {
    int64_t start, end;
    int64_t unexplained; /* by any operator */
    struct witness api_call, python_call;
};

struct late_waits {
    struct late_wait *items; /* in order, without overlaps */
    size_t count, capacity;
};

static bool is_chosen(struct interval wait, bool wants_long) {
    return (wait.end - wait.start > LONG_WAIT_NS) == wants_long;
}

static int64_t shared_time(const struct late_wait *wait, int64_t start, int64_t end) {
    return time_least(wait->end, end) - time_most(wait->start, start);
}

/* Charges the waits to the outermost operators of a thread. */
static void blame_operators(const struct summary *summary, const struct thread *thread,
                            struct late_waits *waits, struct finding *finding) {
    const struct ranges *ranges = &summary->model->ranges;
    size_t next = 0;
    int64_t reach = INT64_MIN;
    for (uint32_t row = thread->first_range; row < thread->first_range + thread->range_count;
         row++) {
        if (!enter_outermost_operator(summary->model, row, &reach))
            continue;
        while (next < waits->count && waits->items[next].end <= ranges->start[row])
            next++;
        int64_t blamed = 0;
        for (size_t at = next; at < waits->count && waits->items[at].start < reach; at++) {
            int64_t shared = shared_time(&waits->items[at], ranges->start[row], reach);
            waits->items[at].unexplained -= shared;
            blamed += shared;
        }
        if (blamed > 0)
            ranking_add(&finding->places, ranges->name[row], 0, blamed);
    }
}

static void offer_witness(struct late_waits *waits, struct interval call, uint32_t text,
                          bool is_python) {
    int64_t duration = call.end - call.start;
    for (size_t at = COUNT_UP_TO(*waits, end, call.start);
         at < waits->count && waits->items[at].start < call.end; at++) {
        struct late_wait *wait = &waits->items[at];
        struct witness *witness = is_python ? &wait->python_call : &wait->api_call;
        if (shared_time(wait, call.start, call.end) > (wait->end - wait->start) / 2 &&
            (!witness->text || duration < witness->duration))
            *witness = (struct witness){duration, text};
    }
}

static void find_witnesses(const struct summary *summary, struct late_waits *waits) {
    const struct model *model = summary->model;
    const bool *feeds = summary->busiest->feeds;
    for (size_t row = 0; row < model->calls.count; row++) {
        const struct call *call = &model->calls.items[row];
        uint32_t source = summary->model->stacks.items[call->stack].source;
        if (call->end - call->start > LONG_WAIT_NS / 2 && feeds[call->thread] && source)
            offer_witness(waits, (struct interval){call->start, call->end}, source, true);
    }
    for (size_t row = 0; row < model->api_calls.count; row++) {
        const struct api_call *call = &model->api_calls.items[row];
        if (call->end - call->start > LONG_WAIT_NS / 2 && feeds[call->thread] &&
            (call->range == NO_ROW || range_is_region(model, call->range)))
            offer_witness(waits, (struct interval){call->start, call->end}, call->name, false);
    }
}

static void blame_host(const struct summary *summary, struct finding *finding, bool wants_long) {
    const struct model *model = summary->model;
    const struct device_breakdown *device = summary->busiest;
    struct late_waits waits = {0};
    for (size_t at = 0; !finding->places.failed && at < device->late.count; at++) {
        struct interval late = device->late.items[at];
        struct late_wait wait = {
            .start = late.start, .end = late.end, .unexplained = late.end - late.start};
        finding->places.failed = is_chosen(late, wants_long) && !ARRAY_PUSH(waits, wait);
    }
    for (size_t row = 0; row < model->threads.count; row++)
        if (device->feeds[row])
            blame_operators(summary, &model->threads.items[row], &waits, finding);
    if (wants_long)
        find_witnesses(summary, &waits);
    for (size_t at = 0; at < waits.count; at++) {
        const struct late_wait *wait = &waits.items[at];
        bool has_place = model->ranges.count || wait->api_call.text || wait->python_call.text;
        if (wait->unexplained > 0 && has_place)
            ranking_add(&finding->places, wait->api_call.text, wait->python_call.text,
                        wait->unexplained);
    }
    free(waits.items);
}

/* Returns the longest of the waits, or 0 if they are not worth a finding. */
static int64_t weigh_waits(const struct summary *summary, struct finding *finding,
                           bool wants_long) {
    int64_t longest = 0;
    for (size_t at = 0; summary->busiest && at < summary->busiest->late.count; at++) {
        struct interval wait = summary->busiest->late.items[at];
        if (is_chosen(wait, wants_long)) {
            finding->saving += wait.end - wait.start;
            longest = time_most(longest, wait.end - wait.start);
        }
    }
    if (!longest || !rules_is_worth_saying(finding))
        return 0;
    blame_host(summary, finding, wants_long);
    return longest;
}

bool detect_launch_bound(const struct summary *summary, struct finding *finding) {
    if (!weigh_waits(summary, finding, false))
        return false;
    uint64_t count = 0;
    int64_t time = 0;
    for (size_t row = 0; row < summary->model->tasks.count; row++) {
        const struct task *task = &summary->model->tasks.items[row];
        if (task->kind == TASK_COMPUTE && rules_count_task(summary, task)) {
            count++;
            time += task->end - task->start;
        }
    }
    buffer_printf(&finding->evidence,
                  "The device was idle for %s in short waits for the next launch. It ran %s in "
                  "all, of %s on average.",
                  say_time_per_step(summary, finding->saving).text, say_many(count, "kernel").text,
                  say_time(share_of((double)time, (double)count)).text);
    return count > 0;
}

bool detect_host_bound(const struct summary *summary, struct finding *finding) {
    int64_t longest = weigh_waits(summary, finding, true);
    buffer_printf(&finding->evidence,
                  "The device was idle for %s in long waits for the next launch; the longest took "
                  "%s.",
                  say_time_per_step(summary, finding->saving).text, say_time((double)longest).text);
    return longest > 0;
}
