#include "device/acl_config.h"

#include <string.h>

enum data_type {
    ACL_API = 0x1,
    TASK_TIME = 0x2,
    AICORE_METRICS = 0x4,
    AICPU = 0x8,
    L2_CACHE = 0x10,
    HCCL_TRACE = 0x20,
    MSPROF_TX = 0x80,
    RUNTIME_API = 0x100,
    TASK_TIME_L0 = 0x800,
    TASK_MEMORY = 0x1000,
    OP_ATTR = 0x4000,
};
#define AICORE_SHAPE ((uint64_t)1 << 35)

enum metrics {
    PIPE_UTILIZATION = 1,
    MEMORY_ACCESS = 8,
    NO_METRICS = 0xff,
};

/* In CANN this is two nested C++ objects, each of which starts with its virtual table. */
struct feature {
    const void *outer_table;
    char name[64];
    const void *inner_table;
    char compatibility[16], version[16], component[16], component_version[16], log[128];
};
_Static_assert(sizeof(struct feature) == 272, "this is CANN's size");

#define FIELD_IS(field, text) (strncmp(field, text, sizeof(field)) == 0)

static bool is_usable(const struct feature *feature) {
    int age = strncmp(feature->version, "1", sizeof feature->version);
    return (FIELD_IS(feature->component, "all") || FIELD_IS(feature->component, "PTA")) &&
           (FIELD_IS(feature->component_version, "all") ||
            FIELD_IS(feature->component_version, "master")) &&
           *feature->compatibility && *feature->log &&
           (age == 0 || (age > 0 && FIELD_IS(feature->compatibility, "1")));
}

static bool has_feature(const struct feature *features, size_t count, const char *name) {
    for (size_t at = 0; features && at < count; at++)
        if (FIELD_IS(features[at].name, name) && is_usable(&features[at]))
            return true;
    return false;
}

static uint64_t level_mask(uint32_t level) {
    switch (level) {
    case OPSCOPE_LEVEL_NONE:
        return 0;
    case OPSCOPE_LEVEL_1:
        return ACL_API | TASK_TIME | AICORE_METRICS | HCCL_TRACE;
    case OPSCOPE_LEVEL_2:
        return ACL_API | TASK_TIME | AICORE_METRICS | HCCL_TRACE | AICPU | RUNTIME_API;
    default:
        return ACL_API | TASK_TIME_L0;
    }
}

struct acl_config acl_choose_config(const struct opscope_collector_options *options,
                                    const void *features, size_t count) {
    uint32_t collect = options->collect;
    struct acl_config config = {
        level_mask(options->level),
        collect & OPSCOPE_COLLECT_METRICS ? (int)options->metrics : NO_METRICS,
    };
    if (config.metrics == MEMORY_ACCESS && !has_feature(features, count, "MemoryAccess"))
        config.metrics = options->level >= OPSCOPE_LEVEL_1 ? PIPE_UTILIZATION : NO_METRICS;
    if (collect & OPSCOPE_COLLECT_SHAPES && config.mask & TASK_TIME_L0 &&
        has_feature(features, count, "AICORE_SHAPE"))
        config.mask |= AICORE_SHAPE;
    if (collect & OPSCOPE_COLLECT_ATTRIBUTES && has_feature(features, count, "ATTR"))
        config.mask |= OP_ATTR;
    config.mask |= (config.metrics != NO_METRICS ? AICORE_METRICS : 0U) |
                   (collect & OPSCOPE_COLLECT_L2_CACHE ? L2_CACHE : 0U) |
                   (collect & OPSCOPE_COLLECT_MARKS ? MSPROF_TX : 0U) |
                   (collect & OPSCOPE_COLLECT_MEMORY ? TASK_MEMORY : 0U);
    return config;
}
