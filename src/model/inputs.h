/* The inputs of an operator. */
#ifndef MODEL_INPUTS_H
#define MODEL_INPUTS_H

#include "base/buffer.h"

#include <opscope/common.h>

struct input_list {
    /* Texts are valid UTF-8. A tensor always has a type, and has sizes unless its `count` is 0. */
    const struct opscope_input *items;
    size_t count;
};

/* The entry after an input and its elements. */
static inline const struct opscope_input *input_next(const struct opscope_input *input) {
    bool is_list =
        input->kind == OPSCOPE_INPUT_TENSOR_LIST || input->kind == OPSCOPE_INPUT_SCALAR_LIST;
    return input + 1 + (is_list ? input->count : 0);
}

#define FOR_EACH_ARGUMENT(argument, list)                                                          \
    for (const struct opscope_input *(argument) = (list).items;                                    \
         (list).count && (argument) < (list).items + (list).count;                                 \
         (argument) = input_next(argument))

/* A tensor's element type, or else the kind of the input; `other` if it has no name. */
const char *input_type_name(const struct opscope_input *input, const char *other);
/* A tensor's sizes or strides, as "2,3". Strides may be NULL. */
void input_add_dimensions(struct buffer *out, const int64_t *numbers, uint32_t count);
/* The sizes or strides of any input, as a JSON array; those of a list's tensors are arrays in it.
 */
void input_add_json(struct buffer *out, const struct opscope_input *input, bool of_strides,
                    const char *comma);

#endif
