/* What ACL profiling is asked for: the options, less what this CANN does not have. */
#ifndef DEVICE_ACL_CONFIG_H
#define DEVICE_ACL_CONFIG_H

#include <opscope/device.h>

struct acl_config {
    uint64_t mask;
    int metrics;
};

/* `features` is CANN's array of `count` records, or NULL. */
struct acl_config acl_choose_config(const struct opscope_collector_options *options,
                                    const void *features, size_t count);

#endif
