/* CANN's timeline. Every event is kept as it is, and many also become rows of the model.
 *
 * The names of the lanes may come last, so events are told apart by their arguments. */
#include "read/ascend/timeline.h"
#include "read/cann_codes.h"

#include <stdlib.h>

/* A lane's pid packs the process, the lane's order and the device. */
enum {
    PROCESS_SHIFT = 10,
    DEVICE_MASK = 31,
};

static int64_t pid_of(const struct chrome_event *event) {
    return json_integer_or(event->pid, 0);
}

static uint32_t known_arg(struct timeline_reader *reader, const struct chrome_event *event,
                          const char *key) {
    return ascend_known_text(reader->capture->model,
                             json_text(chrome_arg(event, key), &reader->capture->scratch[0]));
}

/* In a container, CANN and the framework can have different ids for the process. */
static uint32_t thread_of(struct timeline_reader *reader, const struct chrome_event *event) {
    uint32_t tid = (uint32_t)json_integer_or(event->tid, 0),
             known = map_get(&reader->threads, tid, 0);
    return known != NO_ROW ? known
                           : builder_thread(&reader->capture->builder,
                                            (uint32_t)(pid_of(event) >> PROCESS_SHIFT), tid);
}

static uint32_t track_of(struct timeline_reader *reader, const struct chrome_event *event) {
    struct model *model = reader->capture->model;
    int64_t pid = pid_of(event), tid = json_integer_or(event->tid, 0);
    uint32_t row = map_get(&reader->tracks, (uint64_t)pid, (uint32_t)tid);
    if (row != NO_ROW)
        return row;
    struct track track = {
        .device = (int32_t)(pid & DEVICE_MASK), .stream = tid, .view_pid = pid, .view_tid = tid};
    return model_id_or_empty(
        model, MAP_PUSH(&reader->tracks, (uint64_t)pid, (uint32_t)tid, model->tracks, track));
}

static int16_t sub_ns_remainder_of(const struct chrome_event *event) {
    int64_t femtoseconds;
    if (!json_scaled(event->written_duration, 9, &femtoseconds) || femtoseconds < 0 ||
        femtoseconds / 1000000 != event->duration)
        return 0;
    return (int16_t)((femtoseconds - event->duration * 1000000) * (1 << SUB_NS_SHIFT) / 1000000);
}

static void add_task(struct timeline_reader *reader, const struct chrome_event *event,
                     bool is_collective) {
    struct model *model = reader->capture->model;
    struct task_detail detail = {
        .type = known_arg(reader, event, "OP Type"),
        .core = known_arg(reader, event, "Task Type"),
        .model = known_arg(reader, event, is_collective ? "model id" : "Model Id"),
        .blocks = known_arg(reader, event, "Block Num"),
        .bytes = known_arg(reader, event, "size(B)"),
    };
    if (is_collective) {
        detail.group = known_arg(reader, event, "group");
        detail.group_size = known_arg(reader, event, "rank_size");
        detail.data_type = known_arg(reader, event, "data_type");
        detail.algorithm = known_arg(reader, event, "alg_type");
        detail.elements = known_arg(reader, event, "count");
    }
    struct task task = BLANK_TASK;
    task.start = event->start;
    task.end = event_end(event);
    task.sub_ns_remainder = sub_ns_remainder_of(event);
    task.correlation = json_integer_or(chrome_arg(event, "connection_id"), -1);
    task.track = track_of(reader, event);
    task.name = model_intern(model, event->name);
    task.number = (uint32_t)json_integer_or(chrome_arg(event, "Task Id"), NO_ROW);
    if (is_collective)
        task.kind = TASK_COMMUNICATION;
    else
        ascend_classify_task(&task, event->name, model_text(model, detail.core));
    /* We write this where no core is known. */
    if (text_is(model_text(model, detail.core), "KERNEL"))
        detail.core = 0;
    task.detail = model_add_detail(model, &detail);
    MODEL_PUSH(model, tasks, task);
}

static void add_api_call(struct timeline_reader *reader, const struct chrome_event *event) {
    struct model *model = reader->capture->model;
    struct text name = event->name;
    text_take_item(&name, '@');
    struct api_call call = {
        .start = event->start,
        .end = event_end(event),
        .correlation = json_integer_or(chrome_arg(event, "connection_id"), -1),
        .thread = thread_of(reader, event),
        .name = model_intern(model, name.bytes ? name : event->name),
        .level = known_arg(reader, event, "level"),
    };
    MODEL_PUSH(model, api_calls, call);
}

static void add_mark(struct timeline_reader *reader, const struct chrome_event *event) {
    struct model *model = reader->capture->model;
    struct mark mark = {
        .start = event->start,
        .end = event_end(event),
        .correlation = -1,
        .thread = thread_of(reader, event),
        .message = model_intern(model, event->name),
        .domain = known_arg(reader, event, "domain"),
        .kind = (uint8_t)cann_code_of(cann_mark_kinds, json_bare(chrome_arg(event, "event_type"))),
    };
    mark.end_thread = mark.thread;
    MODEL_PUSH(model, marks, mark);
}

/* Until the labels are known, an overlap's device is the row of a track. */
static bool add_overlap(struct timeline_reader *reader, const struct chrome_event *event) {
    for (uint8_t kind = 0; kind < OVERLAP_KIND_COUNT && !event->arg_count; kind++) {
        if (text_is(event->name, overlap_names[kind])) {
            struct overlap overlap = {event->start, event_end(event),
                                      (int32_t)track_of(reader, event), kind};
            MODEL_PUSH(reader->capture->model, overlaps, overlap);
            return true;
        }
    }
    return false;
}

static bool has_arg(const struct chrome_event *event, const char *key) {
    return chrome_arg(event, key).kind != JSON_ABSENT;
}

static bool add_slice(struct timeline_reader *reader, const struct chrome_event *event) {
    bool is_on_stream = has_arg(event, "Physic Stream Id") || has_arg(event, "Stream Id");
    bool is_ours = text_is(json_bare(chrome_arg(event, "Task Type")), "COMMUNICATION") &&
                   !has_arg(event, "Batch Id") &&
                   cann_role_of(event->name, text_of("COMMUNICATION"), false, false) != ROLE_SERVES;
    if (has_arg(event, "level"))
        add_api_call(reader, event);
    else if (has_arg(event, "event_type"))
        add_mark(reader, event);
    else if (is_on_stream || has_arg(event, "connection_id") || has_arg(event, "alg_type"))
        add_task(reader, event, !is_on_stream || is_ours);
    else
        return add_overlap(reader, event);
    return true;
}

static void add_flow_end(struct timeline_reader *reader, const struct chrome_event *event) {
    struct text id = json_text(event->id, &reader->capture->scratch[0]);
    uint32_t row = pool_intern(&reader->flow_ids, id.bytes, id.length);
    if (row == NO_ROW ||
        (row >= reader->flows.count &&
         !ARRAY_PUSH(reader->flows, (struct launch_flow){CHROME_NO_TIME, CHROME_NO_TIME, 0, 0}))) {
        reader->capture->model->out_of_memory = true;
        return;
    }
    struct launch_flow *flow = &reader->flows.items[row];
    if (event->phase == 's' && flow->launched == CHROME_NO_TIME) {
        flow->launched = event->start;
        flow->thread = thread_of(reader, event);
    } else if (event->phase == 'f' && flow->started == CHROME_NO_TIME) {
        flow->started = event->start;
        flow->track = track_of(reader, event);
    }
}

static void add_lane_note(struct timeline_reader *reader, const struct chrome_event *event) {
    struct model *model = reader->capture->model;
    struct text label = json_bare(chrome_arg(event, "labels"));
    int64_t device;
    if (text_starts_with(label, "NPU ") &&
        number_read_integer(text_after(label, strlen("NPU ")), &device) && device >= 0 &&
        device < INT32_MAX)
        model->out_of_memory |=
            !map_put(&reader->devices, (uint64_t)pid_of(event), 0, (uint32_t)device);
    model->out_of_memory |=
        !ARRAY_PUSH(reader->notes, (struct lane_note){pid_of(event), model->other_events.count});
}

/* Level0 shows no API calls. The vendor goes by the starts of names, and loses kernels that way. */
static bool is_pruned(const struct model *model, const struct chrome_event *event) {
    return model->run.level == LEVEL_0 &&
           (has_arg(event, "level") || text_starts_with(event->name, "acl_to_npu") ||
            (event->phase == 'M' && text_is(json_bare(chrome_arg(event, "name")), "CANN")));
}

void device_events_add(struct timeline_reader *reader, const struct chrome_event *event) {
    struct model *model = reader->capture->model;
    bool has_time = event->start != CHROME_NO_TIME, repeats_model = false;
    if (event->phase == 'X' && has_time) {
        repeats_model = add_slice(reader, event);
    } else if (text_is(event->category, "HostToDevice") && has_time) {
        add_flow_end(reader, event);
        repeats_model = true;
    }
    if (is_pruned(model, event))
        return;
    if (event->phase == 'M')
        add_lane_note(reader, event);
    chrome_keep_event(model, event, repeats_model, &reader->capture->scratch[0]);
    if (!model->out_of_memory)
        model->other_events.items[model->other_events.count - 1].sub_ns_remainder =
            sub_ns_remainder_of(event);
}

/* The API call that the flow starts with, or else a new point in its place. */
static uint32_t find_launch(struct model *model, const struct map *calls,
                            const struct launch_flow *flow, const struct task *task) {
    uint32_t row = map_get(calls, (uint64_t)flow->launched, flow->thread);
    if (row != NO_ROW)
        return row;
    MODEL_PUSH(model, api_calls,
               (struct api_call){.start = flow->launched,
                                 .end = flow->launched,
                                 .correlation = task->correlation,
                                 .thread = flow->thread,
                                 .kind = API_LAUNCH_POINT});
    return (uint32_t)model->api_calls.count - 1;
}

static void link_tasks(struct timeline_reader *reader) {
    struct model *model = reader->capture->model;
    struct map tasks = {0}, calls = {0};
    for (size_t row = reader->first_task; row < model->tasks.count; row++)
        model->out_of_memory |= !map_put(&tasks, (uint64_t)model->tasks.items[row].start,
                                         model->tasks.items[row].track, (uint32_t)row);
    for (size_t row = reader->first_call; row < model->api_calls.count; row++) {
        const struct api_call *call = &model->api_calls.items[row];
        model->out_of_memory |= call->kind == API_RUNTIME && !map_put(&calls, (uint64_t)call->start,
                                                                      call->thread, (uint32_t)row);
    }
    for (size_t at = 0; at < reader->flows.count && !model->out_of_memory; at++) {
        const struct launch_flow *flow = &reader->flows.items[at];
        uint32_t row = flow->launched == CHROME_NO_TIME
                           ? NO_ROW
                           : map_get(&tasks, (uint64_t)flow->started, flow->track);
        if (row != NO_ROW)
            model->tasks.items[row].launch =
                find_launch(model, &calls, flow, &model->tasks.items[row]);
    }
    map_free(&tasks);
    map_free(&calls);
}

static void apply_labels(struct timeline_reader *reader) {
    struct model *model = reader->capture->model;
    for (size_t row = reader->first_track; row < model->tracks.count; row++) {
        uint32_t device = map_get(&reader->devices, (uint64_t)model->tracks.items[row].view_pid, 0);
        if (device != NO_ROW)
            model->tracks.items[row].device = (int32_t)device;
    }
    for (size_t row = reader->first_overlap; row < model->overlaps.count; row++)
        model->overlaps.items[row].device =
            model->tracks.items[model->overlaps.items[row].device].device;
}

/* The framework's process and its collector's lane are described anew by whoever writes them. */
static void drop_framework_notes(struct timeline_reader *reader) {
    struct model *model = reader->capture->model;
    struct map pids = {0};
    for (size_t row = 0; row < model->threads.count; row++) {
        uint64_t pid = model->threads.items[row].pid;
        model->out_of_memory |=
            !map_put(&pids, pid, 0, 0) || !map_put(&pids, (pid << PROCESS_SHIFT >> 5) + 1, 1, 0);
    }
    struct other_event *events = model->other_events.items;
    for (size_t at = 0; at < reader->notes.count; at++) {
        int64_t pid = reader->notes.items[at].pid;
        if (pid == -1 || map_get(&pids, (uint64_t)pid, 0) != NO_ROW ||
            map_get(&pids, (uint64_t)pid >> 5, 1) != NO_ROW)
            events[reader->notes.items[at].row].members = 0;
    }
    size_t kept = 0;
    for (size_t row = 0; row < model->other_events.count; row++)
        if (events[row].members)
            events[kept++] = events[row];
    model->other_events.count = kept;
    map_free(&pids);
}

void device_events_finish(struct timeline_reader *reader) {
    struct model *model = reader->capture->model;
    if (!model->out_of_memory) {
        link_tasks(reader);
        apply_labels(reader);
        drop_framework_notes(reader);
    }
    model->run.has_vendor_timeline |= model->tasks.count > reader->first_task ||
                                      reader->flows.count ||
                                      (reader->sides & SIDE_DEVICE && model->other_events.count);
    map_free(&reader->tracks);
    map_free(&reader->threads);
    map_free(&reader->devices);
    pool_free(&reader->flow_ids);
    free(reader->flows.items);
    free(reader->notes.items);
}
