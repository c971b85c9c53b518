/* trace_view.json: the timeline of the table set, in the shape that torch_npu gives it. */
#include "codec/json.h"
#include "write/ascend/device_view.h"
#include "write/write.h"

#include <inttypes.h>

static void render_inputs(const struct model *model, uint32_t id, struct buffer *scratch,
                          struct buffer *out) {
    describe_input_shapes(scratch, model->input_lists.items[id]);
    buffer_add_string(out, ",\"Input Dims\":");
    json_add_string(out, buffer_text(scratch));
    scratch->length = 0;
    describe_input_types(scratch, model->input_lists.items[id]);
    buffer_add_string(out, ",\"Input type\":");
    json_add_string(out, buffer_text(scratch));
}

static void render_stack(const struct model *model, uint32_t stack, struct buffer *scratch,
                         struct buffer *out) {
    timeline_add_stack(model, stack, TABLE_LIST_SEPARATOR, scratch, out);
}

static uint64_t collector_pid(uint32_t pid) {
    return view_pid(pid, LANE_COLLECTOR, 0);
}

static void describe_collectors(const struct timeline *timeline, struct buffer *out) {
    const struct model *model = timeline->model;
    uint32_t described = 0;
    for (size_t row = 0; row < model->calls.count; row++) {
        const struct call *call = &model->calls.items[row];
        uint32_t pid = model->threads.items[call->thread].pid;
        if (pid == described || !model_top_frame(model, call->stack)->is_garbage_collection)
            continue;
        described = pid;
        timeline_describe_process(timeline, out, collector_pid(pid), text_of("Python GC"),
                                  text_of("CPU"), LANE_COLLECTOR);
        timeline_describe_thread(timeline, out, collector_pid(pid), pid, text_of("Python GC"), pid);
    }
}

static void add_opening(const void *context, size_t row, struct buffer *out) {
    const struct timeline *timeline = context;
    const struct model *model = timeline->model;
    uint32_t pid = model_main_pid(model);
    buffer_printf(out,
                  "[{\"ph\":\"M\",\"name\":\"opscope_health\",\"pid\":%u,\"tid\":0,\"args\":", pid);
    health_add_json(out, model);
    buffer_printf(out,
                  "},\n{\"ph\":\"M\",\"name\":\"opscope_run\",\"pid\":%u,\"tid\":0,\"args\":{"
                  "\"rank\":%" PRId64 ",\"step_windows\":%d,\"platform\":%s}}",
                  pid, model->run.rank, model->run.has_step_windows,
                  timeline->texts.by_id[model->run.platform].bytes);
    timeline_describe_tracks(timeline, out, (struct track_naming){.process_name = "Python"});
    describe_collectors(timeline, out);
}

static void add_range(const void *context, size_t row, struct buffer *out) {
    const struct timeline *timeline = context;
    const struct model *model = timeline->model;
    timeline_open_range(timeline, out, "cpu_op", row);
    timeline_add_sequence(timeline, out, row);
    if (UNLIKELY(model->ranges.extra[row]) && model->run.has_step_windows) {
        buffer_add_char(out, ',');
        packed_get(&model->packed, model->ranges.extra[row], out);
    }
    timeline_close_range(timeline, out, row);
}

static void add_call(const void *context, size_t row, struct buffer *out) {
    const struct timeline *timeline = context;
    const struct call *call = &timeline->model->calls.items[row];
    if (!model_top_frame(timeline->model, call->stack)->is_garbage_collection) {
        timeline_add_call(timeline, row, out);
        return;
    }
    uint32_t pid = timeline->model->threads.items[call->thread].pid;
    buffer_printf(out,
                  ",\n{\"ph\":\"X\",\"cat\":\"GC\",\"name\":\"GC\",\"pid\":%" PRIu64 ",\"tid\":%u",
                  collector_pid(pid), pid);
    timeline_add_span(timeline, out, (struct interval){call->start, call->end});
    buffer_add_string(out, "}}");
}

static void add_queued(const void *context, size_t row, struct buffer *out) {
    const struct timeline *timeline = context;
    const struct api_call *call = &timeline->model->api_calls.items[row];
    struct text track = timeline->tracks.by_id[call->thread];
    struct interval time = {call->start, call->end};
    if (call->kind == API_ENQUEUE)
        timeline_open_slice(timeline, out, "enqueue", call->name, track, time);
    else if (call->kind == API_DEQUEUE)
        timeline_open_slice(timeline, out, "dequeue", call->name, track, time);
    else
        return;
    buffer_add_string(out, "\"correlation_id\":");
    number_add_integer(out, call->correlation);
    buffer_add_string(out, "}},\n{\"ph\":\"");
    buffer_add_char(out, call->kind == API_ENQUEUE ? 's' : 'f');
    buffer_add_string(
        out,
        "\",\"bp\":\"e\",\"cat\":\"async_task_queue\",\"name\":\"enqueue_to_dequeue\",\"id\":");
    number_add_integer(out, call->correlation);
    buffer_add_text(out, track);
    timeline_add_time(timeline, out, call->start);
    buffer_add_char(out, '}');
}

static void add_closing(const void *context, size_t row, struct buffer *out) {
    buffer_add_string(out, "]\n");
}

opscope_error *write_trace_view(const struct model *model, const char *path,
                                const struct opscope_progress *progress) {
    struct device_view view = {.timeline = {.model = model, .quote_times = true}};
    bool draws_device = !model->run.has_vendor_timeline;
    const struct section sections[] = {
        {1, add_opening},
        {model->ranges.count, add_range},
        {model->api_calls.count, add_queued},
        {model->autograd_links.count, timeline_add_autograd_flow},
        {model->calls.count, add_call},
        {draws_device, device_view_add_lanes},
        {draws_device ? model->marks.count : 0, device_view_add_mark},
        {draws_device ? model->api_calls.count : 0, device_view_add_api_call},
        {draws_device ? model->tasks.count : 0, device_view_add_task},
        {draws_device ? model->overlaps.count : 0, device_view_add_overlap},
        /* Those of other formats refer to lanes that this timeline does not have. */
        {model->run.has_step_windows || !draws_device ? model->other_events.count : 0,
         timeline_add_other_event},
        {model->ranges.count ? model->tasks.count : 0, device_view_add_operator_flow},
        {1, add_closing},
    };
    opscope_error *error =
        timeline_prepare(&view.timeline, render_inputs, render_stack) && device_view_prepare(&view)
            ? text_file_write(path, sections, COUNT_OF(sections), &view, progress)
            : error_no_memory();
    device_view_free(&view);
    timeline_free(&view.timeline);
    return error;
}
