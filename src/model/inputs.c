#include "model/inputs.h"

#include "base/put.h"

const char *input_type_name(const struct opscope_input *input, const char *other) {
    switch (input->kind) {
    case OPSCOPE_INPUT_TENSOR:
        return input->as.tensor.type;
    case OPSCOPE_INPUT_TENSOR_LIST:
        return "TensorList";
    case OPSCOPE_INPUT_SCALAR_LIST:
        return "ScalarList";
    case OPSCOPE_INPUT_OTHER:
    case OPSCOPE_INPUT_TEXT:
        return other;
    default:
        return "Scalar";
    }
}

static void add_numbers(struct buffer *out, const int64_t *numbers, uint32_t count,
                        const char *comma) {
    for (uint32_t at = 0; numbers && at < count; at++) {
        char *to = buffer_room(out, 2 + NUMBER_ROOM);
        if (to)
            put_finish(out, put_integer(put_string(to, at ? comma : ""), numbers[at]));
    }
}

void input_add_dimensions(struct buffer *out, const int64_t *numbers, uint32_t count) {
    add_numbers(out, numbers, count, ",");
}

void input_add_json(struct buffer *out, const struct opscope_input *input, bool of_strides,
                    const char *comma) {
    buffer_add_char(out, '[');
    if (input->kind == OPSCOPE_INPUT_TENSOR)
        add_numbers(out, of_strides ? input->as.tensor.strides : input->as.tensor.sizes,
                    input->count, comma);
    for (uint32_t at = 0; input->kind == OPSCOPE_INPUT_TENSOR_LIST && at < input->count; at++) {
        buffer_add_string(out, at ? comma : "");
        input_add_json(out, input + 1 + at, of_strides, comma);
    }
    buffer_add_char(out, ']');
}
