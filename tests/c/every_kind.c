#include "every_kind.h"

#include "base/array.h"

#include <opscope/record.h>

void record_every_kind(int round) {
    const int64_t sizes[] = {2, 3};
    const struct opscope_input inputs[] = {
        {OPSCOPE_INPUT_TENSOR, 2, .as.tensor = {"float", sizes, sizes}},
        {OPSCOPE_INPUT_TENSOR, 2, .as.tensor = {"float", sizes, NULL}},
        {.kind = OPSCOPE_INPUT_SCALAR_LIST, .count = 1},
        {OPSCOPE_INPUT_REAL, .as.real = 0.5},
        {OPSCOPE_INPUT_TEXT, 4, .as.text = "text"},
    };
    struct opscope_frame_info frame = {sizeof frame, "frame", "module", round % 5 == 0};
    opscope_call_enter(opscope_frame_define(&frame), round % 2);
    opscope_range step = opscope_range_begin("ProfilerStep#1");
    struct opscope_range_info info = {
        .size = sizeof info,
        .name = "aten::mm",
        .overload = "out",
        .scope = round % 2,
        .has_sequence = true,
        .sequence = round / 2,
        .thread = 1,
        .forward_thread = round % 2,
        .is_async = round % 7 == 0,
        .inputs = inputs,
        .input_count = COUNT_OF(inputs),
    };
    opscope_range range = opscope_range_begin_with(&info);
    struct opscope_memory_info memory = {sizeof memory, .address = 64, .bytes = round % 2 ? -8 : 8};
    opscope_record_memory(&memory);
    struct opscope_collective_info collective = {sizeof collective, "allreduce", "0",
                                                 .type = "Float"};
    opscope_record_collective(&collective);
    opscope_record_metadata("key", "[1]");
    opscope_fibers_switch((uint64_t[]){0, round % 3}, 2);
    opscope_range_end(range);
    opscope_range_end(step);
    opscope_call_leave();
}
