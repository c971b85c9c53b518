#include "read/capture/device.h"

#include "codec/number.h"
#include "read/gpu/names.h"

struct span {
    int64_t start, end, correlation;
    uint64_t flags;
    bool is_wanted;
};

static struct span take_span(struct stream *stream, struct payload *payload) {
    struct span span = {.is_wanted = stream_take_device_time(stream, payload)};
    span.start = stream_device_time(stream);
    span.flags = payload_number(payload);
    uint64_t duration = payload_number(payload), correlation = payload_number(payload);
    if (span.is_wanted && duration >= (uint64_t)(TIMEBASE_LATEST - span.start)) {
        stream->capture->model->health[HEALTH_IMPOSSIBLE_TIMES]++;
        duration = 0;
    }
    span.end = span.start + (int64_t)duration;
    span.correlation = correlation && correlation <= INT64_MAX ? (int64_t)correlation : -1;
    return span;
}

void device_decode_call(struct stream *stream, struct payload *payload) {
    struct span span = take_span(stream, payload);
    struct api_call call = {
        .start = span.start,
        .end = span.end,
        .correlation = span.correlation,
        .kind = span.flags & API_CALL_DRIVER ? API_DRIVER : API_RUNTIME,
        .expects_task = span.flags & API_CALL_LAUNCH,
    };
    call.thread = payload_u32(payload);
    call.name = stream_take_name(stream, payload);
    call.level = payload_number(payload) ? stream_take_name(stream, payload) : 0;
    if (span.is_wanted && !payload->is_bad)
        MODEL_PUSH(stream->capture->model, api_calls, call);
}

_Static_assert((int)TASK_SHAPE_NUMBERS == LAUNCH_NUMBERS, "a capture has them in Kineto's order");

/* Returns the number of blocks. */
static uint64_t take_shape(struct payload *payload, struct buffer *extra) {
    uint64_t blocks = 1;
    for (size_t at = 0; at < TASK_SHAPE_NUMBERS; at++) {
        uint32_t number = payload_u32(payload);
        blocks *= at < 3 ? number : 1;
        buffer_add_string(extra, launch_openings[at]);
        number_add_unsigned(extra, number);
    }
    return blocks;
}

static void take_details(struct stream *stream, struct payload *payload, uint64_t flags,
                         struct task_detail *detail) {
    struct capture_state *capture = stream->capture;
    struct buffer *extra = &capture->extra;
    extra->length = 0;
    if (flags & TASK_HAS_CORE)
        detail->core = stream_take_name(stream, payload);
    if (flags & TASK_HAS_BYTES)
        detail->bytes = model_intern_number(capture->model, payload_number(payload));
    if (flags & TASK_HAS_SHAPE)
        detail->blocks = model_intern_number(capture->model, take_shape(payload, extra));
    if (flags & TASK_HAS_GRAPH) {
        buffer_add_string(extra, extra->length ? ",\"graph id\":" : "\"graph id\":");
        number_add_unsigned(extra, payload_u32(payload));
    }
    if (flags & TASK_HAS_GROUP) {
        detail->group = stream_take_name(stream, payload);
        detail->data_type = stream_take_name(stream, payload);
        detail->algorithm = stream_take_name(stream, payload);
        detail->elements = model_intern_number(capture->model, payload_number(payload));
    }
    if (flags & TASK_HAS_NODE) {
        buffer_add_string(extra, extra->length ? ",\"graph node id\":" : "\"graph node id\":");
        number_add_unsigned(extra, payload_number(payload));
    }
    capture->model->out_of_memory |= extra->failed;
}

static const uint8_t task_kinds[TASK_KIND_MASK + 1] = {
    [TASK_IS_KERNEL] = TASK_COMPUTE,
    [TASK_IS_COLLECTIVE] = TASK_COMMUNICATION,
    [TASK_IS_COPY] = TASK_COPY,
    [TASK_IS_FILL] = TASK_FILL,
};

void device_decode_task(struct stream *stream, struct payload *payload) {
    struct capture_state *capture = stream->capture;
    struct model *model = capture->model;
    struct span span = take_span(stream, payload);
    uint32_t device = payload_u32(payload), lane = payload_u32(payload);
    struct task task = BLANK_TASK;
    struct task_detail detail = {0};
    task.name = stream_take_name(stream, payload);
    take_details(stream, payload, span.flags, &detail);
    if (!span.is_wanted || payload->is_bad)
        return;
    task.start = span.start;
    task.end = span.end;
    task.correlation = span.correlation;
    task.kind = task_kinds[span.flags & TASK_KIND_MASK];
    task.track = builder_track(&capture->builder, capture->pid, (int32_t)device, lane);
    task.extra = model_pack(model, buffer_text(&capture->extra));
    if (task.kind != TASK_COMPUTE || span.flags & TASK_HAS_CORE) {
        task.detail = model_add_detail(model, &detail);
        MODEL_PUSH(model, tasks, task);
    } else { /* only its name tells what a GPU's kernel is */
        gpu_add_task(&capture->gpu, task, detail);
    }
}

void device_link_calls(struct capture_state *capture, size_t first) {
    struct model *model = capture->model;
    notes_index_handles(&capture->notes);
    for (size_t row = first; row < model->api_calls.count; row++) {
        struct api_call *call = &model->api_calls.items[row];
        uint32_t known = notes_thread_of_handle(&capture->notes, call->thread, call->start);
        call->thread =
            known != NO_ROW ? known : builder_thread(&capture->builder, capture->pid, call->thread);
    }
    gpu_settle_launches(model, first);
}
