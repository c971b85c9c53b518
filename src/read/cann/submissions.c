/* Making submissions of the tasks that the host's runtime tracked. */
#include "read/cann/communication.h"

#include <stdlib.h>

enum {
    TYPE_MAINTENANCE = 6,
    TYPE_FLIP = 98,
    DESTROYED = 0xFFFF, /* as the number of a flip */
    LENGTH_WITH_BLOCKS = 40,
};

/* What the name of a task's type says. */
struct task_type {
    uint32_t name;
    uint32_t core; /* if it is a kernel that can do without an operator */
    bool is_kernel, is_graph, has_contexts, is_mix, is_simt, is_copy, is_ai_core, is_ai_cpu;
};

struct tracker {
    struct host *host;
    struct map type_rows;
    ARRAY(struct task_type) types;
    uint32_t graph_core, communication_core; /* texts */
    bool is_level_0;
    /* Of the record in hand: */
    const uint8_t *record;
    const struct task_type *type;
    struct lane *lane;
    uint32_t task;
    struct work base;
};

static struct task_type classify(struct cann *cann, uint32_t number) {
    static const char *const cores[][2] = {
        {"KERNEL_AICORE", "AI_CORE"},  {"KERNEL_AIVEC", "AI_VECTOR_CORE"},
        {"KERNEL_AICPU", "AI_CPU"},    {"KERNEL_SIMT", "AI_VECTOR_CORE"},
        {"KERNEL_MIX_AIC", "MIX_AIC"}, {"KERNEL_MIX_AIV", "MIX_AIV"},
    };
    struct task_type type = {.name = cann_type_text(cann, API_LEVEL_RUNTIME, number)};
    struct text name = model_text(cann->model, type.name);
    for (size_t at = 0; at < COUNT_OF(cores); at++)
        if (text_is(name, cores[at][0]))
            type.core = cann_text(cann, cores[at][1]);
    type.is_kernel = text_starts_with(name, "KERNEL") || text_is(name, "STARS_COMMON");
    type.is_graph = text_is(name, "FFTS_PLUS");
    type.is_mix = text_starts_with(name, "KERNEL_MIX_") && cann->host.chip->family != FAMILY_950;
    type.is_simt = text_is(name, "KERNEL_SIMT");
    type.is_copy = text_is(name, "MEMCPY_ASYNC");
    type.is_ai_core = text_is(name, "KERNEL_AICORE");
    type.is_ai_cpu = text_is(name, "KERNEL_AICPU");
    type.has_contexts = type.is_graph || (type.core && !type.is_ai_cpu);
    return type;
}

static const struct task_type *find_type(struct tracker *tracker, uint32_t number) {
    struct cann *cann = tracker->host->cann;
    uint32_t row = map_get(&tracker->type_rows, number, 0);
    if (UNLIKELY(row == NO_ROW))
        row = CANN_MAP_PUSH(cann, &tracker->type_rows, number, 0, tracker->types,
                            classify(cann, number));
    return row == NO_ROW ? NULL : &tracker->types.items[row];
}

static void submit(struct tracker *tracker, const struct work *work, uint32_t context,
                   uint32_t span, uint32_t member) {
    struct cann *cann = tracker->host->cann;
    struct submission submission = {
        .time = clock_time(&cann->host.host_clock, record_tick(tracker->record)),
        .task = tracker->task,
        .context = context,
        .work = cann_intern(cann, &cann->works, work, sizeof *work),
        .span = span,
        .member = member,
    };
    CANN_PUSH(cann, tracker->lane->submissions, submission);
}

/* Adds what the task's own record knows to an operator. */
static struct work complete(const struct tracker *tracker, struct work work) {
    const uint8_t *record = tracker->record;
    work.host_type = tracker->base.host_type;
    work.binary = tracker->base.binary;
    work.model = tracker->base.model;
    work.is_graph_task = tracker->base.is_graph_task;
    if (u32_at(record + 12) != LENGTH_WITH_BLOCKS)
        return work;
    work.blocks = u16_at(record + 48);
    work.mix_blocks = work.blocks * (record[52] & 7U);
    if (tracker->type->is_simt) {
        work.blocks *= (uint32_t)u16_at(record + 50) * u16_at(record + 52);
        work.mix_blocks = 0;
    }
    return work;
}

/* Where the operator's record is lost, the kernel keeps the name of its span, as at level 0. */
static struct work describe_kernel(struct tracker *tracker, uint32_t span, uint32_t hccl) {
    struct host *host = tracker->host;
    const struct node *node = &host->nodes[span];
    struct work work = {.name = host_span_kind(host, span)->item};
    const struct part *part = &host->cann->host;
    if (UNLIKELY(!node->described) && !tracker->is_level_0 && tracker->type->core && hccl == NO_ROW)
        host->cann->kernels_without_operators +=
            clock_time(&part->host_clock, record_tick(tracker->record)) >= part->begin;
    if (tracker->is_level_0 || !node->described)
        return tracker->type->is_graph && !node->contexts ? tracker->base : complete(tracker, work);
    work = host_operator(host, node->described);
    if (work.core == tracker->graph_core)
        return tracker->base;
    work.tensors = node->tensors;
    work.attributes = node->attributes;
    if (hccl != NO_ROW) {
        work.name = host_span_kind(host, hccl)->item;
        work.core = tracker->type->is_ai_cpu    ? cann_text(host->cann, "HCCL_AI_CPU")
                    : tracker->type->is_ai_core ? tracker->communication_core
                                                : work.core;
    } else if (tracker->type->is_ai_cpu && work.core == tracker->communication_core) {
        work.core = tracker->type->core;
    }
    return complete(tracker, work);
}

/* Submits the work once for each of the contexts, or for none. */
static void submit_contexts(struct tracker *tracker, const struct work *work, uint32_t contexts,
                            uint32_t node, uint32_t hccl) {
    struct host *host = tracker->host;
    struct text list = host->context_lists.texts.items[contexts];
    struct context_range range = {NO_CONTEXT, NO_CONTEXT};
    if (list.length)
        submit(tracker, &tracker->base, NO_CONTEXT, node, NO_ROW);
    do {
        if (list.length) {
            memcpy(&range, list.bytes, sizeof range);
            list = text_after(list, sizeof range);
        }
        for (uint64_t context = range.first; context <= range.last; context++)
            submit(tracker, work, (uint32_t)context, node,
                   hccl == NO_ROW ? NO_ROW
                                  : communication_add_member(host, node, hccl, (uint32_t)context,
                                                             work->model));
    } while (list.length && !cann_has_stopped(host->cann));
}

static void submit_kernel(struct tracker *tracker, uint32_t node, uint32_t hccl) {
    struct host *host = tracker->host;
    struct work work = describe_kernel(tracker, node, hccl);
    submit_contexts(tracker, &work, tracker->type->has_contexts ? host->nodes[node].contexts : 0,
                    node, hccl);
    if (!tracker->type->is_ai_cpu)
        return;
    uint32_t outer = host_outer_span(host, tracker->record, LAYER_NODE);
    if (outer != node)
        cann_put(host->cann, &host->cann->communication->outer_nodes, node, 0, outer);
}

static struct work describe_copy(const struct tracker *tracker) {
    struct host *host = tracker->host;
    struct work work = tracker->base;
    uint32_t row =
        map_get(&host->copy_rows, record_tick(tracker->record), record_thread(tracker->record));
    if (row == NO_ROW)
        return work;
    struct copy *copy = &host->copies.items[row];
    work.bytes = copy->most && copy->most < copy->bytes_left ? copy->most : copy->bytes_left;
    copy->bytes_left -= work.bytes;
    work.direction =
        1 + (cann_name(NAMES_DIRECTION, copy->direction).length ? copy->direction : CODE_INVALID);
    return work;
}

/* A kernel that was launched with no operator around it. */
static struct work describe_lone_kernel(const struct tracker *tracker) {
    const struct work *base = &tracker->base;
    uint32_t captured =
        host_captured_operator(tracker->host, (uint32_t)tracker->lane->device,
                               (struct task_id){tracker->lane->stream, tracker->task}, base->model);
    if (captured) {
        struct work described = host_operator(tracker->host, captured);
        struct work work = complete(tracker, described);
        work.model = described.model;
        work.is_graph_task = true;
        return work;
    }
    struct work work = {.name = base->binary};
    if (!tracker->is_level_0) {
        work.type = base->binary;
        work.core = tracker->type->core;
    }
    return base->binary ? complete(tracker, work) : *base;
}

static uint32_t inner_of(const struct host *host, uint32_t outer, uint32_t inner) {
    if (outer == NO_ROW || inner == NO_ROW)
        return outer == NO_ROW ? inner : outer;
    return host_span(host, outer)->start > host_span(host, inner)->start ? outer : inner;
}

static void add_task(struct tracker *tracker, bool is_static) {
    struct host *host = tracker->host;
    const uint8_t *record = tracker->record;
    const struct task_type *type = tracker->type;
    uint32_t node = host_inner_span(host, record, LAYER_NODE);
    uint32_t hccl = node == NO_ROW ? NO_ROW : host_outer_span(host, record, LAYER_HCCL);
    uint32_t graph = host_outer_span(host, record, LAYER_MODEL);
    uint32_t model = graph != NO_ROW ? host_span_kind(host, graph)->model
                                     : host_graph_model(host, (uint32_t)tracker->lane->device,
                                                        tracker->lane->stream, record_tick(record));
    tracker->base =
        (struct work){.host_type = type->name,
                      .binary = cann_optional_text(host->cann, u64_at(record + 40)),
                      .model = model,
                      .is_graph_task = is_static || (model != NO_MODEL && graph == NO_ROW)};
    if (node != NO_ROW && host_span_kind(host, node)->can_compute &&
        (type->is_kernel || (type->is_graph && hccl == NO_ROW))) {
        submit_kernel(tracker, node, hccl);
    } else if (hccl != NO_ROW) {
        submit_contexts(tracker, &tracker->base, host->nodes[hccl].contexts, node, hccl);
    } else {
        struct work work = type->core      ? describe_lone_kernel(tracker)
                           : type->is_copy ? describe_copy(tracker)
                                           : tracker->base;
        uint32_t call = host_outer_span(host, record, LAYER_ACL);
        submit(tracker, &work, type->is_mix ? 0 : NO_CONTEXT,
               inner_of(host, inner_of(host, call, graph), node), NO_ROW);
    }
}

static void track(struct tracker *tracker, const uint8_t *record, bool is_static) {
    struct cann *cann = tracker->host->cann;
    bool has_long_ids = cann->host.chip->family == FAMILY_950;
    uint32_t device = u16_at(record + 24), number = u32_at(record + 32);
    bool is_for_dpu = device >> 12 == 1;
    if (is_for_dpu || number == TYPE_MAINTENANCE)
        return;
    tracker->record = record;
    tracker->type = find_type(tracker, number);
    tracker->lane = cann_lane(cann, (int32_t)device, u16_at(record + 26));
    tracker->task = has_long_ids ? u32_at(record + 28) : u16_at(record + 28);
    if (!tracker->type || !tracker->lane)
        return;
    if (has_long_ids)
        cann_put(cann, &cann->task_lanes, tracker->task, device,
                 (uint32_t)(tracker->lane - cann->lanes.items));
    if (number != TYPE_FLIP)
        add_task(tracker, is_static);
    else if (!has_long_ids)
        CANN_PUSH(cann, tracker->lane->host_wraps,
                  (struct wrap){clock_time(&cann->host.host_clock, record_tick(record)),
                                tracker->task, u16_at(record + 30) == DESTROYED});
}

void host_read_submissions(struct host *host) {
    struct cann *cann = host->cann;
    struct tracker tracker = {.host = host,
                              .graph_core = cann_text(cann, "FFTS_PLUS"),
                              .communication_core = cann_text(cann, "COMMUNICATION"),
                              .is_level_0 = part_level(&cann->host) == LEVEL_0};
    struct stream stream = stream_open_timed(cann, "compact.task_track");
    stream.layout.holds_tasks = true;
    FOR_EACH_RECORD (record, stream)
        track(&tracker, record, stream.is_static);
    map_free(&tracker.type_rows);
    free(tracker.types.items);
}
