/* Comparing what the native decoder makes of raw data with what msprof exported from it. */
#include "model/counters.h"
#include "model/detail_keys.h"
#include "read/ascend/decoder.h"
#include "read/cann/cann.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* msprof computes with doubles, and its two engines round at different points. */
enum {
    START_SLACK_NS = 250,
    DURATION_SLACK_NS = 5,
    SAME_TASK_NS = 1000000, /* two tasks with the same ids that start further apart are not one */
    EXAMPLES = 3,           /* of each kind of difference */
};

#define COUNTER_SLACK 0.0011
#define CORE_TIME_SLACK 0.0111
#define RELATIVE_SLACK 1e-9
#define TRANSFER_SLACK 1e-3 /* relative, as they are sums of many durations */

/* Of one name: in our model, and in theirs. */
struct tally {
    int64_t count[2], total[2];
};

struct tallies {
    struct pool names;
    ARRAY(struct tally) rows;
};

struct check {
    struct model *report;
    const struct model *ours, *theirs;
    struct tallies differences; /* by kind, in the first count */
    struct buffer subject;      /* what is being compared */
    struct buffer values[2];
};

static struct buffer *fresh(struct buffer *buffer) {
    buffer->length = 0;
    return buffer;
}

/* Returns the count so far. */
static int64_t tally(struct check *check, struct tallies *tallies, struct text name, size_t side,
                     int64_t duration) {
    uint32_t id = pool_intern(&tallies->names, name.bytes, name.length);
    if (id == NO_ROW ||
        (id == tallies->rows.count && !ARRAY_PUSH(tallies->rows, (struct tally){0}))) {
        check->report->out_of_memory = true;
        return 0;
    }
    tallies->rows.items[id].total[side] += duration;
    return ++tallies->rows.items[id].count[side];
}

static void tallies_free(struct tallies *tallies) {
    pool_free(&tallies->names);
    free(tallies->rows.items);
}

static void differ(struct check *check, const char *kind, struct text ours, struct text theirs) {
    struct text subject = buffer_text(&check->subject);
    check->report->health[HEALTH_DECODER_DIFFERENCES]++;
    if (tally(check, &check->differences, text_of(kind), 0, 0) <= EXAMPLES)
        model_warn(check->report, "%.*s: %s is '%.*s' natively, and '%.*s' by msprof",
                   (int)subject.length, subject.bytes, kind, (int)ours.length, ours.bytes,
                   (int)theirs.length, theirs.bytes);
}

static void compare_texts(struct check *check, const char *kind, struct text ours,
                          struct text theirs) {
    if (!text_equals(ours, theirs))
        differ(check, kind, ours, theirs);
}

static void compare_times(struct check *check, const char *kind, int64_t ours, int64_t theirs,
                          int64_t slack) {
    if (ours - theirs <= slack && theirs - ours <= slack)
        return;
    number_add_microseconds(fresh(&check->values[0]), ours);
    number_add_microseconds(fresh(&check->values[1]), theirs);
    differ(check, kind, buffer_text(&check->values[0]), buffer_text(&check->values[1]));
}

static void compare_reals(struct check *check, const char *kind, double ours, double theirs,
                          double slack) {
    if (fabs(ours - theirs) <= slack + RELATIVE_SLACK * fabs(theirs))
        return;
    number_add_real(fresh(&check->values[0]), ours);
    number_add_real(fresh(&check->values[1]), theirs);
    differ(check, kind, buffer_text(&check->values[0]), buffer_text(&check->values[1]));
}

/* Older releases write FORMAT_ND for ND, and HCCL for COMMUNICATION. */
static struct text normalise_spelling(struct text text, struct buffer *out) {
    fresh(out);
    for (struct text rest = text_is(text, "HCCL") ? text_of("COMMUNICATION") : text; rest.bytes;) {
        struct text item = text_take_item(&rest, ';');
        buffer_add_text(out,
                        text_after(item, text_starts_with(item, "FORMAT_") * strlen("FORMAT_")));
        buffer_add_string(out, rest.bytes ? ";" : "");
    }
    return buffer_text(out);
}

/* What the export does not have is not compared, as that depends on the release. */
static void compare_details(struct check *check, const struct task *ours,
                            const struct task *theirs) {
    struct task_detail mine = *model_detail(check->ours, ours);
    struct task_detail other = *model_detail(check->theirs, theirs);
    for (size_t key = 0; key < DETAIL_KEY_COUNT; key++) {
        struct text given = model_text(check->theirs, *detail_member(&other, key));
        if (given.length && !text_is(given, "-1"))
            compare_texts(check, detail_keys[key].name,
                          model_text(check->ours, *detail_member(&mine, key)),
                          normalise_spelling(given, &check->values[1]));
    }
}

static struct text counter_named(const struct model *model, const struct task *task,
                                 struct text name, char *room) {
    uint32_t column = counter_column(model, name.bytes);
    return column == NO_ROW ? text_of("") : counter_text(model, task, column, room);
}

/* A utilisation is as uncertain as the duration that it is a share of. */
static double slack_of(struct text name, double value, const struct task *task) {
    if (text_ends_with(name, "(%)"))
        return COUNTER_SLACK + value * DURATION_SLACK_NS / (double)(task->end - task->start + 1);
    return text_ends_with(name, "(us)") ? CORE_TIME_SLACK : COUNTER_SLACK;
}

static void compare_counters(struct check *check, const struct task *ours,
                             const struct task *theirs) {
    for (size_t at = 0; at < check->theirs->counter_names.count; at++) {
        struct text name = model_text(check->theirs, check->theirs->counter_names.items[at]);
        char rooms[2][COUNTER_ROOM];
        struct text mine = counter_named(check->ours, ours, name, rooms[0]);
        struct text other = counter_text(check->theirs, theirs, at, rooms[1]);
        double my_value, other_value;
        if (number_read_real(mine, &my_value) && number_read_real(other, &other_value))
            compare_reals(check, name.bytes, my_value, other_value,
                          slack_of(name, other_value, ours));
        else
            compare_texts(check, name.bytes, mine, other);
    }
}

/* A task, with what identifies it on both sides. A collective has only its name. */
struct entry {
    int64_t device, stream, number;
    const char *name;
    const struct task *task;
};

static int compare_ids(const struct entry *left, const struct entry *right) {
    return left->device != right->device   ? COMPARE(left->device, right->device)
           : left->stream != right->stream ? COMPARE(left->stream, right->stream)
           : left->number != right->number ? COMPARE(left->number, right->number)
                                           : strcmp(left->name, right->name);
}

static int compare_entries(const void *a, const void *b) {
    const struct entry *left = a, *right = b;
    int by_ids = compare_ids(left, right);
    return by_ids ? by_ids
           : left->task->start != right->task->start
               ? COMPARE(left->task->start, right->task->start)
               : COMPARE(left->task->end, right->task->end);
}

/* NULL if there is no memory. Older exports do not say which device they are of. */
static struct entry *list_tasks(const struct model *model, bool has_devices) {
    struct entry *entries = array_new(model->tasks.count, sizeof *entries);
    for (size_t row = 0; entries && row < model->tasks.count; row++) {
        const struct task *task = &model->tasks.items[row];
        const struct track *track = &model->tracks.items[task->track];
        int64_t device = has_devices ? track->device : 0;
        entries[row] =
            task->kind == TASK_COMMUNICATION
                ? (struct entry){device, -1, -1, model_text(model, task->name).bytes, task}
                : (struct entry){device, track->stream, task->number, "", task};
    }
    array_sort(entries, entries ? model->tasks.count : 0, sizeof *entries, compare_entries);
    return entries;
}

static void name_task(struct check *check, const struct model *model, const struct entry *entry) {
    buffer_printf(fresh(&check->subject), "%s at ", model_text(model, entry->task->name).bytes);
    number_add_microseconds(&check->subject, entry->task->start);
    if (entry->stream >= 0)
        buffer_printf(&check->subject, " (stream %" PRId64 ", task %" PRId64 ")", entry->stream,
                      entry->number);
}

static void compare_task(struct check *check, const struct task *ours, const struct task *theirs) {
    compare_times(check, "the start (us)", ours->start, theirs->start, START_SLACK_NS);
    compare_times(check, "the duration (us)", ours->end - ours->start, theirs->end - theirs->start,
                  DURATION_SLACK_NS);
    if (!task_is_kernel(ours) && !task_is_kernel(theirs))
        return;
    compare_texts(check, "the name", model_text(check->ours, ours->name),
                  model_text(check->theirs, theirs->name));
    compare_details(check, ours, theirs);
    compare_counters(check, ours, theirs);
}

static bool has_several_devices(const struct model *model) {
    for (size_t row = 1; row < model->tracks.count; row++)
        if (model->tracks.items[row].device != model->tracks.items[0].device)
            return true;
    return false;
}

static void compare_tasks(struct check *check) {
    bool has_devices = has_several_devices(check->ours);
    AUTO_FREE struct entry *ours = list_tasks(check->ours, has_devices);
    AUTO_FREE struct entry *theirs = list_tasks(check->theirs, has_devices);
    size_t our_count = check->ours->tasks.count, their_count = check->theirs->tasks.count;
    check->report->out_of_memory |= !ours || !theirs;
    for (size_t mine = 0, other = 0; ours && theirs && (mine < our_count || other < their_count);) {
        int order = mine == our_count      ? 1
                    : other == their_count ? -1
                                           : compare_ids(&ours[mine], &theirs[other]);
        int64_t lead = order ? 0 : ours[mine].task->start - theirs[other].task->start;
        order = order ? order : (lead > SAME_TASK_NS) - (lead < -SAME_TASK_NS);
        const struct entry *entry = order > 0 ? &theirs[other] : &ours[mine];
        name_task(check, order > 0 ? check->theirs : check->ours, entry);
        if (order)
            differ(check, task_is_kernel(entry->task) ? "the kernel" : "the task",
                   text_of(order < 0 ? "there" : "missing"),
                   text_of(order < 0 ? "missing" : "there"));
        else
            compare_task(check, ours[mine].task, theirs[other].task);
        mine += order <= 0;
        other += order >= 0;
    }
}

static void tally_rows(struct check *check, struct tallies *tallies, const struct model *model,
                       size_t side, bool has_calls) {
    FOR_EACH_WHILE (call, model->api_calls, has_calls)
        if (call->kind == API_RUNTIME)
            tally(check, tallies, model_text(model, call->name), side, call->end - call->start);
    FOR_EACH (mark, model->marks)
        tally(check, tallies, model_text(model, mark->message), side, mark->end - mark->start);
}

static void compare_host(struct check *check) {
    CLEANUP(tallies_free) struct tallies tallies = {0};
    bool has_calls = false; /* an export of Level0 leaves them out */
    FOR_EACH (call, check->theirs->api_calls)
        has_calls |= call->kind == API_RUNTIME;
    tally_rows(check, &tallies, check->ours, 0, has_calls);
    tally_rows(check, &tallies, check->theirs, 1, has_calls);
    for (size_t id = 0; id < tallies.rows.count; id++) {
        const struct tally *row = &tallies.rows.items[id];
        buffer_add_text(fresh(&check->subject), tallies.names.texts.items[id]);
        compare_reals(check, "the count", (double)row->count[0], (double)row->count[1], 0);
        if (row->count[0] == row->count[1])
            compare_times(check, "the total time (us)", row->total[0], row->total[1],
                          DURATION_SLACK_NS * row->count[0]);
    }
}

static struct traffic traffic_over(const struct model *model, const struct transfer *transfer,
                                   struct text transport) {
    for (size_t at = 0; at < transfer->traffic_count; at++) {
        const struct traffic *traffic = &model->traffic.items[transfer->first_traffic + at];
        if (text_equals(model_text(model, traffic->transport), transport))
            return *traffic;
    }
    return (struct traffic){0};
}

static void compare_transfer(struct check *check, const struct transfer *ours,
                             const struct transfer *theirs) {
    static const char *const transports[] = {"RDMA", "HCCS", "PCIE", "SDMA", "SIO"};
    for (size_t at = 0; at < TRANSFER_TIME_COUNT; at++)
        compare_reals(check, transfer_time_keys[at], ours->times[at], theirs->times[at],
                      TRANSFER_SLACK * theirs->times[TRANSFER_ELAPSED]);
    for (size_t at = 0; at < COUNT_OF(transports); at++) {
        struct traffic mine = traffic_over(check->ours, ours, text_of(transports[at]));
        struct traffic other = traffic_over(check->theirs, theirs, text_of(transports[at]));
        compare_reals(check, "a transport's size (MB)", mine.size, other.size, 0);
        compare_reals(check, "a transport's time (ms)", mine.time, other.time,
                      TRANSFER_SLACK * other.time);
    }
}

/* A collective that one side lacks has been reported among the tasks. */
static void compare_transfers(struct check *check) {
    CLEANUP(map_free) struct map rows = {0};
    const struct model *ours = check->ours, *theirs = check->theirs;
    for (uint32_t row = 0; row < ours->transfers.count; row++)
        check->report->out_of_memory |=
            !map_put(&rows, ours->transfers.items[row].name, ours->transfers.items[row].group, row);
    FOR_EACH (other, theirs->transfers) {
        struct text name = model_text(theirs, other->name),
                    group = model_text(theirs, other->group);
        uint32_t row = map_get(&rows, model_find_text(ours, name), model_find_text(ours, group));
        buffer_add_text(fresh(&check->subject), name);
        if (row != NO_ROW)
            compare_transfer(check, &ours->transfers.items[row], other);
    }
}

static void compare(struct model *report, const struct model *ours, const struct model *theirs) {
    struct check check = {.report = report, .ours = ours, .theirs = theirs};
    compare_tasks(&check);
    compare_host(&check);
    compare_transfers(&check);
    if (ours->counter_names.count && !theirs->counter_names.count)
        model_warn(report, "msprof exported no counters, so those were not compared");
    if (ours->transfers.count && !theirs->transfers.count)
        model_warn(report, "msprof analysed no communication, so its traffic was not compared");
    const struct tallies *kinds = &check.differences;
    for (size_t id = 0; id < kinds->rows.count; id++)
        if (kinds->rows.items[id].count[0] > EXAMPLES)
            model_warn(
                report, "%s differs in %" PRId64 " more %s", kinds->names.texts.items[id].bytes,
                kinds->rows.items[id].count[0] - EXAMPLES,
                plural((uint64_t)kinds->rows.items[id].count[0] - EXAMPLES, "case", "cases"));
    report->out_of_memory |= check.subject.failed;
    tallies_free(&check.differences);
    buffer_free(&check.subject);
    buffer_free(&check.values[0]);
    buffer_free(&check.values[1]);
}

/* The timeline of some releases has a task's type on the device in place of its core. */
static void forget_cores(struct model *model) {
    for (size_t row = 0; model_vendor_table(model, "op_summary") && row < model->tasks.count;
         row++) {
        struct task_detail detail = *model_detail(model, &model->tasks.items[row]);
        detail.core = 0;
        model->tasks.items[row].detail = model_add_detail(model, &detail);
    }
}

static opscope_error *read_theirs(const struct ascend *capture, const char *exported,
                                  struct model *model) {
    struct ascend reader = {
        .model = model, .builder = builder_start(model), .options = capture->options};
    opscope_error *error = export_read(&reader, exported);
    if (!error && !model->out_of_memory) {
        forget_cores(model);
        ascend_join_kernels(&reader);
    }
    ascend_finish(&reader);
    return !error && model->out_of_memory ? error_no_memory() : error;
}

opscope_error *check_against_export(struct ascend *capture, const char *exported) {
    CLEANUP(model_free) struct model ours = {.database = -1}, theirs = {.database = -1};
    RETURN_IF_ERROR(model_init(&ours));
    RETURN_IF_ERROR(model_init(&theirs));
    RETURN_IF_ERROR(cann_decode(capture->cann, capture->options, &ours));
    RETURN_IF_ERROR(read_theirs(capture, exported, &theirs));
    compare(capture->model, &ours, &theirs);
    return NULL;
}
