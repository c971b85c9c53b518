/* Floating-point operations, from the shapes of an operator's inputs. A multiply-add counts 2. */
#include "analyse/analyse.h"

enum {
    MAX_ARGUMENTS = 16
};

/* Arguments that the operator lacks are of kind OTHER. Counts are doubles so that no shape can
 * overflow them; they are exact up to 2^53. A negative count is unknown. */
typedef const struct opscope_input *argument;
typedef double formula(const argument *arguments);

static bool has_shape(argument tensor, uint32_t least_rank) {
    return tensor->kind == OPSCOPE_INPUT_TENSOR && tensor->as.tensor.sizes &&
           tensor->count >= least_rank;
}

static double elements_from(argument tensor, uint32_t first_dimension) {
    double product = 1;
    for (uint32_t at = first_dimension; at < tensor->count; at++)
        product *= (double)tensor->as.tensor.sizes[at];
    return product;
}

static double size_from_end(argument tensor, uint32_t back) {
    return (double)tensor->as.tensor.sizes[tensor->count - back];
}

/* A list of one number stands for that number in every dimension. */
static int64_t list_item(argument list, uint32_t index) {
    if (list->kind != OPSCOPE_INPUT_SCALAR_LIST || !list->count)
        return -1;
    argument item = list + 1 + (index < list->count ? index : 0);
    bool is_known = item->kind == OPSCOPE_INPUT_INTEGER || item->kind == OPSCOPE_INPUT_BOOLEAN;
    return is_known && item->as.integer < INT32_MAX ? item->as.integer : -1;
}

static bool is_true(argument flag) {
    return flag->kind == OPSCOPE_INPUT_BOOLEAN && flag->as.integer;
}

/* As torch.profiler counts it: by the first operand, whatever the second broadcasts it to. */
static double elementwise(const argument *arguments) {
    return has_shape(arguments[0], 0) ? elements_from(arguments[0], 0) : -1;
}

static double product(const argument *arguments) {
    argument left = arguments[0], right = arguments[1];
    if (!has_shape(left, 1) || !has_shape(right, 1))
        return -1;
    return 2 * elements_from(left, 0) * (right->count > 1 ? size_from_end(right, 1) : 1);
}

static double product_after_bias(const argument *arguments) {
    return product(arguments + 1);
}

/* input, weight, bias, stride, padding, dilation, transposed */
static double convolution(const argument *arguments) {
    argument input = arguments[0], weight = arguments[1];
    if (!has_shape(input, 3) || !has_shape(weight, 3) || input->count != weight->count)
        return -1;
    if (is_true(arguments[6]))
        return 2 * elements_from(input, 0) * elements_from(weight, 1);
    double positions = (double)input->as.tensor.sizes[0];
    for (uint32_t at = 2; at < input->count; at++) {
        int64_t stride = list_item(arguments[3], at - 2), padding = list_item(arguments[4], at - 2),
                dilation = list_item(arguments[5], at - 2);
        int64_t reach = dilation * (weight->as.tensor.sizes[at] - 1) + 1;
        int64_t travel = input->as.tensor.sizes[at] + 2 * padding - reach;
        if (stride < 1 || padding < 0 || dilation < 1 || travel < 0)
            return -1;
        int64_t outputs = travel / stride + 1;
        positions *= (double)outputs;
    }
    return 2 * positions * elements_from(weight, 0);
}

/* The gradients of the input and of the weight each cost as much as the forward pass. */
static double convolution_backward(const argument *arguments) {
    argument dense_side = arguments[is_true(arguments[7]) ? 1 : 0], weight = arguments[2];
    int64_t for_input = list_item(arguments[10], 0), for_weight = list_item(arguments[10], 1);
    if (!has_shape(dense_side, 3) || !has_shape(weight, 3) || for_input < 0 || for_weight < 0)
        return -1;
    return 2 * elements_from(dense_side, 0) * elements_from(weight, 1) *
           (double)(for_input + for_weight);
}

/* Counts products of the size of Q K^T and of P V. A mask, causal or not, is not taken off. */
static double attention_products(const argument *arguments, int with_keys, int with_values) {
    argument query = arguments[0], key = arguments[1], value = arguments[2];
    if (!has_shape(query, 2) || !has_shape(key, 2) || !has_shape(value, 2) ||
        size_from_end(query, 1) < 1)
        return -1;
    double scores = elements_from(query, 0) / size_from_end(query, 1) * size_from_end(key, 2);
    return 2 * scores *
           (with_keys * size_from_end(query, 1) + with_values * size_from_end(value, 1));
}

static double attention(const argument *arguments) {
    return attention_products(arguments, 1, 1);
}

/* The scores are computed again, and then the gradients of P, V, Q and K. */
static double attention_backward(const argument *arguments) {
    return attention_products(arguments + 1, 3, 2);
}

#define FUSED_ATTENTION(name)                                                                      \
    {"aten::_scaled_dot_product_" name, attention}, {                                              \
        "aten::_scaled_dot_product_" name "_backward", attention_backward                          \
    }

static const struct {
    const char *name;
    formula *count;
} formulas[] = {
    {"aten::add", elementwise},
    {"aten::mul", elementwise},
    {"aten::mm", product},
    {"aten::bmm", product},
    {"aten::mv", product},
    {"aten::dot", product},
    {"aten::_int_mm", product},
    {"aten::_scaled_mm", product},
    {"aten::addmm", product_after_bias},
    {"aten::addmm_", product_after_bias},
    {"aten::_addmm_activation", product_after_bias},
    {"aten::addmv", product_after_bias},
    {"aten::addbmm", product_after_bias},
    {"aten::baddbmm", product_after_bias},
    {"aten::baddbmm_", product_after_bias},
    {"aten::conv1d", convolution},
    {"aten::conv2d", convolution},
    {"aten::conv3d", convolution},
    {"aten::convolution", convolution},
    {"aten::_convolution", convolution},
    {"aten::convolution_backward", convolution_backward},
    FUSED_ATTENTION("flash_attention"),
    FUSED_ATTENTION("flash_attention_for_cpu"),
    FUSED_ATTENTION("efficient_attention"),
    FUSED_ATTENTION("cudnn_attention"),
    FUSED_ATTENTION("fused_attention_overrideable"),
};

static int64_t apply(formula *count, struct input_list inputs) {
    static const struct opscope_input missing;
    argument arguments[MAX_ARGUMENTS];
    size_t given = 0;
    FOR_EACH_ARGUMENT (input, inputs)
        if (given < MAX_ARGUMENTS)
            arguments[given++] = input;
    while (given < MAX_ARGUMENTS)
        arguments[given++] = &missing;
    double flops = count(arguments);
    return flops >= 0 && flops < 0x1p62 ? (int64_t)flops : OPSCOPE_FLOPS_UNKNOWN;
}

bool analyse_flops(struct model *model) {
    struct ranges *ranges = &model->ranges;
    if (model->input_lists.count == 1)
        return true;
    AUTO_FREE uint8_t *formula_of_name = array_new(model->texts.texts.count, 1); /* index + 1 */
    int64_t *flops = ranges->flops = array_new(ranges->count, sizeof *flops);
    if (!formula_of_name || !flops)
        return false;
    for (size_t at = 0; at < COUNT_OF(formulas); at++) {
        uint32_t name = model_find_text(model, text_of(formulas[at].name));
        if (name != NO_ROW)
            formula_of_name[name] = (uint8_t)(at + 1);
    }
    /* Work is counted once, in the outermost range whose formula applies. */
    for (size_t row = 0; row < ranges->count; row++) {
        uint32_t parent = ranges->parent[row];
        uint8_t known = formula_of_name[ranges->name[row]];
        flops[row] =
            parent != NO_ROW && flops[parent] != OPSCOPE_FLOPS_UNKNOWN ? OPSCOPE_FLOPS_ELSEWHERE
            : known
                ? apply(formulas[known - 1].count, model->input_lists.items[ranges->inputs[row]])
                : OPSCOPE_FLOPS_UNKNOWN;
    }
    for (size_t row = ranges->count; row--;) {
        uint32_t parent = ranges->parent[row];
        if (parent != NO_ROW && flops[row] != OPSCOPE_FLOPS_UNKNOWN &&
            flops[parent] == OPSCOPE_FLOPS_UNKNOWN)
            flops[parent] = OPSCOPE_FLOPS_ELSEWHERE;
    }
    return true;
}
