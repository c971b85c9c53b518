/* Answering questions about an open profile. */
#include "analyse/memory.h"
#include "api/profile.h"
#include "base/sized.h"
#include "model/device.h"

bool opscope_profile_metadata(const opscope_profile *profile, size_t index, const char **key,
                              const char **json) {
    const struct model *model = &profile->model;
    if (index >= model->metadata.count)
        return false;
    *key = model_text(model, model->metadata.items[index].key).bytes;
    *json = model_text(model, model->metadata.items[index].json).bytes;
    return true;
}

bool opscope_profile_health(const opscope_profile *profile, size_t index,
                            struct opscope_health *given) {
    if (index >= HEALTH_COUNT)
        return false;
    struct opscope_health health = {.name = health_descriptions[index].name,
                                    .meaning = health_meaning(index, profile->model.health[index]),
                                    .count = profile->model.health[index]};
    sized_copy_out(given, &health, sizeof health);
    return true;
}

const char *opscope_profile_file(const opscope_profile *profile, size_t index) {
    const struct paths *files = &profile->model.origin.files;
    return index < files->count ? files->items[index] : NULL;
}

const char *opscope_profile_warning(const opscope_profile *profile, size_t index) {
    const struct model *model = &profile->model;
    return index < model->warnings.count ? model_text(model, model->warnings.items[index]).bytes
                                         : NULL;
}

const char *opscope_profile_text(const opscope_profile *profile, uint32_t id, size_t *length) {
    const struct model *model = &profile->model;
    struct text text = model_text(model, id < model->texts.texts.count ? id : 0);
    if (length)
        *length = text.length;
    return text.bytes;
}

uint32_t opscope_profile_pop_frame(const opscope_profile *profile, uint32_t *stack) {
    const struct model *model = &profile->model;
    uint32_t top = *stack < model->stacks.count ? *stack : 0;
    *stack = model->stacks.items[top].caller;
    return model_top_frame(model, top)->name;
}

const struct opscope_input *opscope_profile_inputs(const opscope_profile *profile, uint32_t id,
                                                   size_t *count) {
    const struct model *model = &profile->model;
    struct input_list inputs = model->input_lists.items[id < model->input_lists.count ? id : 0];
    *count = inputs.count;
    return inputs.items;
}

int64_t opscope_profile_start_ns(const opscope_profile *profile) {
    return profile->model.start;
}

const char *opscope_profile_decoder(const opscope_profile *profile) {
    return model_text(&profile->model, profile->model.run.decoder).bytes;
}

const char *opscope_profile_platform(const opscope_profile *profile) {
    return model_text(&profile->model, profile->model.run.platform).bytes;
}

int64_t opscope_profile_rank(const opscope_profile *profile) {
    return profile->model.run.rank;
}

char *opscope_profile_arguments(const opscope_profile *profile, uint32_t event) {
    struct buffer json = {0};
    packed_object(&profile->model.packed, events_extra(&profile->model, event), &json);
    buffer_add_char(&json, '\0');
    if (json.failed)
        buffer_free(&json);
    return json.bytes;
}

bool opscope_profile_next_event(const opscope_profile *profile, size_t *cursor,
                                struct opscope_event *given) {
    struct opscope_event event;
    const struct event_index *index = profile_events(profile);
    if (!index || !events_next(&profile->model, index, cursor, &event))
        return false;
    sized_copy_out(given, &event, sizeof event);
    return true;
}

opscope_error *opscope_profile_averages(const opscope_profile *profile,
                                        const struct opscope_average_options *given,
                                        opscope_average_visitor *visit, void *context) {
    struct opscope_average_options options;
    RETURN_IF_ERROR(sized_read_options(&options, sizeof options, given));
    const struct event_index *index = profile_events(profile);
    return index ? events_average(&profile->model, index, &options, visit, context)
                 : error_no_memory();
}

static struct opscope_block describe_block(const struct model *model,
                                           const struct memory_event *allocation) {
    uint32_t range = memory_requester(model, allocation);
    uint32_t stack = range == NO_ROW ? 0 : model->ranges.stack[range];
    return (struct opscope_block){
        .size = sizeof(struct opscope_block),
        .bytes = allocation->bytes,
        .allocated_ns = allocation->time,
        .address = allocation->address,
        .owner = range == NO_ROW ? 0 : model->ranges.name[range],
        .stack = stack,
        .module = memory_module(model, allocation),
        .category = memory_category_names[memory_categorise(model, allocation)],
    };
}

opscope_error *opscope_profile_memory_peak(const opscope_profile *profile, const char *device,
                                           struct opscope_peak *given,
                                           bool (*visit)(void *, const struct opscope_block *),
                                           void *context) {
    const struct model *model = &profile->model;
    uint32_t chosen;
    RETURN_IF_ERROR(memory_choose_heap(model, device, &chosen));
    const struct heap *heap = &model->heaps.items[chosen];
    struct opscope_peak peak = {
        .time_ns =
            heap->peak_event == NO_ROW ? model->start : model->memory.items[heap->peak_event].time,
        .bytes = heap->peak_bytes,
    };
    struct device_name name = model_device_name(model, heap->device);
    memcpy(peak.device, name.text, strlen(name.text));
    sized_copy_out(given, &peak, sizeof peak);
    for (size_t row = 0; visit && row < model->memory.count; row++) {
        if (!memory_is_alive_at_peak(model, chosen, row))
            continue;
        struct opscope_block block = describe_block(model, &model->memory.items[row]);
        if (!visit(context, &block))
            break;
    }
    return NULL;
}
