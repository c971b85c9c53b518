#include "read/capture/stream.h"

#include "read/capture/collective.h"
#include "read/capture/device.h"
#include "read/capture/excerpt.h"
#include "read/capture/keywords.h"
#include "read/capture/python.h"
#include "read/graph_notes.h"

#include <opscope/record.h>
#include <stdlib.h>

static struct thread *stream_thread(const struct stream *stream) {
    return &stream->capture->model->threads.items[stream->thread];
}

static uint32_t current_stack(const struct stream *stream) {
    return stream->stack.count ? stream->stack.items[stream->stack.count - 1].stack : 0;
}

static void open_call(struct stream *stream, struct stack_entry *entry, int64_t time) {
    struct model *model = stream->capture->model;
    struct call call = {time,   NOT_ENDED, stream->thread, stream->open_call - 1, entry->stack,
                        NO_ROW, 0};
    if (!ARRAY_PUSH(model->calls, call)) {
        model->out_of_memory = true;
        return;
    }
    stream->open_call = (uint32_t)model->calls.count;
    entry->call = stream->open_call - 1;
}

void stream_reach_window(struct stream *stream) {
    stream->has_reached_window = true;
    stream->skipped_ranges = stream->range_count;
    if (stream->follower)
        excerpt_add_cut_ranges(stream);
    stream->first_row = stream->capture->model->ranges.count;
    fibers_reach_window(stream);
    FOR_EACH_MUTABLE (each, stream->stack)
        if (each->is_timed)
            open_call(stream, each, stream->capture->from);
}

/* Advances the stream's time, and tells whether it is inside the window. */
static inline bool take_time(struct stream *stream, struct payload *payload) {
    struct capture_state *capture = stream->capture;
    stream->ticks += payload_below(payload, UINT64_MAX - stream->ticks);
    int64_t time = timebase_ns(&capture->timebase, &stream->time_segment, stream->ticks);
    /* No two records of a thread share a time, so times alone give their nesting. */
    stream->time = time > stream->time ? time : stream->time + 1;
    if (UNLIKELY(stream->time < capture->from))
        return false;
    if (UNLIKELY(!stream->has_reached_window))
        stream_reach_window(stream);
    if (UNLIKELY(stream->time > capture->to))
        return false;
    if (stream->time > capture->last_time)
        capture->last_time = stream->time;
    return true;
}

bool stream_take_time(struct stream *stream, struct payload *payload) {
    return take_time(stream, payload);
}

static uint32_t take_text(struct stream *stream, struct payload *payload) {
    return model_intern(stream->capture->model, payload_text(payload));
}

/* A frame may be defined in a stream that has not been read yet. */
static uint32_t take_frame(struct stream *stream, struct payload *payload) {
    struct capture_state *capture = stream->capture;
    struct model *model = capture->model;
    uint32_t id = payload_u32(payload), frame = map_get(&capture->frames, id, 0);
    if (LIKELY(frame != NO_ROW))
        return frame;
    frame = (uint32_t)model->frames.count;
    struct frame unknown = {.name = model_intern(model, text_of("<unknown>"))};
    if (ARRAY_PUSH(model->frames, unknown) && map_put(&capture->frames, id, 0, frame))
        return frame;
    model->out_of_memory = true;
    return 0;
}

static void decode_begin(struct stream *stream, struct payload *payload) {
    struct model *model = stream->capture->model;
    bool is_wanted = take_time(stream, payload);
    if (is_wanted && stream_is_paused(stream)) {
        is_wanted = false;
        model->out_of_memory |= !pauses_skip_range(&stream->paused, stream->range_count);
    }
    stream->fibers_seen = stream->time;
    uint32_t name = stream_take_name(stream, payload);
    uint64_t flags = payload_number(payload);
    int64_t sequence = flags & BEGIN_SEQUENCE ? (int64_t)payload_number(payload) : -1;
    uint32_t forward_thread = flags & BEGIN_FORWARD_THREAD ? payload_u32(payload) : 0;
    uint32_t overload = flags & BEGIN_OVERLOAD ? stream_take_name(stream, payload) : 0;
    uint32_t inputs =
        is_wanted && flags & BEGIN_INPUTS ? inputs_decode(&stream->inputs, payload, model) : 0;
    stream->range_count++;
    uint32_t row = is_wanted && !payload->is_bad ? model_add_range(model) : NO_ROW;
    if (row == NO_ROW)
        return;
    struct ranges *ranges = &model->ranges;
    stream_thread(stream)->range_count++;
    ranges->start[row] = stream->time;
    ranges->end[row] = NOT_ENDED;
    ranges->sequence[row] = sequence;
    ranges->thread[row] = stream->thread;
    ranges->forward_thread[row] = forward_thread;
    ranges->name[row] = name;
    ranges->overload[row] = overload;
    ranges->inputs[row] = inputs;
    ranges->stack[row] = current_stack(stream);
    if (payload_left(payload) && ranges->stack[row])
        ranges->stack[row] = model_stack_at_line(model, ranges->stack[row], payload_u32(payload));
    ranges->scope[row] = flags >> BEGIN_SCOPE_SHIFT & BEGIN_SCOPE_MASK;
    ranges->flags[row] = flags & BEGIN_ASYNC ? RANGE_ASYNC : 0;
    if (UNLIKELY(flags >> BEGIN_DOUBTS_SHIFT)) {
        fibers_note_doubts(stream, flags);
        if (flags >> BEGIN_DOUBTS_SHIFT & OPSCOPE_DOUBT_STACK) {
            ranges->stack[row] = 0;
            model->health[HEALTH_MISSING_STACKS]++;
        }
    }
}

static void decode_end(struct stream *stream, struct payload *payload) {
    bool is_wanted = take_time(stream, payload);
    stream->fibers_seen = stream->time;
    uint64_t ordinal = stream->range_count - payload_number(payload);
    uint64_t index = pauses_index_of(&stream->paused, ordinal, stream->skipped_ranges);
    if (UNLIKELY(ordinal < stream->skipped_ranges) && is_wanted && stream->cut_ranges)
        excerpt_end_cut_range(stream, ordinal);
    if (!is_wanted || payload->is_bad || index >= rows_in_window(stream))
        return;
    int64_t *end = &stream->capture->model->ranges.end[stream->first_row + index];
    if (*end == NOT_ENDED)
        *end = stream->time;
}

static void decode_foreign_end(struct stream *stream, struct payload *payload) {
    bool is_wanted = take_time(stream, payload);
    struct foreign_end end = {.time = stream->time, .stream = payload_u32(payload)};
    end.ordinal = payload_number(payload);
    if (is_wanted && !payload->is_bad && !ARRAY_PUSH(stream->capture->foreign_ends, end))
        stream->capture->model->out_of_memory = true;
}

static void decode_frame(struct stream *stream, struct payload *payload) {
    uint32_t id = take_frame(stream, payload);
    struct frame frame = {.is_garbage_collection =
                              payload_number(payload) & FRAME_GARBAGE_COLLECTION};
    frame.name = take_text(stream, payload);
    frame.module = take_text(stream, payload);
    stream->capture->model->run.has_function_frames = true;
    if (id && !payload->is_bad)
        stream->capture->model->frames.items[id] = frame;
}

struct stack_entry *stream_push_frame(struct stream *stream, struct payload *payload,
                                      bool is_timed) {
    struct model *model = stream->capture->model;
    uint32_t stack = model_push_frame(model, current_stack(stream), take_frame(stream, payload));
    if (payload->is_bad)
        return NULL;
    if (ARRAY_PUSH(stream->stack, (struct stack_entry){stack, NO_ROW, is_timed}))
        return &stream->stack.items[stream->stack.count - 1];
    model->out_of_memory = true;
    return NULL;
}

static void pop_frame(struct stream *stream) {
    struct capture_state *capture = stream->capture;
    uint32_t row = stream->stack.items[--stream->stack.count].call;
    if (row == NO_ROW)
        return;
    struct call *call = &capture->model->calls.items[row];
    if (stream->time <= capture->to)
        call->end = stream->time;
    stream->open_call = call->parent + 1;
    if (UNLIKELY(call->end - call->start < capture->notes.shortest_collection_ns) &&
        model_top_frame(capture->model, call->stack)->is_garbage_collection &&
        row == capture->model->calls.count - 1)
        capture->model->calls.count--;
}

static void decode_call(struct stream *stream, struct payload *payload) {
    bool is_wanted = take_time(stream, payload);
    struct stack_entry *entry = stream_push_frame(stream, payload, true);
    if (entry && is_wanted && !stream_is_paused(stream))
        open_call(stream, entry, stream->time);
}

static void decode_return(struct stream *stream, struct payload *payload) {
    take_time(stream, payload);
    if (stream->stack.count)
        pop_frame(stream);
    else
        payload_reject(payload);
}

static void decode_stack(struct stream *stream, struct payload *payload) {
    uint64_t kept = payload_below(payload, stream->stack.count + 1);
    while (!payload->is_bad && stream->stack.count > kept)
        pop_frame(stream);
    while (payload_left(payload))
        stream_push_frame(stream, payload, false);
}

static void decode_memory(struct stream *stream, struct payload *payload) {
    bool is_wanted = take_time(stream, payload);
    stream->fibers_seen = stream->time;
    struct memory_event event = {.time = stream->time, .thread = stream->thread};
    event.failed = payload_number(payload) & MEMORY_FAILED;
    event.address = payload_number(payload);
    event.bytes = unzigzag(payload_number(payload));
    event.total_allocated = (int64_t)payload_number(payload);
    event.total_reserved = (int64_t)payload_number(payload);
    event.device.type = (int16_t)unzigzag(payload_number(payload));
    event.device.index = (int16_t)unzigzag(payload_number(payload));
    if (is_wanted && !payload->is_bad && !stream_is_paused(stream))
        MODEL_PUSH(stream->capture->model, memory, event);
}

static void decode_metadata(struct stream *stream, struct payload *payload) {
    take_time(stream, payload);
    struct text key = payload_text(payload), json = payload_text(payload);
    /* A profiler's window on a light flight recorder has all operators. */
    if (stream->capture->is_window && text_is(key, LIGHT_MODE_KEY))
        return;
    if (payload->is_bad || stream->time > stream->capture->to)
        return;
    if (text_is(key, CAPTURE_COMPILER_KEY))
        python_decode_compilation(stream->capture, json);
    else if (text_is(key, GRAPH_NOTE))
        read_live_graph_note(stream->capture->model, json, stream->capture->pid);
    else
        model_set_metadata(stream->capture->model, key, json);
}

static void decode_name(struct stream *stream, struct payload *payload) {
    uint32_t text = take_text(stream, payload);
    stream->capture->model->out_of_memory |= !ARRAY_PUSH(stream->names, text);
}

static void decode_type(struct stream *stream, struct payload *payload) {
    struct model *model = stream->capture->model;
    uint32_t text = take_text(stream, payload);
    model->out_of_memory |= !ARRAY_PUSH(stream->inputs.types, model_text(model, text).bytes);
}

static void (*const decoders[UINT8_MAX + 1])(struct stream *, struct payload *) = {
    [RECORD_NAME] = decode_name,
    [RECORD_TYPE] = decode_type,
    [RECORD_FOREIGN_END] = decode_foreign_end,
    [RECORD_FRAME] = decode_frame,
    [RECORD_CALL] = decode_call,
    [RECORD_RETURN] = decode_return,
    [RECORD_STACK] = decode_stack,
    [RECORD_FIBERS] = fibers_decode,
    [RECORD_MEMORY] = decode_memory,
    [RECORD_WAIT] = python_decode_wait,
    [RECORD_TENSOR] = python_decode_tensor,
    [RECORD_COLLECTIVE] = collective_decode,
    [RECORD_KEYWORDS] = keywords_decode,
    [RECORD_METADATA] = decode_metadata,
    [RECORD_MARK] = marks_decode_own,
    [RECORD_VENDOR_MARK] = marks_decode_vendors,
    [RECORD_API_CALL] = device_decode_call,
    [RECORD_TASK] = device_decode_task,
    [RECORD_ACTIVITY] = activities_decode,
    [RECORD_COLLECTOR_STATE] = gaps_decode_state,
    [RECORD_RESUME] = excerpt_decode_resume,
};

/* A kind that is not known is passed over. */
static inline void decode_record(struct stream *stream, uint8_t kind, struct payload *payload) {
    if (kind == RECORD_BEGIN)
        decode_begin(stream, payload);
    else if (kind == RECORD_END)
        decode_end(stream, payload);
    else if (decoders[kind])
        decoders[kind](stream, payload);
    else if (kind == RECORD_HANDLE || kind == RECORD_RUN || kind == RECORD_PROBLEM ||
             kind == RECORD_COMPANION)
        notes_decode(stream, kind, payload);
    else if (kind == RECORD_THREAD)
        stream_thread(stream)->framework_thread = payload_u32(payload);
    else if (kind == RECORD_DEVICE_LOSS)
        stream->capture->model->health[HEALTH_LOST_DEVICE_RECORDS] += payload_number(payload);
    else if (kind == RECORD_FORGET_NAMES)
        stream->names.count = 0;
    else if (!kind)
        payload_reject(payload);
}

size_t stream_decode(struct stream *stream, struct text records) {
    struct payload rest = payload_of(records);
    size_t done = 0;
    while (done < records.length && !stream->capture->model->out_of_memory) {
        struct payload payload;
        uint8_t kind = payload_take_record(&rest, &payload);
        if (UNLIKELY(stream->is_permanent) && kind != RECORD_FRAME && kind != RECORD_METADATA &&
            kind != RECORD_RUN && kind != RECORD_PROBLEM)
            break;
        decode_record(stream, kind, &payload);
        if (payload.is_bad)
            break;
        done = records.length - payload_left(&rest);
    }
    stream->has_state |= done > 0;
    return done;
}

void stream_free(struct stream *stream) {
    free(stream->names.items);
    free(stream->stack.items);
    free(stream->fibers.items);
    input_decoder_free(&stream->inputs);
}
