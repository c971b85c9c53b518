#include "model/device.h"

#include "base/array.h"

#include <stdio.h>

/* The values of c10::DeviceType. */
enum {
    CPU = 0,
    MKLDNN = 2,
    IDEEP = 5,
};

static const char *const type_names[] = {
    [CPU] = "cpu",
    [1] = "cuda",
    [MKLDNN] = "mkldnn",
    [IDEEP] = "ideep",
    [6] = "hip",
    [9] = "xla",
    [12] = "xpu",
    [13] = "mps",
    [15] = "hpu",
    [19] = "mtia",
    [DEVICE_PRIVATE_USE] = "privateuseone",
};

struct device_name model_device_name(const struct model *model, struct opscope_device device) {
    struct device_name name;
    size_t type = (size_t)device.type;
    const char *known = type < COUNT_OF(type_names) ? type_names[type] : NULL;
    if (type == DEVICE_PRIVATE_USE && model->run.private_use_name)
        known = model->run.private_use_name;
    int length = known ? snprintf(name.text, sizeof name.text, "%s", known)
                       : snprintf(name.text, sizeof name.text, "device%d", device.type);
    if (device.index >= 0 && device.type != CPU)
        snprintf(name.text + length, sizeof name.text - (size_t)length, ":%d", device.index);
    return name;
}

bool device_is_host(struct opscope_device device) {
    return device.type == CPU || device.type == MKLDNN || device.type == IDEEP;
}
