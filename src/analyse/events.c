#include "analyse/events.h"

#include "analyse/analyse.h"
#include "model/device.h"

struct event_names events_intern_names(struct model *model) {
    return (struct event_names){
        .step = model_intern(model, text_of("ProfilerStep*")),
        .memory = model_intern(model, text_of("[memory]")),
        .out_of_memory = model_intern(model, text_of("[OutOfMemory]")),
    };
}

struct opscope_cost events_range_cost(const struct model *model, size_t row) {
    const struct ranges *ranges = &model->ranges;
    struct opscope_cost cost = {
        .total_ns = ranges->end[row] - ranges->start[row],
        .host_bytes = ranges->memory ? ranges->memory[row].host : 0,
        .device_bytes = ranges->memory ? ranges->memory[row].device : 0,
        .flops = ranges->flops ? ranges->flops[row] : OPSCOPE_FLOPS_UNKNOWN,
    };
    for (;;) {
        cost.self_ns += ranges->self[row];
        if (ranges->memory) {
            cost.self_host_bytes += ranges->memory[row].self_host;
            cost.self_device_bytes += ranges->memory[row].self_device;
        }
        if (!(ranges->flags[row] & RANGE_ABSORBS))
            return cost;
        do
            row++;
        while (!(ranges->flags[row] & RANGE_MERGED));
    }
}

static struct opscope_event blank_event(const struct model *model, uint32_t thread_row,
                                        int64_t start, uint32_t stack) {
    const struct thread *thread = &model->threads.items[thread_row];
    return (struct opscope_event){
        .size = sizeof(struct opscope_event),
        .parent = OPSCOPE_NONE,
        .stack = stack,
        .module = model->stacks.items[stack].module,
        .pid = thread->pid,
        .tid = thread->tid,
        .thread = thread->framework_thread,
        .start_ns = start,
        .sequence = -1,
        .step = steps_number_at(model, start),
        .cost.flops = OPSCOPE_FLOPS_UNKNOWN,
    };
}

struct opscope_event events_from_range(const struct model *model, const struct event_names *names,
                                       size_t row) {
    const struct ranges *ranges = &model->ranges;
    struct opscope_event event =
        blank_event(model, ranges->thread[row], ranges->start[row], ranges->stack[row]);
    event.id = (uint32_t)row;
    event.parent = ranges->parent[row];
    while (event.parent != NO_ROW && ranges->flags[event.parent] & RANGE_MERGED)
        event.parent = ranges->parent[event.parent];
    event.name = ranges->name[row];
    event.key = events_range_key(model, names, row);
    event.overload = ranges->overload[row];
    event.inputs = ranges->inputs[row];
    event.scope = ranges->scope[row];
    event.forward_thread = ranges->forward_thread[row];
    event.sequence = ranges->sequence[row];
    event.is_async = ranges->flags[row] & RANGE_DETACHED;
    event.is_open = ranges->flags[row] & RANGE_OPEN;
    event.cost = events_range_cost(model, row);
    if (ranges->flags[row] & RANGE_COLLECTIVE) {
        const struct collective *collective = collectives_find(model, event.id);
        event.collective.operation = collective->operation;
        event.collective.group = collective->group;
        event.collective.type = collective->type;
        event.collective.group_size = collective->group_size;
        event.collective.rank = collective->rank;
        event.collective.elements_in = collective->elements_in;
        event.collective.elements_out = collective->elements_out;
        event.collective.bytes = collective->bytes;
        event.collective.sequence = collective->sequence;
    }
    return event;
}

struct opscope_event events_from_call(const struct model *model, size_t row) {
    const struct call *call = &model->calls.items[row];
    struct opscope_event event =
        blank_event(model, call->thread, call->start, model->stacks.items[call->stack].caller);
    event.id = (uint32_t)(model->ranges.count + model->memory.count + row);
    event.name = event.key = model_top_frame(model, call->stack)->name;
    event.is_call = true;
    event.cost.total_ns = event.cost.self_ns = call->end - call->start;
    return event;
}

static struct opscope_event from_memory(const struct model *model, const struct event_names *names,
                                        size_t row) {
    const struct memory_event *memory = &model->memory.items[row];
    struct opscope_event event = blank_event(model, memory->thread, memory->time, 0);
    event.id = (uint32_t)(model->ranges.count + row);
    event.name = event.key = memory->failed ? names->out_of_memory : names->memory;
    if (device_is_host(memory->device))
        event.cost.host_bytes = event.cost.self_host_bytes = memory->bytes;
    else
        event.cost.device_bytes = event.cost.self_device_bytes = memory->bytes;
    return event;
}

bool events_next(const struct model *model, const struct event_names *names, size_t *cursor,
                 struct opscope_event *event) {
    while (*cursor < model->ranges.count) {
        size_t row = (*cursor)++;
        if (!(model->ranges.flags[row] & RANGE_MERGED)) {
            *event = events_from_range(model, names, row);
            return true;
        }
    }
    while (*cursor - model->ranges.count < model->memory.count) {
        size_t row = (*cursor)++ - model->ranges.count;
        if (model->memory.items[row].owner == NO_ROW || model->memory.items[row].failed) {
            *event = from_memory(model, names, row);
            return true;
        }
    }
    return false;
}
