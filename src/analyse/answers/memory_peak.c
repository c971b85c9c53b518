/* The memory peak of the accelerator, or else of the host, and who owned it. */
#include "analyse/answers/memory_curve.h"
#include "analyse/answers/summary.h"
#include "analyse/memory.h"

static void add_heap_owners(struct summary *summary, uint32_t heap) {
    const struct model *model = summary->model;
    struct memory_summary *memory = &summary->memory;
    uint32_t peak = model->heaps.items[heap].peak_event;
    if (peak == NO_ROW)
        return;
    memory->peak_time = model->memory.items[peak].time;
    for (size_t row = 0; row <= peak; row++) {
        const struct memory_event *event = &model->memory.items[row];
        if (!memory_is_alive_at_peak(model, heap, row))
            continue;
        uint32_t range = memory_requester(model, event);
        memory->owned += event->bytes;
        ranking_add(&memory->owners, range == NO_ROW ? 0 : model->ranges.name[range],
                    source_of_range(&summary->roles, range), event->bytes);
        ranking_add(&memory->categories, 0, memory_categorise(model, event), event->bytes);
    }
}

static void add_table_owners(struct summary *summary) {
    const struct model *model = summary->model;
    struct memory_summary *memory = &summary->memory;
    for (size_t row = 0; row < model->blocks.count; row++) {
        const struct block_row *block = &model->blocks.items[row];
        if (block->allocated == NO_FIGURE || block->allocated > memory->peak_time ||
            (block->released != NO_FIGURE && block->released <= memory->peak_time) ||
            block->bytes <= 0 || device_is_host(block->device))
            continue;
        memory->owned += block->bytes;
        ranking_add(&memory->owners, block->name, 0, block->bytes);
    }
}

bool summarise_memory(struct summary *summary) {
    const struct model *model = summary->model;
    struct memory_summary *memory = &summary->memory;
    uint32_t heap = NO_ROW;
    if (model->heaps.count)
        opscope_error_free(memory_choose_heap(model, NULL, &heap));
    struct memory_curve curve;
    bool has_accelerator = heap != NO_ROW && !device_is_host(model->heaps.items[heap].device);
    memory->is_known =
        (!has_accelerator && memory_curve_start(&curve, model, model->heaps.count)) ||
        memory_curve_start(&curve, model, heap);
    if (!memory->is_known)
        return true;
    memory->device = memory_curve_device(&curve);
    memory->peak_time = model->start;
    for (struct memory_sample sample; memory_curve_next(&curve, &sample);) {
        if (sample.allocated > memory->allocated) {
            memory->allocated = sample.allocated;
            memory->peak_time = sample.time;
        }
        memory->reserved = time_most(memory->reserved, sample.reserved);
    }
    if (curve.heap == NO_ROW)
        add_table_owners(summary);
    else
        add_heap_owners(summary, curve.heap);
    return ranking_finish(&memory->owners) && ranking_finish(&memory->categories);
}
