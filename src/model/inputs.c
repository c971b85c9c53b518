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

void input_add_dimensions(struct buffer *out, const int64_t *numbers, uint32_t count) {
    for (uint32_t at = 0; numbers && at < count; at++) {
        char *to = buffer_room(out, 1 + NUMBER_ROOM);
        if (to)
            put_finish(out, put_integer(put_string(to, at ? "," : ""), numbers[at]));
    }
}
