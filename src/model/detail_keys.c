#include "model/detail_keys.h"

#define KEY(name, member, is_number)                                                               \
    { name, offsetof(struct task_detail, member), is_number }

const struct detail_key detail_keys[] = {
    KEY("OP Type", type, false),
    KEY("Task Type", core, false),
    KEY("kernel_name", binary, false),
    KEY("OP State", state, false),
    KEY("Model ID", model, true),
    KEY("context", context, true),
    KEY("Block Num", blocks, true),
    KEY("Mix Block Num", mix_blocks, true),
    KEY("HF32 Eligible", hf32, false),
    KEY("Attributes", attributes, false),
    KEY("Input Shapes", input_shapes, false),
    KEY("Input Data Types", input_types, false),
    KEY("Input Formats", input_formats, false),
    KEY("Output Shapes", output_shapes, false),
    KEY("Output Data Types", output_types, false),
    KEY("Output Formats", output_formats, false),
    KEY("bytes", bytes, true),
    KEY("Process Group Name", group, false),
    KEY("Group size", group_size, true),
    KEY("dtype", data_type, false),
    KEY("In msg nelems", elements, true),
    KEY("Algorithm", algorithm, false),
    KEY("Seq", sequence, true),
};
