/* The names of PyTorch's devices. */
#ifndef MODEL_DEVICE_H
#define MODEL_DEVICE_H

#include "model/model.h"

enum {
    DEVICE_PRIVATE_USE = 20
};

struct device_name {
    char text[32];
};

/* As PyTorch writes it: "cpu", "cuda:0", and "npu:0" where PrivateUse1 stands for that. */
struct device_name model_device_name(const struct model *model, struct opscope_device device);
/* Whether its memory is the host's. */
bool device_is_host(struct opscope_device device);

#endif
