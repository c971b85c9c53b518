/* MSPTI's activity records. */
#ifndef DEVICE_MSPTI_RECORDS_H
#define DEVICE_MSPTI_RECORDS_H

#include "record/device.h"

enum mspti_kind {
    MSPTI_MARKER = 1,
    MSPTI_KERNEL,
    MSPTI_API,
    MSPTI_HCCL,
    MSPTI_MEMORY,
    MSPTI_MEMSET,
    MSPTI_MEMCPY,
    MSPTI_EXTERNAL_CORRELATION,
    MSPTI_COMMUNICATION,
    MSPTI_ACL_API,
    MSPTI_NODE_API,
    MSPTI_RUNTIME_API,
    MSPTI_KIND_COUNT,
};

/* As in opscope_collector_options, and copied. Not while a buffer may be decoded. */
bool mspti_filter_domains(const char *domains, bool excludes);
void mspti_decode(struct device_stream *stream, uint8_t *buffer, size_t valid_bytes);

#endif
