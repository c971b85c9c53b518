/* The model's tasks, from the runs that have been joined. */
#include "read/cann/communication.h"
#include "read/cann/output.h"
#include "read/cann_codes.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* All that decides how a run is shown. It is interned, so it has no padding. */
struct prototype_key {
    uint32_t work, context;
    uint32_t tiled_blocks; /* 0 unless the device chose them */
    uint8_t type, is_member, is_launcher, unused;
};

struct prototype {
    uint32_t name, detail;
    uint32_t blocks, mix_blocks;
    uint8_t kind;
    bool uses_core;                    /* so that it may have counters */
    bool lacks_name, has_unknown_type; /* of those */
    bool is_schedule, is_listed, bounds_window;
};

struct task_maker {
    struct cann *cann;
    struct part *part;
    struct pool keys;
    ARRAY(struct prototype) prototypes;
    uint32_t event_calls[2]; /* texts */
    uint64_t unknown_kernels, unknown_types;
    uint32_t last_unknown_type; /* a text */
    /* Of the lane in hand: */
    struct lane *lane;
    uint32_t track, batch, batch_extra;
    size_t next_tiling;
    struct map tilings; /* by task id */
};

static void classify(const struct model *model, const struct work *work,
                     const struct prototype_key *key, struct prototype *prototype) {
    struct text core = model_text(model, work->core), type = model_text(model, work->host_type);
    enum cann_role role = work->name ? cann_role_of(model_text(model, work->name), core,
                                                    key->is_member, key->is_launcher)
                                     : ROLE_HIDDEN;
    prototype->is_listed = role == ROLE_SERVES;
    prototype->kind = !work->name && text_is(type, "MEMCPY_ASYNC") ? TASK_COPY
                      : role == ROLE_COMPUTES                      ? TASK_COMPUTE
                                                                   : TASK_OTHER;
    bool is_on_core = text_starts_with(type, "KERNEL_") && !text_is(type, "KERNEL_AICPU");
    /* A type that the dictionary lacks is named by its number. */
    bool is_unnamed = prototype->uses_core && !work->name && !key->is_member;
    prototype->has_unknown_type = is_unnamed && text_is_digits(type);
    prototype->lacks_name = (prototype->uses_core && !key->work) || (is_unnamed && is_on_core);
    prototype->bounds_window =
        !is_on_core && !text_is(type, "FFTS_PLUS") && !text_starts_with(type, "PROFILING_");
}

static void describe_operator(struct cann *cann, const struct work *work,
                              const struct prototype *prototype, struct task_detail *detail) {
    detail->type = work->type;
    detail->core = work->core;
    detail->state = work->state;
    detail->hf32 = work->hf32;
    detail->attributes = work->attributes;
    detail->blocks = cann_number_text(cann, prototype->blocks);
    detail->mix_blocks = cann_number_text(cann, prototype->mix_blocks);
    tensors_describe(cann, work->tensors, detail);
}

static struct prototype make_prototype(struct task_maker *maker, const struct prototype_key *key) {
    struct cann *cann = maker->cann;
    struct model *model = cann->model;
    const struct work *work = cann_work(cann, key->work);
    struct text device_type = cann_device_type(maker->part, key->type);
    bool is_vague = !work->host_type || text_is(model_text(model, work->host_type), "FFTS_PLUS");
    uint32_t type = is_vague ? model_intern(model, device_type) : work->host_type;
    uint32_t tiled = key->tiled_blocks & 0xFFFF;
    struct prototype prototype = {
        .name = work->name ? work->name : type,
        .blocks = tiled ? tiled : work->blocks,
        .mix_blocks = tiled ? tiled * (key->tiled_blocks >> 16) : work->mix_blocks,
        .uses_core = text_is(device_type, "AI_CORE") || text_starts_with(device_type, "AIV") ||
                     text_is(device_type, "AIC") || text_starts_with(device_type, "MIX") ||
                     text_is(device_type, "FUSION"),
        .is_schedule = work->name && (key->is_launcher ||
                                      text_ends_with(model_text(model, work->name), "AicpuKernel")),
    };
    classify(model, work, key, &prototype);
    struct task_detail detail = {
        .core = type,
        .binary = work->binary,
        .model = cann_number_text(cann, work->model),
        .context = key->context == NO_CONTEXT ? 0 : cann_number_text(cann, key->context),
        .bytes = work->direction ? cann_number_text(cann, work->bytes) : 0,
    };
    if (work->name)
        describe_operator(cann, work, &prototype, &detail);
    prototype.detail = model_add_detail(model, &detail);
    return prototype;
}

/* The choice is logged just before the kernel starts. */
static uint32_t tiled_blocks(struct task_maker *maker, const struct task_run *run) {
    const struct lane *lane = maker->lane;
    if (LIKELY(!lane->tilings.count))
        return 0;
    for (; maker->next_tiling < lane->tilings.count &&
           lane->tilings.items[maker->next_tiling].time <= run->end;
         maker->next_tiling++) {
        const struct tiling *tiling = &lane->tilings.items[maker->next_tiling];
        cann_put(maker->cann, &maker->tilings, tiling->task, run->batch,
                 tiling->blocks & ~(1U << 31));
    }
    uint32_t blocks = map_get(&maker->tilings, run->task, run->batch);
    return blocks == NO_ROW ? 0 : blocks;
}

static const struct prototype *find_prototype(struct task_maker *maker,
                                              const struct task_run *run) {
    struct prototype_key key = {run->work, run->context,          tiled_blocks(maker, run),
                                run->type, run->member != NO_ROW, maker->lane->launches_collectives,
                                0};
    uint32_t id = cann_intern(maker->cann, &maker->keys, &key, sizeof key);
    if (id == maker->prototypes.count)
        CANN_PUSH(maker->cann, maker->prototypes, make_prototype(maker, &key));
    return cann_has_stopped(maker->cann) ? NULL : &maker->prototypes.items[id];
}

/* Of the tasks that are no work, CANN links only events to their calls. */
static uint32_t launch_of(const struct task_maker *maker, const struct task_run *run,
                          const struct prototype *prototype) {
    uint32_t row = run->span == NO_ROW ? NO_ROW : maker->cann->span_rows[run->span];
    if (row == NO_ROW || prototype->kind != TASK_OTHER || prototype->is_listed)
        return row;
    uint32_t name = maker->cann->model->api_calls.items[row].name;
    return name == maker->event_calls[0] || name == maker->event_calls[1] ? row : NO_ROW;
}

static uint32_t batch_extra(struct task_maker *maker, uint32_t batch) {
    char members[32];
    if (!maker->batch_extra || batch != maker->batch) {
        snprintf(members, sizeof members, "\"Batch Id\":%" PRIu32, batch);
        maker->batch_extra = model_pack(maker->cann->model, text_of(members));
        maker->batch = batch;
    }
    return maker->batch_extra;
}

static void add_table_rows(struct cann *cann, const struct task_run *run,
                           const struct prototype *prototype) {
    const struct work *work = cann_work(cann, run->work);
    if (prototype->is_schedule || prototype->is_listed)
        TABLES_ADD(cann, TABLE_COMMUNICATION_SCHEDULE, work->name, run->row,
                   cann_known(cann, work->core), cann_known(cann, work->type));
    if (prototype->kind == TASK_COPY && work->direction)
        TABLES_ADD(cann, TABLE_MEMCPY_INFO, run->row, (int64_t)work->bytes, work->direction - 1);
}

static void add_task(struct task_maker *maker, struct task_run *run) {
    struct cann *cann = maker->cann;
    struct model *model = cann->model;
    const struct prototype *prototype = find_prototype(maker, run);
    if (!prototype)
        return;
    /* Counters with no times find their runs by counting, so those of the warm-up count too. */
    run->row = run->end < maker->part->begin ? NO_ROW : (uint32_t)model->tasks.count;
    if (prototype->uses_core && (run->row != NO_ROW || !part_has_stars_log(maker->part)))
        CANN_PUSH(cann, maker->lane->counted,
                  (struct counted_run){run->row, run->task, run->context,
                                       (uint16_t)prototype->blocks,
                                       (uint16_t)prototype->mix_blocks});
    if (run->row == NO_ROW)
        return;
    struct task task = BLANK_TASK;
    task.start = run->start;
    task.end = run->end;
    task.correlation = run->span == NO_ROW ? -1 : (int64_t)run->span;
    task.track = maker->track;
    task.name = prototype->name;
    task.detail = prototype->detail;
    task.number = run->task;
    task.extra = batch_extra(maker, run->batch);
    task.launch = launch_of(maker, run, prototype);
    task.kind = prototype->kind;
    task.is_listed = prototype->is_listed;
    task.bounds_window = prototype->bounds_window;
    MODEL_PUSH(model, tasks, task);
    maker->part->has_run_kernels |= prototype->uses_core && prototype->kind == TASK_COMPUTE;
    maker->unknown_kernels += prototype->lacks_name;
    if (UNLIKELY(prototype->has_unknown_type)) {
        maker->unknown_types++;
        maker->last_unknown_type = prototype->name;
    }
    if (prototype->kind != TASK_COMPUTE)
        add_table_rows(cann, run, prototype);
}

static bool is_part_of(const struct task_run *part, const struct task_run *whole) {
    return part->context != NO_CONTEXT && part->task == whole->task && part->batch == whole->batch;
}

/* A mix kernel or a graph of sub-tasks is logged whole as well. Its parts stand for it. */
static bool is_wrapper(const struct cann *cann, const struct lane *lane, size_t at) {
    const struct task_run *run = &lane->runs.items[at];
    return run->context == NO_CONTEXT &&
           ((at && is_part_of(run - 1, run)) ||
            (at + 1 < lane->runs.count && is_part_of(run + 1, run))) &&
           !cann_work(cann, run->work)->name && run->member == NO_ROW;
}

static void add_lane(struct task_maker *maker, struct lane *lane) {
    struct cann *cann = maker->cann;
    maker->lane = lane;
    maker->track = builder_track(&cann->builder, cann->host.pid, lane->device, lane->stream);
    maker->next_tiling = 0;
    cann_allocated(cann, SORT_BY(lane->tilings, time));
    const struct task_run *kernel = NULL; /* the latest that was described as a whole */
    for (size_t at = 0; at < lane->runs.count && !cann_has_stopped(cann); at++) {
        struct task_run *run = &lane->runs.items[at];
        if (run->context != NO_CONTEXT)
            cann_note(cann, UNCONFIRMED_CONTEXTS);
        else if (cann_work(cann, run->work)->name)
            kernel = run;
        run->is_left_out |=
            is_wrapper(cann, lane, at) || (kernel && !run->work && is_part_of(run, kernel));
        if (!run->is_left_out)
            add_task(maker, run);
    }
    map_free(&maker->tilings);
}

void cann_add_tasks(struct cann *cann, struct part *part) {
    struct task_maker maker = {.cann = cann,
                               .part = part,
                               .event_calls = {cann_text(cann, "aclrtRecordEvent"),
                                               cann_text(cann, "aclrtStreamWaitEvent")}};
    FOR_EACH_LANE (lane, cann, part)
        if (lane->runs.count)
            add_lane(&maker, lane);
    pool_free(&maker.keys);
    free(maker.prototypes.items);
    cann->model->health[HEALTH_UNDESCRIBED_KERNELS] += maker.unknown_kernels;
    const char *type = model_text(cann->model, maker.last_unknown_type).bytes;
    stream_report_unknown(cann, &cann->host, "*compact.task_track", maker.unknown_types,
                          (uint32_t)strtoul(type, NULL, 10));
}
