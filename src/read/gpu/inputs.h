/* An operator's inputs, from the lists in which PyTorch describes them. */
#ifndef READ_GPU_INPUTS_H
#define READ_GPU_INPUTS_H

#include "codec/json_read.h"
#include "model/model.h"

/* Arrays with an item for each input. Any of them may be absent. */
struct input_columns {
    struct json_value sizes, types, strides, values;
};

/* Remembers the lists that it has parsed. Zero-initialise it. */
struct input_parser {
    struct pool seen;
    ARRAY(uint32_t) ids; /* by the number of what was seen */
    ARRAY(struct opscope_input) inputs;
    struct arena numbers;
    struct buffer key, scratch;
};

uint32_t input_columns_parse(struct input_parser *parser, struct model *model,
                             const struct input_columns *columns);
void input_parser_free(struct input_parser *parser);

#endif
