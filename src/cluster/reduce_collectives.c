/* A rank's collectives, from its kernels, from Ascend's analysis, or from gloo's ranges. */
#include "analyse/answers/totals.h"
#include "cluster/rank.h"
#include "codec/number.h"
#include "model/element_size.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

const char *operation_named(struct text name) {
    /* The first that is found counts. */
    static const char *const words[][2] = {
        {"allreduce", "allreduce"},
        {"allgather", "allgather"},
        {"reducescatter", "reducescatter"},
        {"alltoall", "alltoall"},
        {"barrier", "barrier"},
        {"broadcast", "broadcast"},
        {"sendrecv", "sendrecv"},
        {"send", "send"},
        {"recv", "recv"},
        {"receive", "recv"},
        {"reduce", "reduce"},
        {"gather", "gather"},
        {"scatter", "scatter"},
        {"batchopissue", "sendrecv"},
    };
    char letters[96] = {0};
    for (size_t at = 0, count = 0; at < name.length && count + 1 < sizeof letters; at++)
        if (name.bytes[at] != '_')
            letters[count++] = (char)tolower((unsigned char)name.bytes[at]);
    for (size_t at = 0; at < COUNT_OF(words); at++)
        if (strstr(letters, words[at][0]))
            return words[at][1];
    return NULL;
}

bool operation_is_point_to_point(struct text operation) {
    return text_starts_with(operation, "send") || text_is(operation, "recv");
}

bool operation_synchronises(struct text operation) {
    return text_starts_with(operation, "all") || text_is(operation, "reducescatter") ||
           text_is(operation, "barrier");
}

static uint32_t operation_of(struct model *model, uint32_t name) {
    const char *operation = operation_named(model_text(model, name));
    return operation ? model_intern(model, text_of(operation)) : name;
}

static int64_t number_in(const struct model *model, uint32_t text, int64_t otherwise) {
    number_read_integer(model_text(model, text), &otherwise);
    return otherwise;
}

static int64_t bytes_of_task(const struct model *model, const struct task_detail *detail) {
    return number_in(model, detail->elements, 0) *
           element_size_of(model_text(model, detail->data_type).bytes);
}

static void keep(struct reduction *reduction, struct rank_collective collective) {
    reduction->model->out_of_memory |= !ARRAY_PUSH(reduction->rank.collectives, collective);
}

/* Fills in what is not yet known. */
static void take_description(struct model *model, struct rank_collective *collective,
                             const struct collective *described) {
    collective->operation = operation_of(model, described->operation);
    collective->group = collective->group ? collective->group : described->group;
    collective->bytes = collective->bytes ? collective->bytes : (int64_t)described->bytes;
    if (!collective->group_size)
        collective->group_size = described->group_size;
    if (collective->sequence < 0 && described->has_sequence)
        collective->sequence = (int64_t)described->sequence;
}

/* A backend puts a range such as "nccl:all_reduce" around its work. */
static bool is_backend_range(const struct model *model, size_t row, const char *backend) {
    struct text name = model_text(model, model->ranges.name[row]);
    return text_starts_with(name, backend) &&
           !text_starts_with(text_after(name, strlen(backend)), ":");
}

static bool is_device_backend_range(const struct model *model, size_t row) {
    return is_backend_range(model, row, "nccl:") || is_backend_range(model, row, "xccl:") ||
           is_backend_range(model, row, "hccl:");
}

static void take_backend_range(struct model *model, struct rank_collective *collective,
                               uint32_t row) {
    collective->operation = operation_of(model, model->ranges.name[row]);
    if (!collective->bytes)
        collective->bytes =
            (int64_t)bytes_of_inputs(model->input_lists.items[model->ranges.inputs[row]]).read;
}

/* HCCL names one hcom_allReduce__<the end of the group's number>_<sequence>_<repeat>. */
static void take_hccl_name(struct model *model, struct rank_collective *collective, uint32_t id) {
    struct text name = model_text(model, id);
    const char *numbers = strstr(name.bytes, "__");
    if (!numbers)
        return;
    struct text rest = text_after(name, (size_t)(numbers + 2 - name.bytes));
    struct text group = text_take_item(&rest, '_');
    int64_t sequence, repeat = 0;
    if (!number_read_integer(text_take_item(&rest, '_'), &sequence))
        return;
    number_read_integer(rest, &repeat);
    collective->sequence = sequence + repeat * ((int64_t)1 << 32);
    collective->group = collective->group ? collective->group : model_intern(model, group);
}

static void add_kernel(struct reduction *reduction, const struct task *task) {
    struct model *model = reduction->model;
    const struct task_detail *detail = model_detail(model, task);
    struct rank_collective collective = {
        .group = detail->group,
        .operation = operation_of(model, detail->type ? detail->type : task->name),
        .sequence = number_in(model, detail->sequence, -1),
        .step = task->step == NO_ROW ? -1 : model->steps.items[task->step].number,
        .start = task->start,
        .end = task->end,
        .bytes = bytes_of_task(model, detail),
        .group_size = number_in(model, detail->group_size, 0),
    };
    if (model->run.has_step_windows)
        take_hccl_name(model, &collective, task->name);
    /* One kernel serves both sends and all-to-alls, which only the ranges around it tell apart. */
    for (uint32_t row = task->range; row != NO_ROW; row = model->ranges.parent[row]) {
        if (model->ranges.flags[row] & RANGE_COLLECTIVE)
            take_description(model, &collective, collectives_find(model, row));
        else if (!detail->group && is_device_backend_range(model, row) &&
                 operation_named(model_text(model, model->ranges.name[row])))
            take_backend_range(model, &collective, row);
    }
    keep(reduction, collective);
}

/* SDMA is the sum of other transports. */
static int64_t bytes_sent(const struct model *model, const struct transfer *transfer) {
    double megabytes = 0;
    for (size_t at = 0; at < transfer->traffic_count; at++) {
        const struct traffic *traffic = &model->traffic.items[transfer->first_traffic + at];
        if ((!at || traffic[-1].transport != traffic->transport) &&
            !text_is(model_text(model, traffic->transport), "SDMA"))
            megabytes += traffic->size;
    }
    return megabytes > 0 && megabytes < 1e12 ? llround(megabytes * 1e6) : 0;
}

/* Unlike the kernels, the analysis names whole groups, and outlasts a lost timeline. */
static void add_transfers(struct reduction *reduction) {
    struct model *model = reduction->model;
    struct map kernels = {0};
    for (uint32_t row = 0; row < model->tasks.count; row++)
        if (model->tasks.items[row].kind == TASK_COMMUNICATION)
            model->out_of_memory |= !map_put(&kernels, model->tasks.items[row].name, 0, row);
    for (size_t at = 0; at < model->transfers.count; at++) {
        const struct transfer *transfer = &model->transfers.items[at];
        double elapsed = transfer->times[TRANSFER_ELAPSED];
        uint32_t kernel = map_get(&kernels, transfer->name, 0);
        struct rank_collective collective = {
            .group = transfer->group,
            .operation = operation_of(model, transfer->name),
            .sequence = -1,
            .step = transfer->step,
            .start = transfer->start,
            .end = transfer->start + (elapsed > 0 && elapsed < 1e12 ? llround(elapsed * 1e6) : 0),
        };
        if (kernel != NO_ROW)
            collective.bytes =
                bytes_of_task(model, model_detail(model, &model->tasks.items[kernel]));
        collective.bytes = collective.bytes ? collective.bytes : bytes_sent(model, transfer);
        take_hccl_name(model, &collective, transfer->name);
        keep(reduction, collective);
    }
    map_free(&kernels);
}

static struct rank_collective of_range(const struct model *model, uint32_t row) {
    return (struct rank_collective){.sequence = -1,
                                    .step = steps_number_at(model, model->ranges.start[row]),
                                    .start = model->ranges.start[row],
                                    .end = model->ranges.end[row]};
}

/* gloo carries out some operations by means of others. */
static bool can_serve(struct text work, struct text asked) {
    return text_equals(work, asked) ||
           (text_is(work, "allreduce") && text_is(asked, "reducescatter"));
}

/* The operator only asks for a collective, and a thread of gloo's then does it. `work` is in order
 * of start, with each operation as its payload, or 0 once it is taken. */
static void find_work(struct model *model, struct rank_collective *collective,
                      struct sort_key *work, size_t count) {
    enum {
        FARTHEST = 256
    };
    struct text asked = model_text(model, (uint32_t)collective->operation);
    size_t first = sort_count_up_to(work, count, collective->start - 1);
    for (size_t at = first; at < count && at < first + FARTHEST; at++) {
        if (!work[at].payload || !can_serve(model_text(model, work[at].payload), asked))
            continue;
        work[at].payload = 0;
        collective->start = operation_is_point_to_point(asked) ? collective->start : work[at].key;
        collective->end = model->ranges.end[work[at].row];
        return;
    }
}

static void add_host_collectives(struct reduction *reduction) {
    struct model *model = reduction->model;
    ARRAY(struct sort_key) work = {0};
    bool uses_device = false;
    for (uint32_t row = 0; row < model->ranges.count; row++) {
        uses_device |= is_device_backend_range(model, row);
        if (is_backend_range(model, row, "gloo:") || is_backend_range(model, row, "mpi:"))
            model->out_of_memory |=
                !ARRAY_PUSH(work, (struct sort_key){model->ranges.start[row], row,
                                                    operation_of(model, model->ranges.name[row])});
    }
    model->out_of_memory |= !sort_keys(work.items, work.count);
    reduction->rank.facts.misses_waiting =
        !reduction->device && (uses_device || (model->collectives.count && !work.count));
    for (size_t at = 0; work.count && !uses_device && at < model->collectives.count; at++) {
        if (model->collectives.items[at].is_repeat)
            continue;
        struct rank_collective collective = of_range(model, model->collectives.items[at].range);
        take_description(model, &collective, &model->collectives.items[at]);
        find_work(model, &collective, work.items, work.count);
        keep(reduction, collective);
    }
    /* Kineto does not describe gloo's collectives. */
    for (size_t at = 0; !model->collectives.count && at < work.count; at++) {
        struct rank_collective collective = of_range(model, work.items[at].row);
        take_backend_range(model, &collective, work.items[at].row);
        keep(reduction, collective);
    }
    free(work.items);
}

void reduce_collectives(struct reduction *reduction) {
    struct model *model = reduction->model;
    if (model->run.has_step_windows)
        add_transfers(reduction);
    for (size_t row = 0, known = reduction->rank.collectives.count;
         reduction->device && !known && row < model->tasks.count; row++) {
        const struct task *task = &model->tasks.items[row];
        if (task->kind == TASK_COMMUNICATION &&
            model->tracks.items[task->track].device == reduction->device->device)
            add_kernel(reduction, task);
    }
    if (!reduction->rank.collectives.count)
        add_host_collectives(reduction);
    model->out_of_memory |= !SORT_BY(reduction->rank.collectives, start);
}
