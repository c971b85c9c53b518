/* What differs between accelerators in the files that PyTorch's profilers write. */
#ifndef MODEL_PLATFORM_H
#define MODEL_PLATFORM_H

#include "model/model.h"

struct platform {
    const char *name, *device_kind;
    const char *runtime_category, *driver_category;
    const char *work_category; /* the only one for kernels and DMA copies, or NULL */
    int first_memory_action;   /* the number of the raw memory timeline's first action */
};

const struct platform *model_platform(const struct model *model);

#endif
