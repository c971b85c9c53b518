#include "read/cann/engine_memory.h"

#include "model/build.h"

uint32_t engine_block_name(struct model *model, struct text operator_name, struct buffer *scratch) {
    scratch->length = 0;
    buffer_add_string(scratch, GRAPH_ENGINE_PREFIX);
    buffer_add_text(scratch, operator_name);
    model->out_of_memory |= scratch->failed;
    return model_intern(model, buffer_text(scratch));
}

void process_add_usage(struct model *model, int64_t time, int64_t bytes,
                       struct opscope_device device) {
    MODEL_PUSH(model, usage,
               (struct usage_row){.time = time,
                                  .stream = NO_FIGURE,
                                  .totals = {NO_FIGURE, bytes, NO_FIGURE},
                                  .device = device,
                                  .component = COMPONENT_PROCESS});
}

void engine_add_event(struct model *model, struct map *latest, const struct engine_event *event) {
    struct usage_row usage = {.time = event->time,
                              .stream = NO_FIGURE,
                              .totals = {event->allocated, event->reserved, NO_FIGURE},
                              .device = event->device,
                              .component = COMPONENT_GRAPH_ENGINE};
    MODEL_PUSH(model, usage, usage);
    uint64_t place = event->address ^ (uint64_t)event->device.index << 56;
    if (event->is_release) {
        uint32_t row = map_get(latest, place, event->name);
        if (row != NO_ROW && model->blocks.items[row].released == NO_FIGURE) {
            model->blocks.items[row].released = event->time;
            memcpy(model->blocks.items[row].at_release, usage.totals, sizeof usage.totals);
        }
    } else {
        struct block_row block = {.name = event->name,
                                  .device = event->device,
                                  .bytes = event->bytes,
                                  .allocated = event->time,
                                  .released = NO_FIGURE,
                                  .reusable = NO_FIGURE,
                                  .stream = NO_FIGURE,
                                  .at_allocation = {event->allocated, event->reserved, NO_FIGURE},
                                  .at_release = {NO_FIGURE, NO_FIGURE, NO_FIGURE}};
        model->out_of_memory |=
            MAP_PUSH(latest, place, event->name, model->blocks, block) == NO_ROW;
    }
}
