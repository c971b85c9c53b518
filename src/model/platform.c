#include "model/platform.h"

/* Kineto files ROCm's calls under CUDA, the only name that most tools know. */
static const struct platform platforms[] = {
    {"", "Device", "cuda_runtime", "cuda_driver", NULL, 1},
    {"cuda", "GPU", "cuda_runtime", "cuda_driver", NULL, 1},
    {"rocm", "GPU", "cuda_runtime", "cuda_driver", NULL, 1},
    {"npu", "NPU", "cuda_runtime", "cuda_driver", NULL, 0},
    {"xpu", "XPU", "xpu_runtime", "xpu_driver", NULL, 1},
    {"mtia", "MTIA", "mtia_runtime", "cuda_driver", "mtia_ccp_events", 1},
    {"privateuse1", "Device", "privateuse1_runtime", "privateuse1_driver", NULL, 1},
};

const struct platform *model_platform(const struct model *model) {
    size_t at = COUNT_OF(platforms) - 1;
    while (at && !text_is(model_text(model, model->run.platform), platforms[at].name))
        at--;
    return &platforms[at];
}
