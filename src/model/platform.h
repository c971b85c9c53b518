/* What answers need to know of each kind of accelerator. A reader chooses by `run.platform`. */
#ifndef MODEL_PLATFORM_H
#define MODEL_PLATFORM_H

#include "model/model.h"

struct platform {
    const char *name, *device_kind;
    /* NULL where it has no such thing: */
    const char *fallback_core;      /* runs the kernels that the fast cores cannot */
    const char *matrix_use_counter; /* how busy the matrix units were, in percent */
};

const struct platform *model_platform(const struct model *model);

#endif
