#include "model/model.h"

#include "base/put.h"
#include "base/utf8.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

opscope_error *model_init(struct model *model) {
    *model =
        (struct model){.start = INT64_MAX, .run = {.rank = -1, .world_size = -1}, .database = -1};
    bool is_ready = pool_intern(&model->texts, "", 0) == 0 &&
                    pool_intern(&model->task_details, &(struct task_detail){0},
                                sizeof(struct task_detail)) == 0 &&
                    ARRAY_PUSH(model->frames, (struct frame){0}) &&
                    ARRAY_PUSH(model->stacks, (struct stack){0}) &&
                    ARRAY_PUSH(model->input_lists, (struct input_list){0});
    return is_ready ? NULL : error_no_memory();
}

void model_free(struct model *model) {
#define FREE_COLUMN(column) free(model->ranges.column);
    RECORDED_COLUMNS(FREE_COLUMN)
    for (size_t at = 0; at < model->tables.count; at++)
        table_free(&model->tables.items[at]);
    void *arrays[] = {
        model->ranges.device,        model->api_calls.items,
        model->tracks.items,         model->tasks.items,
        model->counter_names.items,  model->counter_values.items,
        model->marks.items,          model->overlaps.items,
        model->transfers.items,      model->traffic.items,
        model->links.items,          model->link_summaries.items,
        model->other_events.items,   model->tables.items,
        model->blocks.items,         model->usage.items,
        model->warnings.items,       model->step_times.items,
        model->step_windows.items,   model->kernel_step_times.items,
        model->ranges.parent,        model->ranges.self,
        model->ranges.memory,        model->ranges.flops,
        model->threads.items,        model->calls.items,
        model->frames.items,         model->stacks.items,
        model->input_lists.items,    model->memory.items,
        model->collectives.items,    model->metadata.items,
        model->steps.items,          model->heaps.items,
        model->autograd_links.items, model->lane_threads.items,
        model->process_steps.items,  model->gaps.items,
        model->holds.items,
    };
    for (size_t at = 0; at < COUNT_OF(arrays); at++)
        free(arrays[at]);

    map_free(&model->stack_ids);
    map_free(&model->metadata_rows);
    origin_free(&model->origin);
    map_free(&model->range_lanes);
    map_free(&model->run_starts);
    map_free(&model->far_ancestors);
    pool_free(&model->texts);
    pool_free(&model->task_details);
    packed_free(&model->packed);
    if (model->database >= 0)
        close(model->database);
    arena_free(&model->arena);
}

bool model_grow_ranges(struct model *model) {
    struct ranges *ranges = &model->ranges;
    size_t capacity = ranges->capacity ? ranges->capacity * 2 : 1024;
    bool has_room = capacity < NO_ROW;
#define GROW_COLUMN(column)                                                                        \
    has_room = has_room && array_resize(&ranges->column, capacity, sizeof *ranges->column);
    RECORDED_COLUMNS(GROW_COLUMN)
    if (has_room)
        ranges->capacity = capacity;
    model->out_of_memory |= !has_room;
    return has_room;
}

void model_count_thread_ranges(struct model *model, size_t first) {
    for (size_t row = first; row < model->ranges.count; row++) {
        struct thread *thread = &model->threads.items[model->ranges.thread[row]];
        if (!thread->range_count++)
            thread->first_range = (uint32_t)row;
    }
}

bool model_is_within(struct model *model, enum limit limit, uint64_t amount) {
    if (LIKELY(amount <= limit_of(limit)))
        return true;
    model->passed_limit = limit;
    model->out_of_memory = true;
    return false;
}

void model_check_threads(struct model *model) {
    model_is_within(model, LIMIT_THREADS, model->threads.count + model->tracks.count);
}

uint32_t model_intern(struct model *model, struct text text) {
    uint32_t known = pool_find(&model->texts, text.bytes, text.length);
    if (LIKELY(known != NO_ROW))
        return known;
    if (!model_is_within(model, LIMIT_STRING, text.length))
        return 0;
    struct buffer repaired = {0};
    if (!utf8_is_valid(text)) {
        utf8_add_repaired(&repaired, text);
        text = buffer_text(&repaired);
        model->health[HEALTH_REPAIRED_TEXTS]++;
    }
    uint32_t id = repaired.failed ? NO_ROW : pool_intern(&model->texts, text.bytes, text.length);
    buffer_free(&repaired);
    return model_id_or_empty(model, id);
}

uint32_t model_intern_number(struct model *model, uint64_t number) {
    char digits[NUMBER_ROOM];
    return model_intern(model,
                        (struct text){digits, (size_t)(put_unsigned(digits, number) - digits)});
}

uint32_t model_push_frame(struct model *model, uint32_t stack, uint32_t frame) {
    uint32_t id = map_get(&model->stack_ids, stack, frame);
    if (LIKELY(id != NO_ROW))
        return id;
    return model_id_or_empty(model, MAP_PUSH(&model->stack_ids, stack, frame, model->stacks,
                                             (struct stack){.caller = stack, .frame = frame}));
}

void model_set_metadata(struct model *model, struct text key, struct text json) {
    struct metadata entry = {model_intern(model, key), model_intern(model, json)};
    uint32_t row = map_get(&model->metadata_rows, entry.key, 0);
    if (row != NO_ROW)
        model->metadata.items[row] = entry;
    else
        model->out_of_memory |=
            MAP_PUSH(&model->metadata_rows, entry.key, 0, model->metadata, entry) == NO_ROW;
}

bool model_has_metadata(const struct model *model, struct text key) {
    return map_get(&model->metadata_rows, model_find_text(model, key), 0) != NO_ROW;
}

bool model_warn_once(struct model *model, struct text sentence) {
    uint32_t warning = model_intern(model, sentence);
    for (size_t at = 0; at < model->warnings.count; at++)
        if (model->warnings.items[at] == warning)
            return false;
    model->out_of_memory |= !ARRAY_PUSH(model->warnings, warning);
    return true;
}

void model_warn(struct model *model, const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0) {
        model->out_of_memory = true;
        return;
    }
    uint32_t warning = model_intern(model, (struct text){text, (size_t)length});
    model->out_of_memory |= !ARRAY_PUSH(model->warnings, warning);
    free(text);
}

const struct table *model_table(const struct model *model, const char *name) {
    for (size_t at = 0; at < model->tables.count; at++)
        if (strcmp(model->tables.items[at].name, name) == 0)
            return &model->tables.items[at];
    return NULL;
}
