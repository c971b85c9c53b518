#include "write/device_view.h"

#include "codec/json.h"
#include "model/cann_codes.h"
#include "write/kernels.h"

enum {
    HOST_DEVICE = 31
};

struct place {
    uint64_t pid, tid;
};

static uint32_t main_pid(const struct model *model) {
    return model->threads.count ? model->threads.items[0].pid : 0;
}

static struct place place_on_track(const struct model *model, const struct track *track,
                                   enum view_lane lane) {
    if (model->run.has_vendor_timeline || (model->run.decoder && track->view_pid))
        return (struct place){(uint64_t)track->view_pid, (uint64_t)track->view_tid};
    /* Ascend's collectives are on no stream, so each of their tracks has a line of its own. */
    uint64_t tid =
        track->stream >= 0 ? (uint64_t)track->stream : (uint64_t)(track - model->tracks.items);
    return (struct place){view_pid(track->pid ? track->pid : main_pid(model), lane, track->device),
                          tid};
}

static enum view_lane lane_of(const struct task *task) {
    return task->kind == TASK_COMMUNICATION ? LANE_COMMUNICATION : LANE_HARDWARE;
}

static struct place place_of_task(const struct model *model, const struct task *task) {
    return place_on_track(model, &model->tracks.items[task->track], lane_of(task));
}

static struct place place_on_host(const struct model *model, uint32_t thread, enum view_lane lane) {
    return (struct place){view_pid(model->threads.items[thread].pid, lane, HOST_DEVICE),
                          model->threads.items[thread].tid};
}

static inline void add_place(const struct timeline *timeline, struct buffer *out,
                             struct place place, int64_t time) {
    buffer_add_string(out, ",\"pid\":");
    number_add_unsigned(out, place.pid);
    buffer_add_string(out, ",\"tid\":");
    number_add_unsigned(out, place.tid);
    timeline_add_time(timeline, out, time);
}

/* Follows the slice's name, and leaves it open inside its "args". */
static inline void add_span(const struct timeline *timeline, struct buffer *out, struct place place,
                            int64_t start, int64_t end) {
    add_place(timeline, out, place, start);
    buffer_add_string(out, ",\"dur\":");
    number_add_microseconds(out, end - start);
    buffer_add_string(out, ",\"args\":{");
}

static void open_slice(struct buffer *out) {
    buffer_add_string(out, ",\n{\"ph\":\"X\",\"name\":");
}

static inline void add_number(struct buffer *out, const char *key, int64_t value) {
    buffer_add_string(out, key);
    number_add_integer(out, value);
}

static void add_known(const struct model *model, struct buffer *out, const char *key,
                      uint32_t text) {
    int64_t number;
    if (!text)
        return;
    buffer_add_string(out, key);
    struct text plain = model_text(model, text);
    if (strspn(plain.bytes, "0123456789") == plain.length && number_read_integer(plain, &number))
        number_add_integer(out, number);
    else
        json_add_string(out, plain);
}

void device_view_render_detail(const struct model *model, uint32_t id, struct buffer *scratch,
                               struct buffer *out) {
    const struct task_detail *detail = model_detail(model, &(struct task){.detail = id});
    add_known(model, out, ",\"Subtask Id\":", detail->context);
    add_known(model, out, ",\"Model Id\":", detail->model);
    add_known(model, out, ",\"OP Type\":", detail->type);
    add_known(model, out, ",\"Block Num\":", detail->blocks);
    add_known(model, out, ",\"size(B)\":", detail->bytes);
    add_known(model, out, ",\"group\":", detail->group);
    add_known(model, out, ",\"rank_size\":", detail->group_size);
    add_known(model, out, ",\"data_type\":", detail->data_type);
    add_known(model, out, ",\"alg_type\":", detail->algorithm);
    add_known(model, out, ",\"count\":", detail->elements);
}

/* `text` is an id, or 0 for `otherwise`. */
static void add_text(const struct timeline *timeline, struct buffer *out, uint32_t text,
                     struct text otherwise) {
    if (text)
        buffer_add_text(out, timeline->texts.by_id[text]);
    else
        json_add_string(out, otherwise);
}

/* Those of other formats are not in the words of this timeline. Returns whether there are any. */
static bool add_cann_arguments(const struct model *model, struct buffer *out, uint32_t extra) {
    if (!extra || !model->run.decoder)
        return false;
    buffer_add_char(out, ',');
    packed_get(&model->packed, extra, out);
    return true;
}

static bool draws_api_calls(const struct model *model) {
    return model->run.level != LEVEL_0;
}

void device_view_add_api_call(const void *context, size_t row, struct buffer *out) {
    const struct timeline *timeline = context;
    const struct model *model = timeline->model;
    const struct api_call *call = &model->api_calls.items[row];
    if (!kernels_is_library_call(call) || !draws_api_calls(model))
        return;
    struct text level = kernels_api_level(model, call), name = timeline->texts.by_id[call->name];
    open_slice(out);
    buffer_add_string(out, text_is(level, "acl")             ? "\"AscendCL@"
                           : text_is(level, "node")          ? "\"Node@"
                           : text_is(level, "model")         ? "\"Model@"
                           : text_is(level, "communication") ? "\"Communication@"
                                                             : "\"Runtime@");
    buffer_add_text(out, text_after(name, 1));
    add_span(timeline, out, place_on_host(model, call->thread, LANE_API), call->start, call->end);
    add_number(out, "\"Thread Id\":", model->threads.items[call->thread].tid);
    buffer_add_string(out, ",\"level\":");
    add_text(timeline, out, call->level, level);
    if (!add_cann_arguments(model, out, call->extra)) {
        buffer_add_string(out, ",\"id\":");
        buffer_add_text(out, name);
    }
    add_number(out, ",\"connection_id\":", call->correlation);
    buffer_add_string(out, "}}");
}

void device_view_add_mark(const void *context, size_t row, struct buffer *out) {

    const struct timeline *timeline = context;
    const struct mark *mark = &timeline->model->marks.items[row];
    open_slice(out);
    buffer_add_text(out, timeline->texts.by_id[mark->message]);
    add_span(timeline, out, place_on_host(timeline->model, mark->thread, LANE_MARKS), mark->start,
             mark->end);
    buffer_printf(
        out, "\"event_type\":\"%s\",\"domain\":", cann_name_of(cann_mark_kinds, mark->kind).bytes);
    buffer_add_text(out,
                    mark->domain ? timeline->texts.by_id[mark->domain] : text_of("\"default\""));
    buffer_add_string(out, "}}");
}

static inline void open_flow(struct buffer *out, const char *opening, size_t id) {
    buffer_add_string(out, opening);
    number_add_unsigned(out, id);
}

#define LAUNCH_FLOW "\"cat\":\"HostToDevice\",\"name\":\"HostToDevice\",\"id\":"
#define OPERATOR_FLOW "\"cat\":\"async_npu\",\"name\":\"torch_to_npu\",\"id\":"

static void add_launch_flow(const struct timeline *timeline, struct buffer *out, size_t row) {
    const struct model *model = timeline->model;
    const struct task *task = &model->tasks.items[row];
    const struct api_call *launch = &model->api_calls.items[task->launch];
    open_flow(out, ",\n{\"ph\":\"s\"," LAUNCH_FLOW, row + 1);
    add_place(timeline, out, place_on_host(model, launch->thread, LANE_API), launch->start);
    open_flow(out, "},\n{\"ph\":\"f\",\"bp\":\"e\"," LAUNCH_FLOW, row + 1);
    add_place(timeline, out, place_of_task(model, task), task->start);
    buffer_add_char(out, '}');
}

void device_view_add_task(const void *context, size_t row, struct buffer *out) {
    const struct timeline *timeline = context;
    const struct model *model = timeline->model;
    const struct task *task = &model->tasks.items[row];
    const struct task_detail *detail = model_detail(model, task);
    open_slice(out);
    buffer_add_text(out, timeline->texts.by_id[task->name]);
    add_span(timeline, out, place_of_task(model, task), task->start, task->end);
    buffer_add_string(out, "\"Task Type\":");
    add_text(timeline, out, detail->core, kernels_task_type(model, task));
    if (kernels_is_on_stream(model, task))
        add_number(out, ",\"Physic Stream Id\":", model->tracks.items[task->track].stream);
    if (task->number != NO_ROW)
        add_number(out, ",\"Task Id\":", task->number);
    add_number(out, ",\"connection_id\":", task->correlation);
    add_cann_arguments(model, out, task->extra);
    buffer_add_text(out, timeline->details.by_id[task->detail]);
    buffer_add_string(out, "}}");
    if (task->launch != NO_ROW)
        add_launch_flow(timeline, out, row);
}

static struct place place_of_overlap(const struct model *model, int32_t device, size_t kind) {
    return (struct place){view_pid(main_pid(model), LANE_OVERLAP, device), kind};
}

void device_view_add_overlap(const void *context, size_t row, struct buffer *out) {
    const struct timeline *timeline = context;
    const struct overlap *overlap = &timeline->model->overlaps.items[row];
    open_slice(out);
    buffer_add_char(out, '"');
    buffer_add_string(out, overlap_names[overlap->kind]);
    buffer_add_char(out, '"');
    add_span(timeline, out, place_of_overlap(timeline->model, overlap->device, overlap->kind),
             overlap->start, overlap->end);
    buffer_add_string(out, "}}");
}

void device_view_add_operator_flow(const void *context, size_t row, struct buffer *out) {
    const struct timeline *timeline = context;
    const struct task *task = &timeline->model->tasks.items[row];
    if (task->range == NO_ROW)
        return;
    open_flow(out, ",\n{\"ph\":\"s\",\"bp\":\"e\"," OPERATOR_FLOW, row + 1);
    buffer_add_text(out, timeline_range_track(timeline, task->range));
    timeline_add_time(timeline, out, timeline->model->ranges.start[task->range]);
    open_flow(out, "},\n{\"ph\":\"f\",\"bp\":\"e\"," OPERATOR_FLOW, row + 1);
    add_place(timeline, out, place_of_task(timeline->model, task), task->start);
    buffer_add_char(out, '}');
}

/* Naming each lane and line once. */
struct naming {
    const struct timeline *timeline;
    struct buffer *out;
    struct map named;
    struct place last;
};

static bool is_first(struct naming *naming, uint64_t pid, uint32_t tid) {
    if (map_get(&naming->named, pid, tid) != NO_ROW)
        return false;
    naming->out->failed |= !map_put(&naming->named, pid, tid, 0);
    return true;
}

/* `line` is followed by the place's tid if it ends in a blank. */
static void name_place(struct naming *naming, struct place place, const char *lane,
                       const char *line) {
    bool is_last = place.pid == naming->last.pid && place.tid == naming->last.tid;
    naming->last = place;
    if (is_last || !is_first(naming, place.pid, (uint32_t)place.tid))
        return;
    struct buffer text = {0};
    if (is_first(naming, ~place.pid, 0)) {
        buffer_printf(&text, place.pid % 32 == HOST_DEVICE ? "CPU" : "NPU %u",
                      (unsigned)(place.pid % 32));
        timeline_describe_process(naming->timeline, naming->out, place.pid, text_of(lane),
                                  buffer_text(&text), place.pid / 32 % 32);
    }
    text.length = 0;
    buffer_add_string(&text, line);
    if (text_ends_with(text_of(line), " "))
        number_add_unsigned(&text, place.tid);
    timeline_describe_thread(naming->timeline, naming->out, place.pid, (uint32_t)place.tid,
                             buffer_text(&text), (uint32_t)place.tid);
    naming->out->failed |= text.failed;
    buffer_free(&text);
}

/* msprof-analyze knows a line of collectives by the last word of its name, and fails without it. */
static void name_collectives(struct naming *naming, const struct task *task) {
    const struct model *model = naming->timeline->model;
    const struct track *track = &model->tracks.items[task->track];
    struct place place = place_of_task(model, task);
    if (map_get(&naming->named, place.pid, (uint32_t)place.tid) != NO_ROW)
        return;
    uint32_t group = model_detail(model, task)->group;
    struct buffer line = {0};
    if (track->name)
        buffer_add_text(&line, model_text(model, track->name));
    else if (track->stream < 0 && group)
        buffer_printf(&line, "Group %s", model_text(model, group).bytes);
    else
        buffer_printf(&line, "Stream %u", (unsigned)place.tid);
    if (!text_ends_with(buffer_text(&line), "Communication"))
        buffer_add_string(&line, " Communication");
    buffer_add_char(&line, 0);
    if (!line.failed)
        name_place(naming, place, "Communication", line.bytes);
    naming->out->failed |= line.failed;
    buffer_free(&line);
}

void device_view_add_lanes(const void *context, size_t unused, struct buffer *out) {
    struct naming naming = {.timeline = context, .out = out};
    const struct model *model = naming.timeline->model;
    for (size_t row = 0; row < model->marks.count; row++)
        name_place(&naming, place_on_host(model, model->marks.items[row].thread, LANE_MARKS),
                   "mstx", "Thread ");
    for (size_t row = 0; row < model->api_calls.count && draws_api_calls(model); row++)
        if (kernels_is_library_call(&model->api_calls.items[row]))
            name_place(&naming, place_on_host(model, model->api_calls.items[row].thread, LANE_API),
                       "CANN", "Thread ");
    for (size_t row = 0; row < model->tasks.count; row++) {
        const struct task *task = &model->tasks.items[row];
        uint32_t name = model->tracks.items[task->track].name;
        if (lane_of(task) == LANE_HARDWARE)
            name_place(&naming, place_of_task(model, task), "Ascend Hardware",
                       name ? model_text(model, name).bytes : "Stream ");
        else
            name_collectives(&naming, task);
    }
    for (size_t row = 0; row < model->overlaps.count; row++) {
        const struct overlap *overlap = &model->overlaps.items[row];
        name_place(&naming, place_of_overlap(model, overlap->device, overlap->kind),
                   "Overlap Analysis", overlap_names[overlap->kind]);
    }
    map_free(&naming.named);
}
