#include "vendor_records.h"

#include "device/intake.h"
#include "device/mspti_records.h"
#ifdef HAVE_CUPTI
#include "device/cupti_records.h"
#endif

#include <opscope/record.h>

#include <stdlib.h>

static ARRAY(char *) texts;

static const char *text_numbered(uint64_t number) {
    number %= texts.count + 1;
    return number ? texts.items[number - 1] : NULL;
}

static void point_at_text(uint8_t *member) {
    uint64_t number;
    memcpy(&number, member, sizeof number);
    const char *text = text_numbered(number);
    memcpy(member, &text, sizeof text);
}

/* Each text and the buffer are blocks of their own, so that ASan sees a step past their ends. */
static void record(const char *folder, const char *platform, struct text content,
                   intake_decoder *decode) {
    for (struct text lines = text_take_item(&content, 0); lines.length;) {
        struct text line = text_take_item(&lines, '\n');
        if (ARRAY_PUSH(texts, NULL))
            texts.items[texts.count - 1] = strndup(line.bytes, line.length);
    }
    struct opscope_record_options options = {sizeof options, folder, .buffered = true};
    opscope_error_free(opscope_record_start(&options));
    struct opscope_run_info run = {sizeof run, platform, .wants_device = true};
    opscope_record_run(&run);
    struct device_stream *stream = content.length ? device_stream_lock() : NULL;
    if (stream) {
        uint8_t *buffer = memcpy(malloc(content.length), content.bytes, content.length);
        decode(stream, buffer, content.length);
        device_stream_unlock(stream);
        free(buffer);
    }
    opscope_error_free(opscope_record_stop());
    device_stream_trim();
    while (texts.count)
        free(texts.items[--texts.count]);
}

static void decode_mspti(struct device_stream *stream, uint8_t *buffer, size_t length) {
    static const struct {
        uint8_t size, first_text, texts;
    } layouts[MSPTI_KIND_COUNT] = {
        [MSPTI_MARKER] = {56, 36, 2},        [MSPTI_KERNEL] = {56, 36, 2},
        [MSPTI_API] = {48, 36, 1},           [MSPTI_HCCL] = {56, 0, 0},
        [MSPTI_MEMORY] = {64, 0, 0},         [MSPTI_MEMSET] = {56, 0, 0},
        [MSPTI_MEMCPY] = {56, 0, 0},         [MSPTI_EXTERNAL_CORRELATION] = {24, 0, 0},
        [MSPTI_COMMUNICATION] = {72, 40, 3}, [MSPTI_ACL_API] = {48, 36, 1},
        [MSPTI_NODE_API] = {48, 36, 1},      [MSPTI_RUNTIME_API] = {48, 36, 1},
    };
    uint32_t kind;
    for (size_t at = 0; at + sizeof kind <= length; at += layouts[kind].size) {
        memcpy(&kind, buffer + at, sizeof kind);
        if (!kind || kind >= MSPTI_KIND_COUNT || at + layouts[kind].size > length)
            break;
        for (size_t text = 0; text < layouts[kind].texts; text++)
            point_at_text(buffer + at + layouts[kind].first_text + text * sizeof(char *));
    }
    mspti_filter_domains(length % 16 ? NULL : text_numbered(1), length % 32);
    mspti_decode(stream, buffer, length);
}

void record_from_mspti(char *folder, struct text content) {
    record(folder, "npu", content, decode_mspti);
}

#ifdef HAVE_CUPTI

/* CUPTI steps through its own buffers, so here all records have one size. */
union cupti_record {
    CUpti_Activity any;
    CUpti_ActivityAPI api;
    CUpti_ActivityKernel9 kernel;
    CUpti_ActivityMemcpy5 copy;
    CUpti_ActivityMemcpyPtoP4 peer_copy;
    CUpti_ActivityMemset4 fill;
};

static CUptiResult name_function(CUpti_CallbackDomain domain, uint32_t id, const char **name) {
    *name = text_numbered(id);
    return id % 7 ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

static void decode_cupti(struct device_stream *stream, uint8_t *buffer, size_t length) {
    cupti_learn_names(name_function);
    for (union cupti_record *each = (void *)buffer; length >= sizeof *each;
         length -= sizeof *each, each++) {
        if (each->any.kind == CUPTI_ACTIVITY_KIND_KERNEL ||
            each->any.kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)
            point_at_text((uint8_t *)each + offsetof(CUpti_ActivityKernel9, name));
        cupti_decode(stream, &each->any);
    }
    cupti_learn_names(NULL);
}

void add_cupti_sample(struct buffer *out) {
    static const char names[] = "cudaLaunchKernel_v7000\n_Z4gemmIfEvPT_\ncuMemAlloc\nncclKernel";
    const uint64_t now = 1700000000000000000;
#define TASK(its_kind, number)                                                                     \
    .kind = CUPTI_ACTIVITY_KIND_##its_kind, .correlationId = (number),                             \
    .start = now + (uint64_t)(number)*900, .end = now + (uint64_t)(number)*1500
    const union cupti_record records[] = {
        {.api = {TASK(RUNTIME, 1), .cbid = 1}},
        {.api = {TASK(DRIVER, 2), .cbid = 3}},
        {.kernel = {TASK(CONCURRENT_KERNEL, 1), .name = (char *)2, .gridX = 2}},
        {.kernel = {TASK(KERNEL, 3), .name = (char *)4, .graphId = 1}},
        {.copy = {TASK(MEMCPY, 2), .bytes = 64, .copyKind = 1}},
        {.peer_copy = {TASK(MEMCPY2, 4), .bytes = 64}},
        {.fill = {TASK(MEMSET, 5), .bytes = 8}},
    };
    buffer_add(out, names, sizeof names);
    buffer_add(out, records, sizeof records);
}

#else

static void decode_cupti(struct device_stream *stream, uint8_t *buffer, size_t length) {}

void add_cupti_sample(struct buffer *out) {}

#endif

void record_from_cupti(char *folder, struct text content) {
    record(folder, "cuda", content, decode_cupti);
}
