/* What answers need to know of each kind of accelerator. A reader chooses by `run.platform`. */
#ifndef MODEL_PLATFORM_H
#define MODEL_PLATFORM_H

#include "model/model.h"

struct platform {
    const char *name;
    const char *device_title; /* what people call one of its devices */
    /* NULL where it has no such thing: */
    const char *fallback_core;      /* runs the kernels that the fast cores cannot */
    const char *matrix_use_counter; /* how busy the matrix units were, in percent */
};

static inline struct platform model_platform(const struct model *model) {
    static const struct platform known[] = {
        {"cuda", "GPU", NULL, NULL},
        {"rocm", "GPU", NULL, NULL},
        {"npu", "NPU", "AI_CPU", "cube_utilization(%)"},
    };
    struct text name = model_text(model, model->run.platform);
    for (size_t at = 0; at < COUNT_OF(known); at++)
        if (text_is(name, known[at].name))
            return known[at];
    return (struct platform){name.length ? name.bytes : "cpu", "Device", NULL, NULL};
}

#endif
