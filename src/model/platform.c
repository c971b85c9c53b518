#include "model/platform.h"

const struct platform *model_platform(const struct model *model) {
    static const struct platform platforms[] = {
        {.name = "", .device_kind = "Device"},
        {.name = "cuda", .device_kind = "GPU"},
        {.name = "rocm", .device_kind = "GPU"},
        {"npu", "NPU", .fallback_core = "AI_CPU", .matrix_use_counter = "cube_utilization(%)"},
    };
    size_t at = COUNT_OF(platforms) - 1;
    while (at && !text_is(model_text(model, model->run.platform), platforms[at].name))
        at--;
    return &platforms[at];
}
