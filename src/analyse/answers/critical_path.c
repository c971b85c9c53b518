/* The critical path through the typical period, followed backwards from its end.
 *
 * Profiles do not record what a task waited for. It is taken to be whichever came last of its
 * launch and the task before it on its stream, or, where both were long over, the task on another
 * stream that ended last. */
#include "analyse/analyse.h"
#include "analyse/answers/summary.h"

#include <stdlib.h>

const struct label path_labels[PATH_KIND_COUNT] = {
    [PATH_HOST] = {"host", "host"},
    [PATH_COMPUTING] = {"computing", "computing"},
    [PATH_COMMUNICATION] = {"communication", "communication"},
    [PATH_COPIES] = {"copies", "copies"},
    [PATH_WAITING] = {"waiting", "between tasks"},
    [PATH_EARLIER_STEP] = {"earlier_step", "an earlier step's work"},
};

enum {
    LONG_OVER_NS = 20000
};

struct search {
    struct summary *summary;
    const struct period *period;
    /* The busiest device's tasks around the period, by end. The payload is the row of the task
     * before it on its stream. */
    ARRAY(struct sort_key) tasks;
    bool *feeds;      /* by thread */
    size_t next_wait; /* the device's stalls before this one are still to come */
    int64_t now;      /* the path is known from here on */
    bool failed;
};

static const struct task *task_of(const struct search *search, const struct sort_key *key) {
    return &search->summary->model->tasks.items[key->row];
}

static bool is_own(const struct search *search, const struct task *task) {
    return summary_period(search->summary, task->step) == search->summary->typical;
}

static void step_back(struct search *search, int64_t start, enum path_kind kind, uint32_t name) {
    start = time_most(start, search->period->start);
    if (start >= search->now)
        return;
    struct path_segment segment = {start, search->now, name, (uint8_t)kind};
    search->failed |= !ARRAY_PUSH(search->summary->path.segments, segment);
    search->now = start;
}

static bool gather_tasks(struct search *search) {
    const struct model *model = search->summary->model;
    int64_t end = search->period->end;
    for (size_t row = 0; row < model->tasks.count; row++) {
        const struct task *task = &model->tasks.items[row];
        if (task->kind != TASK_OTHER && is_own(search, task) &&
            model->tracks.items[task->track].device == search->summary->busiest->device)
            end = time_most(end, task->end);
    }
    uint32_t *latest = array_new(model->tracks.count, sizeof *latest); /* its row plus one */
    bool has_memory = latest != NULL;
    for (uint32_t row = 0; has_memory && row < model->tasks.count; row++) {
        const struct task *task = &model->tasks.items[row];
        if (task->kind == TASK_OTHER || task->end <= search->period->start || task->end > end ||
            model->tracks.items[task->track].device != search->summary->busiest->device)
            continue;
        has_memory =
            ARRAY_PUSH(search->tasks, (struct sort_key){task->end, row, latest[task->track] - 1});
        latest[task->track] = row + 1;
        mark_requester(model, search->feeds, task);
    }
    free(latest);
    return has_memory && sort_keys(search->tasks.items, search->tasks.count);
}

/* The task that ended last up to `time`, among those that began before now; or NULL. */
static const struct sort_key *last_ended(const struct search *search, int64_t time) {
    size_t count = sort_count_up_to(search->tasks.items, search->tasks.count, time);
    while (count && task_of(search, &search->tasks.items[count - 1])->start >= search->now)
        count--;
    return count ? &search->tasks.items[count - 1] : NULL;
}

static const struct sort_key *find_row(const struct search *search, uint32_t row) {
    if (row == NO_ROW)
        return NULL;
    int64_t end = search->summary->model->tasks.items[row].end;
    size_t count = sort_count_up_to(search->tasks.items, search->tasks.count, end);
    while (count && search->tasks.items[count - 1].row != row)
        count--;
    return count ? &search->tasks.items[count - 1] : NULL;
}

/* Follows the host back to a wait for the device, and returns the task that it waited for. */
static const struct sort_key *follow_host(struct search *search) {
    const struct stall *stalls = search->next_wait ? search->summary->busiest->stalls.items : NULL;
    while (search->next_wait && stalls[search->next_wait - 1].end > search->period->start) {
        const struct stall *wait = &stalls[--search->next_wait];
        if (wait->cause != CAUSE_SYNCHRONISATION || wait->end > search->now)
            continue;
        const struct sort_key *awaited = last_ended(search, wait->end);
        if (awaited && awaited->key > wait->start) {
            step_back(search, awaited->key, PATH_HOST, 0);
            return awaited;
        }
    }
    step_back(search, search->period->start, PATH_HOST, 0);
    return NULL;
}

/* Returns the task before it on the path, or NULL at the period's start. */
static const struct sort_key *follow_task(struct search *search, const struct sort_key *key) {
    const struct model *model = search->summary->model;
    const struct task *task = task_of(search, key);
    if (!is_own(search, task)) {
        step_back(search, search->period->start, PATH_EARLIER_STEP, 0);
        return NULL;
    }
    step_back(search, task->start,
              task->kind == TASK_COMPUTE         ? PATH_COMPUTING
              : task->kind == TASK_COMMUNICATION ? PATH_COMMUNICATION
                                                 : PATH_COPIES,
              task_group_name(model, task));
    const struct sort_key *before = find_row(search, key->payload);
    int64_t launched = task->launch == NO_ROW
                           ? INT64_MIN
                           : time_least(model->api_calls.items[task->launch].end, task->start);
    if (time_most(launched, before ? before->key : INT64_MIN) < task->start - LONG_OVER_NS) {
        const struct sort_key *other = last_ended(search, task->start);
        before = other && (!before || other->key > before->key) ? other : before;
    }
    if (before && before->key >= launched) {
        step_back(search, before->key, PATH_WAITING, 0);
        return before;
    }
    step_back(search, launched, PATH_WAITING, 0);
    return follow_host(search);
}

static void follow(struct search *search) {
    const struct sort_key *key = NULL;
    for (size_t at = search->tasks.count; !key && at--;)
        if (is_own(search, task_of(search, &search->tasks.items[at])))
            key = &search->tasks.items[at];
    search->now = time_most(search->period->end, key ? key->key : INT64_MIN);
    if (!key || key->key < search->now)
        key = follow_host(search);
    /* Each turn moves to an earlier row or an earlier time, so this many are enough. */
    for (size_t turns = 2 * search->tasks.count; key && turns; turns--)
        key = follow_task(search, key);
    step_back(search, search->period->start, PATH_WAITING, 0);
    struct path_segment *segments = search->summary->path.segments.items;
    for (size_t at = 0, count = search->summary->path.segments.count; at < count / 2; at++) {
        struct path_segment swapped = segments[at];
        segments[at] = segments[count - 1 - at];
        segments[count - 1 - at] = swapped;
    }
}

static bool add_operators(const struct search *search, const struct thread *thread,
                          struct stalls *activities) {
    const struct model *model = search->summary->model;
    const struct ranges *ranges = &model->ranges;
    uint32_t row = nesting_first_after(model, thread, search->period->start - 1);
    uint32_t end = thread->first_range + thread->range_count;
    for (int64_t reach = INT64_MIN; row < end && ranges->start[row] < search->period->end; row++) {
        if (!enter_outermost_operator(model, row, &reach))
            continue;
        if (!ARRAY_PUSH(*activities, (struct stall){.start = ranges->start[row],
                                                    .end = reach,
                                                    .name = ranges->name[row]}))
            return false;
    }
    return true;
}

/* What the threads that matter did in the period: stalls and outermost operators. */
static bool list_activities(const struct search *search, struct stalls *activities) {
    const struct model *model = search->summary->model;
    if (search->summary->main_thread != NO_ROW)
        mark_thread(model, search->feeds, search->summary->main_thread);
    bool has_memory = stalls_select(search->summary, search->feeds, activities);
    for (size_t row = 0; has_memory && row < model->threads.count; row++)
        has_memory =
            !search->feeds[row] || add_operators(search, &model->threads.items[row], activities);
    return has_memory && stalls_flatten(activities);
}

static void name_contributors(struct critical_path *path, const struct stalls *activities) {
    size_t next = 0;
    for (size_t at = 0; at < path->segments.count; at++) {
        const struct path_segment *segment = &path->segments.items[at];
        int64_t rest = segment->end - segment->start;
        path->spent[segment->kind] += rest;
        for (; segment->kind == PATH_HOST && next < activities->count; next++) {
            const struct stall *activity = &activities->items[next];
            int64_t shared = time_least(activity->end, segment->end) -
                             time_most(activity->start, segment->start);
            if (shared > 0) {
                ranking_add(&path->contributors, activity->name, PATH_HOST, shared);
                rest -= shared;
            }
            if (activity->end > segment->end)
                break;
        }
        if (rest > 0 && segment->kind < PATH_WAITING)
            ranking_add(&path->contributors, segment->name, segment->kind, rest);
    }
}

bool summarise_critical_path(struct summary *summary) {
    /* With neither, the path would only repeat the table of operators. */
    if (!summary->has_steps && !summary->busiest)
        return true;
    if (!summary->model->tasks.count && !summary->model->ranges.count)
        return true;
    /* Across a gap, it would run through the host only because the device was not watched. */
    const struct period *period = &summary->periods.items[summary->typical];
    struct interval whole = {period->start, period->end};
    struct interval watched = gaps_take_watched(summary->model, &whole);
    if (period->is_light || watched.start != period->start || watched.end != period->end)
        return true;
    struct search search = {
        .summary = summary,
        .period = period,
        .feeds = array_new(summary->model->threads.count, sizeof *search.feeds),
        .next_wait = summary->busiest ? summary->busiest->stalls.count : 0,
    };
    struct stalls activities = {0};
    bool has_memory = search.feeds && (!summary->busiest || gather_tasks(&search)) &&
                      list_activities(&search, &activities);
    if (has_memory) {
        follow(&search);
        name_contributors(&summary->path, &activities);
    }
    free(activities.items);
    free(search.tasks.items);
    free(search.feeds);
    return has_memory && !search.failed && ranking_finish(&summary->path.contributors);
}
