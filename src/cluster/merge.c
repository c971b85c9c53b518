/* Copying several ranks' events into one model, whose ids and processes differ from theirs. */
#include "analyse/analyse.h"
#include "cluster/cluster.h"
#include "model/build.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    DEVICES_PER_RANK = 100, /* in the numbers of a rank that has several */
    RANK_SHIFT = 40,        /* in the ids of task queues */
};

/* Each array gives the merged model's id for one of the rank's. */
struct copying {
    struct model *to;
    const struct model *from;
    const struct rank *rank;
    struct builder builder;
    uint32_t *texts, *frames, *stacks, *inputs, *details, *threads, *tracks, *api_calls;
    struct map pids;
    struct buffer scratch;
};

static int64_t aligned(const struct copying *copying, int64_t time) {
    return time - copying->rank->offset;
}

static uint32_t copy_extra(struct copying *copying, uint32_t extra) {
    copying->scratch.length = 0;
    packed_get(&copying->from->packed, extra, &copying->scratch);
    return model_pack(copying->to, buffer_text(&copying->scratch));
}

static const char *lasting(struct model *model, struct text text) {
    return model_text(model, model_intern(model, text)).bytes;
}

static uint32_t copy_inputs(struct model *model, struct input_list list) {
    uint32_t id = model_add_inputs(model, list.items, list.count);
    for (size_t at = 0; id && at < list.count; at++) {
        /* The copy is the model's own, but still points to the rank's texts. */
        struct opscope_input *input =
            (struct opscope_input *)&model->input_lists.items[id].items[at];
        if (input->kind == OPSCOPE_INPUT_TENSOR)
            input->as.tensor.type = lasting(model, text_of(input->as.tensor.type));
        else if (input->kind == OPSCOPE_INPUT_TEXT)
            input->as.text = lasting(model, (struct text){input->as.text, input->count});
    }
    return id;
}

static void copy_shared_values(struct copying *copying) {
    const struct model *from = copying->from;
    struct model *to = copying->to;
    for (uint32_t id = 1; id < from->texts.texts.count; id++)
        copying->texts[id] = model_intern(to, model_text(from, id));
    for (size_t id = 1; id < from->frames.count; id++) {
        struct frame frame = from->frames.items[id];
        frame.name = copying->texts[frame.name];
        frame.module = copying->texts[frame.module];
        copying->frames[id] = builder_frame(&copying->builder, frame);
    }
    for (size_t id = 1; id < from->stacks.count; id++)
        copying->stacks[id] = model_push_frame(to, copying->stacks[from->stacks.items[id].caller],
                                               copying->frames[from->stacks.items[id].frame]);
    for (size_t id = 1; id < from->input_lists.count; id++)
        copying->inputs[id] = copy_inputs(to, from->input_lists.items[id]);
    for (size_t id = 1; id < from->task_details.texts.count; id++) {
        uint32_t texts[sizeof(struct task_detail) / sizeof(uint32_t)];
        struct task_detail detail;
        memcpy(texts, from->task_details.texts.items[id].bytes, sizeof texts);
        for (size_t at = 0; at < COUNT_OF(texts); at++)
            texts[at] = copying->texts[texts[at]];
        memcpy(&detail, texts, sizeof detail);
        copying->details[id] = model_add_detail(to, &detail);
    }
}

static bool is_pid_taken(const struct model *model, uint32_t pid) {
    for (size_t row = 0; row < model->threads.count; row++)
        if (model->threads.items[row].pid == pid)
            return true;
    return false;
}

/* Processes on different hosts, or in containers, can have the same id. */
static uint32_t place_process(struct copying *copying, uint32_t own) {
    uint32_t pid = map_get(&copying->pids, own, 0);
    if (pid != NO_ROW)
        return pid;
    for (pid = own & INT32_MAX; !pid || is_pid_taken(copying->to, pid);)
        pid++;
    copying->to->out_of_memory |= !map_put(&copying->pids, own, 0, pid);
    return pid;
}

/* "rank 3", and what `format` adds. */
#define RANK_NAME(copying, format, ...)                                                            \
    ((copying)->scratch.length = 0,                                                                \
     buffer_printf(&(copying)->scratch, "rank %" PRId64 format, (copying)->rank->facts.number,     \
                   __VA_ARGS__),                                                                   \
     model_intern((copying)->to, buffer_text(&(copying)->scratch)))

/* In a profile of several ranks, that of the rank's device; else 0. */
static uint32_t only_process(const struct copying *copying) {
    for (size_t row = 0; row < copying->from->tracks.count; row++)
        if (copying->from->tracks.items[row].device == copying->rank->facts.device)
            return copying->from->tracks.items[row].pid;
    return 0;
}

/* Threads and tracks of other ranks in the same profile become NO_ROW. */
static void copy_places(struct copying *copying) {
    const struct model *from = copying->from;
    uint32_t only = copying->rank->facts.device < 0 ? 0 : only_process(copying), first_pid = 0;
    for (size_t row = 0; row < from->threads.count && !copying->to->out_of_memory; row++) {
        const struct thread *own = &from->threads.items[row];
        copying->threads[row] = NO_ROW;
        if (only && own->pid != only)
            continue;
        uint32_t pid = place_process(copying, own->pid);
        uint32_t name = RANK_NAME(copying, "%s%s", own->process_name ? ": " : "",
                                  model_text(from, own->process_name).bytes);
        first_pid = first_pid ? first_pid : pid;
        copying->threads[row] = builder_thread(&copying->builder, pid, own->tid);
        if (copying->to->out_of_memory)
            return;
        struct thread *thread = &copying->to->threads.items[copying->threads[row]];
        thread->name = own->name ? copying->texts[own->name] : thread->name;
        thread->framework_thread =
            own->framework_thread ? own->framework_thread : thread->framework_thread;
        thread->process_name = name;
    }
    bool has_several = false;
    for (size_t row = 0; !only && row < from->tracks.count; row++)
        has_several |= from->tracks.items[row].device != from->tracks.items[0].device;
    for (size_t row = 0; row < from->tracks.count; row++) {
        const struct track *own = &from->tracks.items[row];
        int64_t number = copying->rank->facts.number;
        struct track track = {
            .pid = first_pid,
            .device =
                (int32_t)(has_several ? (number + 1) * DEVICES_PER_RANK + own->device : number),
            .stream = own->stream,
            .name = own->name ? RANK_NAME(copying, ": %s", model_text(from, own->name).bytes)
                              : RANK_NAME(copying, ": stream %" PRId64, own->stream)};
        copying->tracks[row] =
            only && own->pid != only ? NO_ROW : (uint32_t)copying->to->tracks.count;
        if (copying->tracks[row] != NO_ROW)
            MODEL_PUSH(copying->to, tracks, track);
    }
}

static void copy_collective(struct copying *copying, uint32_t own_row, uint32_t row) {
    struct collective collective = *collectives_find(copying->from, own_row);
    uint32_t *const texts[] = {&collective.operation, &collective.group, &collective.type};
    for (size_t at = 0; at < COUNT_OF(texts); at++)
        *texts[at] = copying->texts[*texts[at]];
    collective.range = row;
    MODEL_PUSH(copying->to, collectives, collective);
}

static void copy_ranges(struct copying *copying) {
    const struct ranges *own = &copying->from->ranges;
    for (uint32_t row = 0; row < own->count && !copying->to->out_of_memory; row++) {
        if (copying->threads[own->thread[row]] == NO_ROW)
            continue;
        struct new_range range = {
            .start = aligned(copying, own->start[row]),
            .end = aligned(copying, own->end[row]),
            .sequence = own->sequence[row],
            .thread = copying->threads[own->thread[row]],
            .forward_thread = own->forward_thread[row],
            .name = copying->texts[own->name[row]],
            .overload = copying->texts[own->overload[row]],
            .inputs = copying->inputs[own->inputs[row]],
            .stack = copying->stacks[own->stack[row]],
            .extra = copy_extra(copying, own->extra[row]),
            .scope = own->scope[row],
            .flags = own->flags[row] & (RANGE_OPEN | RANGE_ASYNC | RANGE_SUSPENDED),
        };
        uint32_t copy = builder_add_range(&copying->builder, &range);
        if (own->flags[row] & RANGE_COLLECTIVE && copy != NO_ROW)
            copy_collective(copying, row, copy);
        uint32_t holder = nesting_holder(copying->from, row);
        if (holder != NO_ROW && copy != NO_ROW) /* all of a thread's rows are copied, in order */
            MODEL_PUSH(copying->to, holds, (struct hold){copy, copy - (row - holder)});
    }
}

static void copy_host_events(struct copying *copying) {
    const struct model *from = copying->from;
    for (size_t row = 0; row < from->calls.count; row++) {
        const struct call *call = &from->calls.items[row];
        if (copying->threads[call->thread] == NO_ROW)
            continue;
        builder_add_call(&copying->builder, copying->threads[call->thread],
                         copying->frames[from->stacks.items[call->stack].frame],
                         aligned(copying, call->start), aligned(copying, call->end), NO_ROW);
        if (!copying->to->out_of_memory)
            copying->to->calls.items[copying->to->calls.count - 1].extra =
                copy_extra(copying, call->extra);
    }
    for (size_t row = 0; row < from->memory.count; row++) {
        struct memory_event event = from->memory.items[row];
        event.time = aligned(copying, event.time);
        event.thread = copying->threads[event.thread];
        event.extra = copy_extra(copying, event.extra);
        if (event.thread != NO_ROW)
            MODEL_PUSH(copying->to, memory, event);
    }
    for (size_t row = 0; row < from->marks.count; row++) {
        struct mark mark = from->marks.items[row];
        mark.start = aligned(copying, mark.start);
        mark.end = aligned(copying, mark.end);
        mark.correlation = -1;
        mark.thread = copying->threads[mark.thread];
        mark.end_thread = copying->threads[mark.end_thread];
        mark.message = copying->texts[mark.message];
        mark.domain = copying->texts[mark.domain];
        if (mark.thread != NO_ROW && mark.end_thread != NO_ROW)
            MODEL_PUSH(copying->to, marks, mark);
    }
}

/* Tasks keep the launches that their own profile found, so none is linked again by its id. */
static void copy_device_events(struct copying *copying) {
    const struct model *from = copying->from;
    for (size_t row = 0; row < from->api_calls.count; row++) {
        struct api_call call = from->api_calls.items[row];
        call.start = aligned(copying, call.start);
        call.end = aligned(copying, call.end);
        if (api_call_is_queued(&call))
            call.correlation += copying->rank->facts.number * ((int64_t)1 << RANK_SHIFT);
        call.thread = copying->threads[call.thread];
        call.name = copying->texts[call.name];
        call.level = copying->texts[call.level];
        call.extra = copy_extra(copying, call.extra);
        call.has_task = false;
        copying->api_calls[row] =
            call.thread == NO_ROW ? NO_ROW : (uint32_t)copying->to->api_calls.count;
        if (call.thread != NO_ROW)
            MODEL_PUSH(copying->to, api_calls, call);
    }
    for (size_t row = 0; row < from->tasks.count; row++) {
        struct task task = from->tasks.items[row];
        task.start = aligned(copying, task.start);
        task.end = aligned(copying, task.end);
        task.track = copying->tracks[task.track];
        task.name = copying->texts[task.name];
        task.detail = copying->details[task.detail];
        task.extra = copy_extra(copying, task.extra);
        task.counters = NO_ROW;
        task.launch = task.launch == NO_ROW ? NO_ROW : copying->api_calls[task.launch];
        task.correlation = task.launch == NO_ROW ? -1 : task.correlation;
        if (task.track != NO_ROW)
            MODEL_PUSH(copying->to, tasks, task);
    }
}

void cluster_merge(struct model *merged, const struct model *own, const struct rank *rank) {
    struct copying copying = {
        .to = merged, .from = own, .rank = rank, .builder = builder_start(merged)};
    const struct {
        uint32_t **ids;
        size_t count;
    } maps[] = {
        {&copying.texts, own->texts.texts.count}, {&copying.frames, own->frames.count},
        {&copying.stacks, own->stacks.count},     {&copying.inputs, own->input_lists.count},
        {&copying.threads, own->threads.count},   {&copying.details, own->task_details.texts.count},
        {&copying.tracks, own->tracks.count},     {&copying.api_calls, own->api_calls.count},
    };
    for (size_t at = 0; at < COUNT_OF(maps); at++)
        merged->out_of_memory |= !(*maps[at].ids = array_new(maps[at].count, sizeof(uint32_t)));
    void (*const passes[])(struct copying *) = {copy_shared_values, copy_places, copy_ranges,
                                                copy_host_events, copy_device_events};
    for (size_t at = 0; at < COUNT_OF(passes) && !merged->out_of_memory; at++)
        passes[at](&copying);
    if (!merged->run.platform)
        merged->run.platform = model_intern(merged, model_text(own, own->run.platform));
    if (own->run.private_use_name)
        merged->run.private_use_name = own->run.private_use_name;
    merged->run.wants_device |= own->run.wants_device;
    for (size_t at = 0; at < own->warnings.count; at++)
        model_warn_once(merged, model_text(own, own->warnings.items[at]));
    /* The others are counted again. */
    for (size_t at = 0; at < HEALTH_COUNT; at++)
        if (at != HEALTH_UNLINKED_KERNELS && at != HEALTH_LAUNCHES_WITHOUT_KERNELS)
            merged->health[at] += own->health[at];
    merged->out_of_memory |= copying.scratch.failed;
    builder_finish(&copying.builder);
    for (size_t at = 0; at < COUNT_OF(maps); at++)
        free(*maps[at].ids);
    map_free(&copying.pids);
    buffer_free(&copying.scratch);
}
