/* Joining the runs of each stream to its submissions.
 *
 * Task ids have 16 bits and streams are reused, so an id comes back. Both sides log when that
 * happens, and tasks are equal if they also follow equally many such wraps: they are of one batch.
 * One lost record would shift all later batches. So where the sides disagree, a run belongs instead
 * to the submission of its id that precedes it in time. */
#include "read/cann/task_map.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    /* Ids that go from above the second to below the first have wrapped. */
    LOW_IDS = 0x2000,
    HIGH_IDS = 0xE000,
    /* How far the two clocks may have drifted apart. It is less than a stream needs to wrap. */
    CLOCK_SLACK = 50 * 1000 * 1000,
};

/* Counts the batches of one side, from its wrap records and from the ids themselves. */
struct batcher {
    const wrap_array *wraps;
    size_t next_wrap;
    uint32_t batch, last_task;
    bool awaits_record; /* the ids have wrapped, and no record has said so yet */
    uint32_t seen_wraps, lost_records;
};

/* Threads race for id 0, so the wrap's own id may be higher, and follow some of the new batch.
 * Returns the id below which the tasks just before it are such ones. */
static uint32_t pass_wrap(struct batcher *batcher) {
    const struct wrap *wrap = &batcher->wraps->items[batcher->next_wrap++];
    bool was_awaited = batcher->awaits_record && !wrap->is_destruction;
    batcher->lost_records += batcher->awaits_record && !was_awaited;
    batcher->awaits_record = false;
    batcher->batch += !was_awaited;
    batcher->seen_wraps += !was_awaited && !wrap->is_destruction;
    batcher->last_task = wrap->is_destruction ? LOW_IDS : 0;
    return was_awaited || wrap->is_destruction || wrap->task >= LOW_IDS ? 0 : wrap->task;
}

static uint32_t batch_of(struct batcher *batcher, uint32_t task) {
    if (task >= HIGH_IDS && batcher->last_task < LOW_IDS && batcher->seen_wraps)
        return batcher->batch - 1; /* it lost the race with the wrap */
    if (task < LOW_IDS && batcher->last_task >= HIGH_IDS) {
        batcher->batch++;
        batcher->seen_wraps++;
        batcher->awaits_record = true;
    } else if (task >= LOW_IDS && batcher->awaits_record) {
        batcher->lost_records++;
        batcher->awaits_record = false;
    }
    batcher->last_task = task;
    return batcher->batch;
}

static bool is_wrap_due(const struct batcher *batcher, int64_t time) {
    return batcher->next_wrap < batcher->wraps->count &&
           batcher->wraps->items[batcher->next_wrap].time < time;
}

#define DEFINE_BATCHING(name, type, time_member)                                                   \
    static struct batcher name(__typeof__(type) *items, size_t count, const wrap_array *wraps) {   \
        struct batcher batcher = {.wraps = wraps, .last_task = LOW_IDS};                           \
        for (size_t at = 0; at <= count; at++) {                                                   \
            while (is_wrap_due(&batcher, at < count ? items[at].time_member : INT64_MAX)) {        \
                uint32_t early_ids = pass_wrap(&batcher);                                          \
                for (size_t back = at; back && items[back - 1].task < early_ids; back--)           \
                    items[back - 1].batch = batcher.batch;                                         \
            }                                                                                      \
            if (at < count)                                                                        \
                items[at].batch = batch_of(&batcher, items[at].task);                              \
        }                                                                                          \
        batcher.lost_records += batcher.awaits_record;                                             \
        return batcher;                                                                            \
    }

DEFINE_BATCHING(batch_submissions, struct submission, time)
DEFINE_BATCHING(batch_runs, struct task_run, start)

/* Returns whether the batches of the two sides can be compared. */
static bool assign_batches(struct cann *cann, const struct part *part, struct lane *lane) {
    if (part->chip->family == FAMILY_950)
        return true;
    struct batcher host =
        batch_submissions(lane->submissions.items, lane->submissions.count, &lane->host_wraps);
    struct batcher device = batch_runs(lane->runs.items, lane->runs.count, &lane->device_wraps);
    if (host.seen_wraps || device.seen_wraps)
        cann_note(cann, UNCONFIRMED_WRAPS);
    if (!part_logs_wraps(part) || lane->is_fed_by_device || !lane->submissions.count ||
        !lane->runs.count)
        return false;
    bool agree = lane->submissions.items[lane->submissions.count - 1].batch ==
                 lane->runs.items[lane->runs.count - 1].batch;
    uint32_t lost = host.lost_records + device.lost_records;
    if (!lost && !agree)
        lost = host.batch > device.batch ? host.batch - device.batch : device.batch - host.batch;
    CANN_REPORT(cann, HEALTH_LOST_WRAPS, lost,
                "%s: %" PRIu32 " %s of a wrap of task ids on stream %" PRIu32
                " %s lost, so its tasks were matched to the host's by time",
                part->path, lost, plural(lost, "record", "records"), lane->stream,
                plural(lost, "is", "are"));
    return agree && !lost && !cann->has_lost_tasks;
}

/* The submissions of one task id and context form a chain. */
struct chain_link {
    uint32_t next;
    uint32_t first_run; /* that was joined to it, or NO_ROW */
};

struct join {
    struct cann *cann;
    struct lane *lane;
    struct chain_link *links;
    struct task_map current;
};

static uint32_t match_by_batch(const struct join *join, uint32_t *at, const struct task_run *run) {
    const struct submission *submissions = join->lane->submissions.items;
    for (uint32_t next; (next = join->links[*at].next) != NO_ROW; *at = next)
        if (submissions[next].batch > run->batch ||
            (submissions[*at].batch == run->batch && submissions[next].time > run->start))
            break;
    return submissions[*at].batch == run->batch ? *at : NO_ROW;
}

static uint32_t match_by_time(const struct join *join, uint32_t *at, const struct task_run *run) {
    const struct submission *submissions = join->lane->submissions.items;
    uint32_t next;
    while ((next = join->links[*at].next) != NO_ROW && submissions[next].time <= run->start)
        *at = next;
    uint32_t first_run = join->links[*at].first_run;
    if (first_run == NO_ROW)
        return submissions[*at].time <= run->start + CLOCK_SLACK ? *at : NO_ROW;
    bool can_repeat = join->lane->runs.items[first_run].batch == run->batch;
    if (can_repeat && cann_work(join->cann, submissions[*at].work)->is_graph_task)
        return *at;
    if (next != NO_ROW && submissions[next].time <= run->start + CLOCK_SLACK)
        return *at = next;
    return can_repeat ? *at : NO_ROW;
}

static void join_run(struct join *join, uint32_t row, bool has_batches, bool is_attached) {
    struct task_run *runs = join->lane->runs.items, *run = &runs[row];
    uint32_t at = task_map_get(&join->current, run->task, run->context);
    if (at == NO_ROW)
        return;
    uint32_t found = has_batches ? match_by_batch(join, &at, run) : match_by_time(join, &at, run);
    cann_allocated(join->cann, task_map_put(&join->current, run->task, run->context, at));
    if (found == NO_ROW)
        return;
    const struct submission *submission = &join->lane->submissions.items[found];
    run->work = submission->work;
    run->span = submission->span;
    run->member = submission->member;
    uint32_t *first_run = &join->links[found].first_run;
    if (*first_run == NO_ROW) {
        *first_run = row;
        return;
    }
    cann_note(join->cann, UNCONFIRMED_REPLAY);
    /* Profiling that was attached to a running graph caught only a part of its first pass. */
    runs[*first_run].is_left_out |= is_attached;
}

static void count_unexecuted(const struct join *join, const struct part *part) {
    for (size_t at = 0; at < join->lane->submissions.count; at++) {
        const struct submission *submission = &join->lane->submissions.items[at];
        if (LIKELY(join->links[at].first_run != NO_ROW))
            continue;
        const struct work *work = cann_work(join->cann, submission->work);
        join->cann->model->health[HEALTH_LAUNCHES_WITHOUT_KERNELS] +=
            work->name && !work->is_graph_task && submission->time >= part->begin;
    }
}

static void join_lane(struct cann *cann, const struct part *part, struct lane *lane) {
    size_t count = lane->submissions.count;
    struct join join = {cann, lane, array_new(count, sizeof *join.links), {0}};
    bool has_memory = join.links && SORT_BY(lane->submissions, time) &&
                      SORT_BY(lane->host_wraps, time) && SORT_BY(lane->device_wraps, time);
    bool has_batches = has_memory && assign_batches(cann, part, lane);
    for (uint32_t at = (uint32_t)count; has_memory && at--;) {
        const struct submission *submission = &lane->submissions.items[at];
        join.links[at] = (struct chain_link){
            task_map_get(&join.current, submission->task, submission->context), NO_ROW};
        has_memory = task_map_put(&join.current, submission->task, submission->context, at);
    }
    if (cann_allocated(cann, has_memory) && count) {
        for (uint32_t row = 0; row < lane->runs.count; row++)
            join_run(&join, row, has_batches, part->is_attached);
        count_unexecuted(&join, part);
    }
    task_map_free(&join.current);
    free(join.links);
    free(lane->submissions.items);
    lane->submissions = (__typeof__(lane->submissions)){0};
}

void cann_join(struct cann *cann, struct part *part) {
    FOR_EACH_LANE (lane, cann, part)
        join_lane(cann, part, lane);
}
