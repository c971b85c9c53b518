#include "write/ascend/memory_rows.h"

#include "analyse/memory.h"
#include "model/device.h"

/* Ascend's tables are of the device alone. */
static bool is_listed(const struct model *model, const struct memory_event *event) {
    return !event->failed && !event->is_standing &&
           !(device_is_host(event->device) && model_is_npu(model));
}

static bool name_is(const struct model *model, uint32_t range, const char *name) {
    return text_is(model_text(model, model->ranges.name[range]), name);
}

static bool is_framework_operator(const struct model *model, uint32_t range) {
    struct text name = model_text(model, model->ranges.name[range]);
    return text_starts_with(name, "aten") || text_starts_with(name, "npu");
}

/* torch_npu's own ranges for allocating and launching say little, so they are passed over. */
static uint32_t owner_name(const struct model *model, const struct memory_event *event) {
    uint32_t range = event->owner;
    while (range != NO_ROW && (event->is_queued ? !is_framework_operator(model, range)
                                                : name_is(model, range, "empty_tensor") ||
                                                      name_is(model, range, "malloc_workspace")))
        range = model->ranges.parent[range];
    return range == NO_ROW ? 0 : model->ranges.name[range];
}

/* Where the allocator does not tell, no block is held for a stream, so all that is allocated is
 * active. */
static void copy_totals(const struct memory_event *event, int64_t totals[TOTAL_COUNT]) {
    totals[TOTAL_ALLOCATED] = event ? event->total_allocated : NO_FIGURE;
    totals[TOTAL_RESERVED] = event ? event->total_reserved : NO_FIGURE;
    totals[TOTAL_ACTIVE] = !event               ? NO_FIGURE
                           : event->has_streams ? event->total_active
                                                : event->total_allocated;
}

bool block_rows_get(const struct model *model, size_t place, struct block_row *row) {
    if (place >= model->memory.count) {
        *row = model->blocks.items[place - model->memory.count];
        return true;
    }
    const struct memory_event *events = model->memory.items, *event = &events[place];
    if (!memory_is_allocation(event) || !is_listed(model, event))
        return false;
    /* A block whose address was given out again has gone, but at a time that is not known. */
    const struct memory_event *release =
        event->released_by != NO_ROW && events[event->released_by].bytes < 0
            ? &events[event->released_by]
            : NULL;
    const struct memory_event *reuse = !event->has_streams            ? release
                                       : event->reusable_by != NO_ROW ? &events[event->reusable_by]
                                                                      : NULL;
    *row = (struct block_row){
        .name = owner_name(model, event),
        .device = event->device,
        .bytes = event->bytes,
        .allocated = event->time,
        .released = release ? release->time : NO_FIGURE,
        .reusable = reuse ? reuse->time : NO_FIGURE,
        .stream = event->has_streams ? event->stream : NO_FIGURE,
    };
    copy_totals(event, row->at_allocation);
    copy_totals(release ? release : reuse, row->at_release);
    return true;
}

static struct usage_row usage_at(const struct model *model, size_t index) {
    if (index >= model->memory.count)
        return model->usage.items[index - model->memory.count];
    const struct memory_event *event = &model->memory.items[index];
    struct usage_row row = {
        .time = event->time,
        .stream = event->has_streams ? event->stream : NO_FIGURE,
        .device = event->device,
        .component = event->is_workspace ? COMPONENT_WORKSPACE : COMPONENT_PYTORCH,
    };
    copy_totals(event, row.totals);
    return row;
}

/* An index counts the memory events first, then the supplied rows. The payload is the latest row of
 * the allocator that is added to this one, or NO_ROW. */
static bool add_place(struct sheet *sheet, struct map *latest, size_t index) {
    struct usage_row row = usage_at(sheet->model, index);
    uint32_t other =
        row.component == COMPONENT_PYTORCH ? COMPONENT_GRAPH_ENGINE : COMPONENT_PYTORCH;
    uint16_t device = (uint16_t)row.device.index;
    return ARRAY_PUSH(sheet->order,
                      (struct sort_key){0, (uint32_t)index, map_get(latest, device, other)}) &&
           map_put(latest, device, row.component, (uint32_t)index);
}

bool usage_rows_list(struct sheet *sheet) {
    const struct model *model = sheet->model;
    const struct usage_row *supplied = model->usage.items;
    size_t events = model->memory.count;
    struct map latest = {0};
    bool has_memory = true;
    for (size_t at = 0; has_memory && at < model->usage.count; at++)
        if (supplied[at].component == COMPONENT_PROCESS)
            has_memory = add_place(sheet, &latest, events + at);
    for (size_t event = 0, at = 0; has_memory && (event < events || at < model->usage.count);) {
        if (at == model->usage.count ||
            (event < events && model->memory.items[event].time <= supplied[at].time)) {
            has_memory =
                !is_listed(model, &model->memory.items[event]) || add_place(sheet, &latest, event);
            event++;
        } else {
            has_memory = supplied[at].component == COMPONENT_PROCESS ||
                         add_place(sheet, &latest, events + at);
            at++;
        }
    }
    map_free(&latest);
    return has_memory;
}

size_t usage_rows_get(const struct sheet *sheet, size_t place, struct usage_row found[2]) {
    struct sort_key at = sheet->order.items[place];
    struct usage_row *both = &found[1];
    found[0] = *both = usage_at(sheet->model, at.row);
    if (!model_is_npu(sheet->model) ||
        (both->component != COMPONENT_PYTORCH && both->component != COMPONENT_GRAPH_ENGINE))
        return 1;
    struct usage_row other =
        at.payload == NO_ROW ? (struct usage_row){0} : usage_at(sheet->model, at.payload);
    both->component = COMPONENT_BOTH;
    for (size_t total = 0; total < TOTAL_COUNT; total++)
        both->totals[total] =
            figure_or_zero(both->totals[total]) + figure_or_zero(other.totals[total]);
    if (!figure_or_zero(both->stream) && at.payload != NO_ROW)
        both->stream = other.stream;
    return 2;
}

bool memory_rows_have_blocks(const struct model *model) {
    struct block_row row;
    for (size_t place = 0; place < block_rows_places(model); place++)
        if (block_rows_get(model, place, &row))
            return true;
    return false;
}

bool memory_rows_have_usage(const struct model *model) {
    for (size_t row = 0; row < model->memory.count; row++)
        if (is_listed(model, &model->memory.items[row]))
            return true;
    return model->usage.count > 0;
}
