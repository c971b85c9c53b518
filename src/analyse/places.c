/* Where in the user's program a thing happened: its module, source line, region and operator. */
#include "analyse/analyse.h"
#include "base/frame_names.h"

static bool is_users_frame(const struct model *model, const struct frame *frame) {
    return !frame->is_garbage_collection &&
           frame_origin_of(model_text(model, frame->name)) == FRAME_OF_USER;
}

/* A frame's name, with `line` in the place of its own. */
static uint32_t name_at_line(struct model *model, uint32_t function, uint32_t line) {
    struct text name = model_text(model, function), digits = frame_line_of(name);
    if (!digits.bytes)
        return function;
    return model_intern_printf(model, "%.*s%u%s", (int)(digits.bytes - name.bytes), name.bytes,
                               line, digits.bytes + digits.length);
}

static bool add_source_lines(struct model *model) {
    CLEANUP(map_free) struct map known = {0};
    for (size_t id = 1; id < model->stacks.count; id++) {
        struct stack *stack = &model->stacks.items[id];
        if (!stack->line)
            continue;
        uint32_t source = map_get(&known, stack->source, stack->line);
        if (source == NO_ROW) {
            source = name_at_line(model, stack->source, stack->line);
            model->out_of_memory |= !map_put(&known, stack->source, stack->line, source);
        }
        stack->source = source;
    }
    return !model->out_of_memory;
}

bool has_python_calls(const struct model *model) {
    FOR_EACH (call, model->calls)
        if (!model_top_frame(model, call->stack)->is_garbage_collection)
            return true;
    return false;
}

/* A tracer of calls names each function once, as it starts. Stacks that were taken at the operators
 * have other frames than any call. */
static bool has_only_function_sources(struct model *model) {
    for (size_t id = 1; id < model->stacks.count; id++)
        if (model->stacks.items[id].line)
            return false;
    if (model->run.has_function_frames || !has_python_calls(model))
        return model->run.has_function_frames;
    AUTO_FREE bool *is_called = array_new(model->texts.texts.count, sizeof *is_called);
    model->out_of_memory |= !is_called;
    for (size_t row = 0; is_called && row < model->calls.count; row++)
        is_called[model->stacks.items[model->calls.items[row].stack].source] = true;
    for (size_t id = 1; is_called && id < model->stacks.count; id++)
        if (model->stacks.items[id].source && !is_called[model->stacks.items[id].source] &&
            frame_line_of(model_text(model, model->stacks.items[id].source)).bytes)
            return false;
    return true;
}

bool analyse_stacks(struct model *model) {
    AUTO_FREE bool *is_users = array_new(model->frames.count, sizeof *is_users);
    AUTO_FREE uint32_t *classes = array_new(model->frames.count, sizeof *classes);
    if (!is_users || !classes)
        return false;
    for (size_t id = 1; id < model->frames.count; id++) {
        classes[id] =
            model_intern(model, frame_class_of(model_text(model, model->frames.items[id].name)));
        is_users[id] = is_users_frame(model, &model->frames.items[id]);
    }
    for (size_t id = 1; id < model->stacks.count; id++) {
        struct stack *stack = &model->stacks.items[id];
        const struct stack *caller = &model->stacks.items[stack->caller];
        const struct frame *frame = &model->frames.items[stack->frame];
        stack->module = frame->module ? frame->module : caller->module;
        stack->module_class = classes[stack->frame] ? classes[stack->frame] : caller->module_class;
        stack->source = is_users[stack->frame] ? frame->name : caller->source;
    }
    if (!add_source_lines(model))
        return false;
    model->run.sources_are_functions = has_only_function_sources(model);
    return !model->out_of_memory;
}

enum naming {
    NAMES_UNJUDGED,
    NAMES_ANYTHING,
    NAMES_GENERATION,
    NAMES_REGION,  /* not every source scopes PyTorch's own regions as user ranges */
    NAMES_WRAPPER, /* a region that torch.compile puts between the user's range and its work */
};

static enum naming judge_name(struct text name) {
    if (text_starts_with(name, "Torch-Compiled") ||
        text_starts_with(name, "## Call CompiledFxGraph"))
        return NAMES_WRAPPER;
    if (text_starts_with(name, "generate["))
        return NAMES_GENERATION;
    return text_starts_with(name, "Optimizer.") ||
                   text_starts_with(name, "DistributedDataParallel.")
               ? NAMES_REGION
               : NAMES_ANYTHING;
}

static bool find_innermost(struct model *model, const uint8_t *namings) {
    struct ranges *ranges = &model->ranges;
    if (!(ranges->innermost = array_new(ranges->count, sizeof *ranges->innermost)))
        return false;
    FOR_EACH_RANGE_AFTER_OWNER (row, model) {
        uint32_t owner = range_owner(model, row);
        bool is_called = ranges->caller && ranges->caller[row] != NO_ROW;
        struct innermost *own = &ranges->innermost[row];
        *own = owner < row || is_called ? ranges->innermost[owner]
                                        : (struct innermost){NO_ROW, NO_ROW, NO_ROW};
        uint32_t parent = ranges->parent[row];
        bool is_inner =
            parent < row && !((ranges->flags[row] | ranges->flags[parent]) & RANGE_REGION);
        own->outermost = is_inner ? ranges->innermost[parent].outermost : row;
        if (is_called)
            own->operator= NO_ROW;
        if (!(ranges->flags[row] & RANGE_REGION))
            own->operator= row;
        else if (!(ranges->flags[row] & RANGE_STEP) &&
                 (namings[ranges->name[row]] != NAMES_WRAPPER || own->region == NO_ROW))
            own->region = row;
    }
    return true;
}

bool analyse_regions(struct model *model) {
    struct ranges *ranges = &model->ranges;
    AUTO_FREE uint8_t *namings = array_new(model->texts.texts.count, 1); /* by name */
    if (!namings)
        return false;
    for (size_t row = 0; row < ranges->count; row++) {
        uint32_t name = ranges->name[row];
        if (UNLIKELY(!namings[name]))
            namings[name] = (uint8_t)judge_name(model_text(model, name));
        if (namings[name] >= NAMES_REGION || ranges->scope[row] == OPSCOPE_SCOPE_USER ||
            ranges->flags[row] & RANGE_STEP)
            ranges->flags[row] |=
                RANGE_REGION | (namings[name] == NAMES_GENERATION ? RANGE_GENERATION : 0);
    }
    return !model->api_calls.count || find_innermost(model, namings);
}
