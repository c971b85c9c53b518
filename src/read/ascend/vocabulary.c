/* The texts in which the framework and CANN describe inputs, stacks and tasks. */
#include "codec/number.h"
#include "read/ascend/ascend.h"
#include "read/cann_codes.h"

static struct text take_listed(struct text *rest) {
    if (!rest->bytes)
        return text_of("");
    struct text item = text_take_item(rest, ';');
    while (item.length && (*item.bytes == '\r' || *item.bytes == '\n'))
        item = text_after(item, 1);
    return item;
}

/* Where the text's id is kept, which is NO_ROW at first. NULL if there is no memory. */
static uint32_t *find_parsed(struct model *model, struct parsed_texts *parsed, struct text text) {
    uint32_t row = pool_intern(&parsed->texts, text.bytes, text.length);
    model->out_of_memory |=
        row == NO_ROW || (row >= parsed->ids.count && !ARRAY_PUSH(parsed->ids, NO_ROW));
    return model->out_of_memory ? NULL : &parsed->ids.items[row];
}

/* `sizes` has room for them, and moves past them. */
static struct opscope_input parse_input(struct model *model, struct text type, struct text shape,
                                        int64_t **sizes) {
    struct opscope_input input = {
        .kind = text_is(type, "TensorList")   ? OPSCOPE_INPUT_TENSOR_LIST
                : text_is(type, "ScalarList") ? OPSCOPE_INPUT_SCALAR_LIST
                : text_is(type, "Scalar")     ? OPSCOPE_INPUT_SCALAR
                : (type.length && !text_is(type, "None")) || shape.length ? OPSCOPE_INPUT_TENSOR
                                                                          : OPSCOPE_INPUT_OTHER,
    };
    if (input.kind != OPSCOPE_INPUT_TENSOR)
        return input;
    input.as.tensor.type = model_text(model, model_intern(model, type)).bytes;
    input.as.tensor.sizes = *sizes;
    while (shape.length && number_read_integer(text_take_item(&shape, ','), *sizes + input.count))
        input.count++;
    *sizes += input.count;
    return input;
}

static uint32_t parse_inputs(struct model *model, struct text types, struct text shapes) {
    AUTO_FREE ARRAY(struct opscope_input) inputs = {0};
    AUTO_FREE int64_t *sizes = array_new(shapes.length, sizeof *sizes);
    int64_t *next = sizes;
    model->out_of_memory |= !sizes;
    while (sizes && (types.bytes || shapes.bytes)) {
        struct text type = take_listed(&types), shape = take_listed(&shapes);
        model->out_of_memory |= !ARRAY_PUSH(inputs, parse_input(model, type, shape, &next));
    }
    return model_add_inputs(model, inputs.items, inputs.count);
}

uint32_t ascend_inputs(struct ascend *capture, struct text types, struct text shapes) {
    if (!types.length && !shapes.length)
        return 0;
    struct buffer key = capture->inputs.key;
    key.length = 0;
    buffer_add(&key, types.length ? types.bytes : "", types.length);
    buffer_add_char(&key, 0);
    buffer_add(&key, shapes.length ? shapes.bytes : "", shapes.length);
    capture->inputs.key = key;
    capture->model->out_of_memory |= key.failed;
    uint32_t *id = find_parsed(capture->model, &capture->inputs, buffer_text(&key));
    if (id && *id == NO_ROW)
        *id = parse_inputs(capture->model, types, shapes);
    return id ? *id : 0;
}

/* The innermost frame comes first, so the list is taken from its end. */
static uint32_t parse_stack(struct ascend *capture, struct text frames) {
    uint32_t stack = 0;
    while (frames.length) {
        const char *separator = memrchr(frames.bytes, ';', frames.length);
        size_t kept = separator ? (size_t)(separator - frames.bytes) : 0;
        struct text last = text_after(frames, kept + (separator != NULL));
        uint32_t name = model_intern(capture->model, take_listed(&last));
        stack = model_push_frame(capture->model, stack,
                                 builder_frame(&capture->builder, (struct frame){.name = name}));
        frames.length = kept;
    }
    return stack;
}

uint32_t ascend_stack(struct ascend *capture, struct text frames, struct text module) {
    struct model *model = capture->model;
    uint32_t *id = frames.length ? find_parsed(model, &capture->stacks, frames) : NULL;
    if (id && *id == NO_ROW)
        *id = parse_stack(capture, frames);
    uint32_t stack = id ? *id : 0;
    if (!module.length)
        return stack;
    struct frame top = {.name = model_top_frame(model, stack)->name,
                        .module = model_intern(model, module)};
    return model_push_frame(model, model->stacks.items[stack].caller,
                            builder_frame(&capture->builder, top));
}

uint8_t ascend_guess_scope(const struct model *model, const struct new_range *range) {
    struct text name = model_text(model, range->name);
    if (range->forward_thread && range->sequence >= 0 &&
        !text_starts_with(name, "autograd::engine::"))
        return OPSCOPE_SCOPE_BACKWARD;
    return memchr(name.bytes, '#', name.length) ? OPSCOPE_SCOPE_USER : OPSCOPE_SCOPE_OPERATOR;
}

/* Which thread collected is not recorded, so collections must not nest with any thread's calls.
 * `thread` starts as NO_ROW, and keeps the entry that they get instead. */
void ascend_add_collection(struct ascend *capture, uint32_t *thread, uint32_t pid, int64_t start,
                           int64_t end) {
    struct model *model = capture->model;
    if (*thread == NO_ROW || model->threads.items[*thread].pid != pid) {
        MODEL_PUSH(model, threads, (struct thread){.pid = pid, .tid = pid});
        if (model->out_of_memory)
            return;
        *thread = (uint32_t)model->threads.count - 1;
    }
    struct frame frame = {.name = model_intern(model, text_of("GC")),
                          .is_garbage_collection = true};
    builder_add_call(&capture->builder, *thread, builder_frame(&capture->builder, frame), start,
                     end, NO_ROW);
}

uint32_t ascend_known_text(struct model *model, struct text text) {
    if (text.length >= 2 && text.bytes[0] == '"' && text_ends_with(text, "\""))
        text = (struct text){text.bytes + 1, text.length - 2};
    return !text.length || text_is(text, "N/A") ? 0 : model_intern(model, text);
}

static bool is_constant_name(struct text name) {
    for (size_t at = 0; at < name.length; at++)
        if ((name.bytes[at] < 'A' || name.bytes[at] > 'Z') && name.bytes[at] != '_')
            return false;
    return true;
}

/* A task that no operator describes is named after its own type, or after its collective. */
void ascend_classify_task(struct task *task, struct text name, struct text type) {
    if (text_is(name, "MEMCPY_ASYNC") || text_is(type, "MEMCPY_ASYNC")) {
        task->kind = TASK_COPY;
    } else if (text_is(type, "MEMSET")) {
        task->kind = TASK_FILL;
    } else if (!type.length || text_equals(name, type)) {
        task->kind = TASK_OTHER;
    } else {
        enum cann_role role = cann_role_of(name, type, false, false);
        bool computes = role == ROLE_COMPUTES && !text_starts_with(name, "hcom_") &&
                        !(text_ends_with(type, "_SQE") && is_constant_name(name));
        task->kind = computes ? TASK_COMPUTE : TASK_OTHER;
        task->is_listed = role == ROLE_SERVES;
    }
}
