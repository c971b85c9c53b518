/* The records are packed, with no length. They are stepped through here, since MSPTI's own
 * iterator loses its place for good when it meets a kind that it does not know. */
#include "device/mspti_records.h"

#include "base/buffer.h"
#include "device/intake.h"

#include <opscope/record.h>

#include <stdlib.h>

#define PACKED __attribute__((packed, aligned(8)))

struct marker {
    uint32_t kind, flag, is_on_device;
    uint64_t time, id;
    uint32_t process_or_device, thread_or_stream;
    const char *name, *domain;
} PACKED;

struct api {
    uint32_t kind;
    uint64_t start, end;
    uint32_t process, thread;
    uint64_t correlation;
    const char *name;
} PACKED;

struct kernel {
    uint32_t kind;
    uint64_t start, end;
    uint32_t device, stream;
    uint64_t correlation;
    const char *type, *name;
} PACKED;

/* A copy or a fill. */
struct transfer {
    uint32_t kind, direction_or_value;
    uint64_t bytes, start, end;
    uint32_t device, stream;
    uint64_t correlation;
    uint8_t is_async;
} PACKED;

struct communication {
    uint32_t kind, data_type;
    uint64_t count;
    uint32_t device, stream;
    uint64_t start, end;
    const char *algorithm, *name, *group;
    uint64_t correlation;
} PACKED;

_Static_assert(sizeof(struct marker) == 56 && sizeof(struct api) == 48 &&
                   sizeof(struct kernel) == 56 && sizeof(struct transfer) == 56 &&
                   sizeof(struct communication) == 72,
               "these are MSPTI's sizes");

static const uint8_t sizes[MSPTI_KIND_COUNT] = {
    [MSPTI_MARKER] = sizeof(struct marker),
    [MSPTI_KERNEL] = sizeof(struct kernel),
    [MSPTI_API] = sizeof(struct api),
    [MSPTI_HCCL] = 56,
    [MSPTI_MEMORY] = 64,
    [MSPTI_MEMSET] = sizeof(struct transfer),
    [MSPTI_MEMCPY] = sizeof(struct transfer),
    [MSPTI_EXTERNAL_CORRELATION] = 24,
    [MSPTI_COMMUNICATION] = sizeof(struct communication),
    [MSPTI_ACL_API] = sizeof(struct api),
    [MSPTI_NODE_API] = sizeof(struct api),
    [MSPTI_RUNTIME_API] = sizeof(struct api),
};

static struct {
    char *domains;
    bool excludes;
} filter;

bool mspti_filter_domains(const char *domains, bool excludes) {
    free(filter.domains);
    filter.domains = domains ? strdup(domains) : NULL;
    filter.excludes = excludes;
    return filter.domains || !domains;
}

static bool is_wanted(const char *domain) {
    if (!filter.domains)
        return true;
    for (struct text rest = text_of(filter.domains); rest.length;)
        if (text_equals(text_take_item(&rest, '\n'), text_of(domain)))
            return !filter.excludes;
    return filter.excludes;
}

static void decode_marker(struct device_stream *stream, const struct marker *marker) {
    /* The flags repeat three bits higher for a mark that is also on a stream. */
    uint32_t flag = (marker->flag | marker->flag >> 3) & 7;
    unsigned kind = flag == 1   ? OPSCOPE_MARK_INSTANT
                    : flag == 2 ? OPSCOPE_MARK_START
                                : OPSCOPE_MARK_END;
    /* Only this record has the domain. Readers pass over the others if it is missing. */
    if (!flag || (kind != OPSCOPE_MARK_END && !marker->is_on_device && !is_wanted(marker->domain)))
        return;
    device_write_mark(stream, &(struct device_mark){
                                  .time = marker->time,
                                  .id = marker->id,
                                  .flags = kind | (marker->is_on_device ? MARK_ON_DEVICE : 0),
                                  .device = marker->is_on_device ? marker->process_or_device : 0,
                                  .tid_or_stream = marker->thread_or_stream,
                                  .message = marker->name,
                                  .domain = marker->domain,
                              });
}

static void decode_api(struct device_stream *stream, const struct api *api) {
    bool is_node = api->kind == MSPTI_API || api->kind == MSPTI_NODE_API;
    device_write_call(stream, &(struct device_call){
                                  .span = {api->start, api->end, api->correlation},
                                  .tid = api->thread,
                                  .flags = is_node && api->correlation ? API_CALL_LAUNCH : 0,
                                  .name = api->name,
                                  .level = is_node                      ? "node"
                                           : api->kind == MSPTI_ACL_API ? "acl"
                                                                        : "runtime",
                              });
}

/* As kernel_details.csv has it. */
static const char *core_name(const char *type) {
    static const char prefix[] = "KERNEL_";
    if (!type || strncmp(type, prefix, sizeof prefix - 1) != 0)
        return type;
    type += sizeof prefix - 1;
    return strcmp(type, "AICORE") == 0                               ? "AI_CORE"
           : strcmp(type, "AIVEC") == 0 || strcmp(type, "SIMT") == 0 ? "AI_VECTOR_CORE"
           : strcmp(type, "AICPU") == 0                              ? "AI_CPU"
                                                                     : type;
}

static void decode_kernel(struct device_stream *stream, const struct kernel *kernel) {
    device_write_task(stream, &(struct device_task){
                                  .span = {kernel->start, kernel->end, kernel->correlation},
                                  .device = kernel->device,
                                  .stream = kernel->stream,
                                  .flags = TASK_IS_KERNEL | TASK_HAS_CORE,
                                  .name = kernel->name,
                                  .core = core_name(kernel->type),
                              });
}

static void decode_transfer(struct device_stream *stream, const struct transfer *transfer) {
    static const char *const copies[] = {"Memcpy", "Memcpy HtoH", "Memcpy HtoD", "Memcpy DtoH",
                                         "Memcpy DtoD"};
    bool is_fill = transfer->kind == MSPTI_MEMSET;
    uint32_t direction = transfer->direction_or_value;
    device_write_task(
        stream,
        &(struct device_task){
            .span = {transfer->start, transfer->end, transfer->correlation},
            .device = transfer->device,
            .stream = transfer->stream,
            .flags = (is_fill ? TASK_IS_FILL : TASK_IS_COPY) | TASK_HAS_BYTES,
            .name = is_fill ? "Memset" : copies[direction < COUNT_OF(copies) ? direction : 0],
            .bytes = transfer->bytes,
        });
}

static void decode_communication(struct device_stream *stream, const struct communication *record) {
    static const char *const types[] = {
        "INT8",   "INT16", "INT32", "FP16",   "FP32", "INT64", "UINT64",  "UINT8",   "UINT16",
        "UINT32", "FP64",  "BFP16", "INT128", NULL,   "HIF8",  "FP8E4M3", "FP8E5M2", "FP8E8M0",
    };
    device_write_task(
        stream,
        &(struct device_task){
            .span = {record->start, record->end, record->correlation},
            .device = record->device,
            .stream = record->stream,
            .flags = TASK_IS_COLLECTIVE | TASK_HAS_CORE | TASK_HAS_GROUP,
            .name = record->name,
            .core = "COMMUNICATION",
            .group = record->group,
            .data_type = record->data_type < COUNT_OF(types) ? types[record->data_type] : NULL,
            .algorithm = record->algorithm,
            .elements = record->count,
        });
}

static void decode_record(struct device_stream *stream, uint32_t kind, const void *record) {
    switch (kind) {
    case MSPTI_MARKER:
        decode_marker(stream, record);
        break;
    case MSPTI_KERNEL:
        decode_kernel(stream, record);
        break;
    case MSPTI_API:
    case MSPTI_ACL_API:
    case MSPTI_NODE_API:
    case MSPTI_RUNTIME_API:
        decode_api(stream, record);
        break;
    case MSPTI_MEMSET:
    case MSPTI_MEMCPY:
        decode_transfer(stream, record);
        break;
    case MSPTI_COMMUNICATION:
        decode_communication(stream, record);
        break;
    default:
        break;
    }
}

void mspti_decode(struct device_stream *stream, uint8_t *buffer, size_t valid_bytes) {
    for (size_t done = 0; done < valid_bytes;) {
        uint32_t kind = 0;
        size_t left = valid_bytes - done;
        if (left >= sizeof kind)
            memcpy(&kind, buffer + done, sizeof kind);
        size_t size = kind < MSPTI_KIND_COUNT ? sizes[kind] : 0;
        if (!size || size > left) {
            /* Nothing says where the next record starts. At least this many are left. */
            intake_count_lost((left - 1) / sizeof(struct communication) + 1);
            return;
        }
        decode_record(stream, kind, buffer + done);
        done += size;
    }
}
