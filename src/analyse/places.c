/* Where in the user's program a thing happened: its module, source line, region and operator. */
#include "analyse/analyse.h"

static bool is_users_frame(const struct model *model, const struct frame *frame) {
    struct text name = model_text(model, frame->name);
    return !frame->is_garbage_collection && !text_starts_with(name, "<built-in") &&
           !text_starts_with(name, "nn.Module: ") && !text_starts_with(name, "torch/") &&
           !text_starts_with(name, "torch_npu/") && !text_starts_with(name, "opscope/") &&
           !text_has_one_of(name, "-packages/torch/ -packages/torch_npu/");
}

bool analyse_stacks(struct model *model) {
    AUTO_FREE bool *is_users = array_new(model->frames.count, sizeof *is_users);
    if (!is_users)
        return false;
    for (size_t id = 1; id < model->frames.count; id++)
        is_users[id] = is_users_frame(model, &model->frames.items[id]);
    for (size_t id = 1; id < model->stacks.count; id++) {
        struct stack *stack = &model->stacks.items[id];
        const struct stack *caller = &model->stacks.items[stack->caller];
        const struct frame *frame = &model->frames.items[stack->frame];
        stack->module = frame->module ? frame->module : caller->module;
        stack->source = is_users[stack->frame] ? frame->name : caller->source;
    }
    return true;
}

/* Not every source scopes PyTorch's own regions as user ranges. */
static bool names_region(struct text name) {
    return text_starts_with(name, "Optimizer.") || text_starts_with(name, "Torch-Compiled") ||
           text_starts_with(name, "DistributedDataParallel.");
}

static bool find_innermost(struct model *model) {
    struct ranges *ranges = &model->ranges;
    ranges->innermost = array_new(ranges->count, sizeof *ranges->innermost);
    for (uint32_t row = 0; ranges->innermost && row < ranges->count; row++) {
        uint32_t parent = nesting_parent(model, row);
        struct innermost *own = &ranges->innermost[row];
        *own = parent < row ? ranges->innermost[parent] : (struct innermost){NO_ROW, NO_ROW};
        if (!(ranges->flags[row] & RANGE_STEP))
            *(ranges->flags[row] & RANGE_REGION ? &own->region : &own->operator) = row;
    }
    return ranges->innermost != NULL;
}

bool analyse_regions(struct model *model) {
    struct ranges *ranges = &model->ranges;
    AUTO_FREE uint8_t *judged =
        array_new(model->texts.texts.count, 1); /* by name: the answer plus one */
    if (!judged)
        return false;
    for (size_t row = 0; row < ranges->count; row++) {
        uint32_t name = ranges->name[row];
        if (UNLIKELY(!judged[name]))
            judged[name] = 1 + names_region(model_text(model, name));
        if (judged[name] > 1 || ranges->scope[row] == OPSCOPE_SCOPE_USER ||
            ranges->flags[row] & RANGE_STEP)
            ranges->flags[row] |= RANGE_REGION;
    }
    return !model->api_calls.count || find_innermost(model);
}
