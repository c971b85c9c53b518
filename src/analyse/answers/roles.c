#include "analyse/answers/roles.h"

#include <stdlib.h>

const char *const kernel_class_names[CLASS_COUNT] = {
    [CLASS_OTHER] = "other",
    [CLASS_MATMUL] = "matrix multiplication",
    [CLASS_CONVOLUTION] = "convolution",
    [CLASS_ATTENTION] = "attention",
    [CLASS_NORMALISATION] = "normalisation",
    [CLASS_REDUCTION] = "reduction",
    [CLASS_ELEMENTWISE] = "elementwise",
    [CLASS_INDEXING] = "indexing",
    [CLASS_OPTIMIZER] = "optimizer",
    [CLASS_FORMAT_CONVERSION] = "format conversion",
    [CLASS_COMMUNICATION] = "communication",
    [CLASS_COPY] = "copies and fills",
};

/* Lists of words are separated by blanks. */
static bool is_one_of(struct text name, const char *words) {
    for (struct text rest = text_of(words); rest.bytes;)
        if (text_equals(name, text_take_item(&rest, ' ')))
            return true;
    return false;
}

static bool has_one_of(struct text name, const char *words) {
    for (struct text rest = text_of(words); rest.bytes;) {
        struct text word = text_take_item(&rest, ' ');
        if (memmem(name.bytes, name.length, word.bytes, word.length))
            return true;
    }
    return false;
}

enum role roles_judge_range(struct text name) {
    if (text_starts_with(name, "enumerate(DataLoader)") ||
        text_starts_with(name, "enumerate(DataPipe)"))
        return ROLE_DATA_LOADING;
    if (text_ends_with(name, " (dynamo_timed)"))
        return ROLE_COMPILATION;
    if (!text_starts_with(name, "aten::"))
        return ROLE_NONE;
    name = text_after(name, strlen("aten::"));
    if (is_one_of(name, "copy_ fill_ sum mean amax amin linalg_vector_norm"))
        return ROLE_READS;
    name.length -= text_ends_with(name, "_");
    return is_one_of(name, "add sub mul div neg exp log sqrt rsqrt pow tanh sigmoid relu gelu silu "
                           "addcmul addcdiv lerp clamp clamp_min where _softmax _log_softmax "
                           "native_layer_norm threshold_backward gelu_backward silu_backward")
               ? ROLE_MAPS
               : ROLE_NONE;
}

static enum role judge_call(struct text name) {
    if (has_one_of(name, "GraphLaunch aclmdlRIExecute aclmdlExecute"))
        return ROLE_GRAPH_LAUNCH;
    if (has_one_of(name, "Synchronize synchronize"))
        return ROLE_SYNCHRONISATION;
    return has_one_of(name, "Async")              ? ROLE_NONE
           : has_one_of(name, "Memcpy")           ? ROLE_SYNCHRONISATION
           : has_one_of(name, "cudaFree hipFree") ? ROLE_FREES
                                                  : ROLE_NONE;
}

enum role role_of_call(const struct roles *roles, const struct api_call *call) {
    if (!api_call_is_to_library(call))
        return ROLE_NONE;
    if (!roles->of_call[call->name])
        roles->of_call[call->name] =
            (uint8_t)(judge_call(model_text(roles->model, call->name)) + 1);
    return roles->of_call[call->name] - 1;
}

/* The first row that matches counts: a convolution's name often has "gemm" in it. */
static const struct {
    enum kernel_class class;
    const char *words;
} class_words[] = {
    {CLASS_FORMAT_CONVERSION, "transdata nchwtonhwc nhwctonchw tensortransform batched_transpose"},
    {CLASS_ELEMENTWISE, "triton_poi rotary"},
    {CLASS_INDEXING, "reshape_and_cache"},
    {CLASS_ATTENTION, "attention attn flash fmha sdpa"},
    {CLASS_CONVOLUTION, "conv2d conv3d conv1d convol conv_ _conv dgrad wgrad fprop winograd scudnn "
                        "igemm_fwd igemm_bwd igemm_wrw"},
    {CLASS_MATMUL, "gemm gemv matmul cijk_ nvjet cutlass cublas triton_tem _mm_ splitkreduce"},
    {CLASS_NORMALISATION, "layernorm layer_norm rmsnorm rms_norm batchnorm batch_norm groupnorm "
                          "group_norm bn_fw bn_bw bntraining softmax gammabeta"},
    {CLASS_OPTIMIZER, "multi_tensor_apply foreach adam sgd"},
    {CLASS_INDEXING, "index gather scatter embedding catarray concat slice sort topk transpose "
                     "permute"},
    {CLASS_ELEMENTWISE, "elementwise quantize"},
    {CLASS_REDUCTION, "reduce triton_red triton_per pool scan argmax loss sum"},
    {CLASS_ELEMENTWISE, "relu gelu silu swiglu dropout rope cast fill zeros oneslike memset "
                        "add mul div sub tensormove"},
};

/* Takes out the words that hold those above by chance, and the brackets that open no list. */
static void erase_misleading(char *name, size_t length) {
    static const char *const words[] = {"fbgemm", "convert", "(anonymous namespace)", "<unnamed>"};
    for (size_t at = 0; at < COUNT_OF(words); at++)
        for (char *found; (found = memmem(name, length, words[at], strlen(words[at])));)
            memset(found, '?', strlen(words[at]));
}

/* Without its namespaces and arguments. */
static struct text function_name(struct text name) {
    size_t start = 0, end = 0;
    for (; end < name.length && name.bytes[end] != '<' && name.bytes[end] != '('; end++)
        start = name.bytes[end] == ':' ? end + 1 : start;
    return (struct text){name.bytes + start, end - start};
}

static enum kernel_class judge_kernel(struct text name) {
    char lower[256];
    size_t length = name.length < sizeof lower ? name.length : sizeof lower;
    for (size_t at = 0; at < length; at++)
        lower[at] = (char)(name.bytes[at] >= 'A' && name.bytes[at] <= 'Z' ? name.bytes[at] | 0x20
                                                                          : name.bytes[at]);
    erase_misleading(lower, length);
    /* A function's own name is a better witness than its library or its template's arguments. */
    const struct text parts[] = {function_name((struct text){lower, length}), {lower, length}};
    for (size_t attempt = 0; attempt < COUNT_OF(parts); attempt++)
        for (size_t at = 0; at < COUNT_OF(class_words); at++)
            if (has_one_of(parts[attempt], class_words[at].words))
                return class_words[at].class;
    return CLASS_OTHER;
}

enum kernel_class class_of_task(const struct roles *roles, const struct task *task) {
    if (task->kind != TASK_COMPUTE)
        return task->kind == TASK_COMMUNICATION ? CLASS_COMMUNICATION : CLASS_COPY;
    uint32_t name = task_group_name(roles->model, task);
    if (!roles->of_kernel[name])
        roles->of_kernel[name] = (uint8_t)(judge_kernel(model_text(roles->model, name)) + 1);
    return roles->of_kernel[name] - 1;
}

static bool is_users_frame(const struct model *model, const struct frame *frame) {
    struct text name = model_text(model, frame->name);
    return !frame->is_garbage_collection && !text_starts_with(name, "<built-in") &&
           !text_starts_with(name, "nn.Module: ") && !text_starts_with(name, "torch/") &&
           !text_starts_with(name, "torch_npu/") && !text_starts_with(name, "opscope/") &&
           !has_one_of(name, "-packages/torch/ -packages/torch_npu/");
}

bool roles_init(struct roles *roles, const struct model *model) {
    size_t texts = model->texts.texts.count;
    *roles = (struct roles){model, array_new(texts, 1), array_new(texts, 1), array_new(texts, 1),
                            array_new(model->stacks.count, sizeof(uint32_t))};
    bool *is_users = array_new(model->frames.count, sizeof *is_users);
    bool has_memory =
        roles->of_range && roles->of_call && roles->of_kernel && roles->source_lines && is_users;
    for (size_t id = 1; has_memory && id < model->frames.count; id++)
        is_users[id] = is_users_frame(model, &model->frames.items[id]);
    for (uint32_t id = 1; has_memory && id < model->stacks.count; id++) {
        const struct stack *stack = &model->stacks.items[id];
        roles->source_lines[id] = is_users[stack->frame] ? model_top_frame(model, id)->name
                                                         : roles->source_lines[stack->caller];
    }
    free(is_users);
    return has_memory;
}

void roles_free(struct roles *roles) {
    free(roles->of_range);
    free(roles->of_call);
    free(roles->of_kernel);
    free(roles->source_lines);
}

/* Not every source scopes PyTorch's own regions as user ranges. */
bool range_is_region(const struct model *model, uint32_t row) {
    struct text name = model_text(model, model->ranges.name[row]);
    return model->ranges.scope[row] == OPSCOPE_SCOPE_USER ||
           model->ranges.flags[row] & RANGE_STEP || text_starts_with(name, "Optimizer.") ||
           text_starts_with(name, "Torch-Compiled") ||
           text_starts_with(name, "DistributedDataParallel.");
}

uint32_t outermost_operator(const struct model *model, uint32_t row) {
    if (row == NO_ROW || range_is_region(model, row))
        return row;
    while (model->ranges.parent[row] != NO_ROW &&
           !range_is_region(model, model->ranges.parent[row]))
        row = model->ranges.parent[row];
    return row;
}
