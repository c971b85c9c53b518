/* The texts that numbers and hashes in the records stand for. */
#ifndef READ_CANN_NAMES_H
#define READ_CANN_NAMES_H

#include "read/cann/decoder.h"

/* Of the software that made a record. What a capture recorded is an enum level. */
enum api_level {
    API_LEVEL_RUNTIME = 5000,
    API_LEVEL_HCCL = 5500,
    API_LEVEL_NODE = 10000,
    API_LEVEL_MODEL = 15000,
    API_LEVEL_ACL = 20000,
};

uint32_t cann_text(struct cann *cann, const char *text);
uint32_t cann_number_text(struct cann *cann, uint64_t number);
/* These give the number itself if the capture's dictionary lacks it. */
uint32_t cann_hash_text(struct cann *cann, uint64_t hash);
uint32_t cann_type_text(struct cann *cann, uint32_t level, uint32_t type);

/* Empty for a hash of 0. */
static inline uint32_t cann_optional_text(struct cann *cann, uint64_t hash) {
    return hash ? cann_hash_text(cann, hash) : 0;
}

static inline uint32_t cann_known(struct cann *cann, uint32_t text) {
    return text ? text : cann_text(cann, "N/A");
}

/* What the database has in place of a value of an enumeration. */
enum {
    CODE_NOT_AVAILABLE = 65534,
    CODE_INVALID = 65535,
};

enum enumeration {
    NAMES_CORE,
    NAMES_DATA_TYPE,
    NAMES_FORMAT,
    NAMES_API_LEVEL,
    NAMES_ACL_MODE,
    NAMES_HOST_TASK,
    NAMES_DIRECTION,
    NAMES_MODULE,
    NAMES_HCCL_DATA_TYPE,
    NAMES_HCCL_LINK,
    NAMES_HCCL_TRANSPORT,
    NAMES_HCCL_RDMA,
    NAMES_QUEUE_ENTRY,
    NAMES_QUEUE_ENTRY_950,
    NAMES_SUBTASK,
};

/* Empty if the value has no name. */
struct text cann_name(enum enumeration names, uint32_t value);
/* The name, or else the number. */
void cann_add_name(struct buffer *out, enum enumeration names, uint32_t value);
uint32_t cann_name_text(struct cann *cann, enum enumeration names, uint32_t value);

enum {
    IS_SUBTASK = 0x80 /* in the type of a run */
};

/* Empty if the type is not known. */
struct text cann_device_type(const struct part *part, uint8_t type);

#endif
