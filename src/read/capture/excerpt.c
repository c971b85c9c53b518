#include "read/capture/excerpt.h"

#include <stdlib.h>

size_t excerpt_first_chunk(const struct capture_file *file, size_t first, size_t end) {
    const struct chunk_place *chunks = file->chunks.items;
    for (size_t at = first + 1; at < end && chunks[at].header.opened.ticks <= file->header.horizon;
         at++)
        if (chunks[at].header.index != chunks[at - 1].header.index + 1)
            first = at;
    return first;
}

void excerpt_decode_resume(struct stream *stream, struct payload *payload) {
    struct capture_state *capture = stream->capture;
    uint64_t ticks = payload_below(payload, UINT64_MAX - capture->start_ticks);
    uint64_t range_count = payload_number(payload);
    stream->names.count = stream->inputs.types.count = 0;
    stream->device_time = 0;
    /* The rest is known from the chunks before, if they were read. */
    if (stream->has_state)
        return;
    stream->has_state = true;
    stream->ticks = capture->start_ticks + ticks;
    stream->range_count = range_count;
    struct thread_handle entry = {0, payload_u32(payload), stream->thread};
    if (entry.handle)
        capture->model->out_of_memory |= !ARRAY_PUSH(capture->notes.handles, entry);
    while (payload_left(payload)) {
        struct stack_entry *call = stream_push_frame(stream, payload, false);
        bool is_timed = payload_number(payload) != 0;
        if (call)
            call->is_timed = is_timed;
    }
}

/* What is left of a step must not pass for a short step. */
static uint32_t cut_name(struct capture_state *capture, struct text name) {
    if (!text_starts_with(name, STEP_PREFIX))
        return model_intern(capture->model, name);
    return model_intern_printf(capture->model, "%.*s (cut)", (int)name.length, name.bytes);
}

static void add_cut_range(struct stream *stream, const struct follower *follower,
                          const struct followed_range *range) {
    struct capture_state *capture = stream->capture;
    struct model *model = capture->model;
    size_t segment = 0;
    int64_t end =
        range->end_ticks && range->end_ticks < UINT64_MAX - capture->start_ticks
            ? timebase_ns(&capture->timebase, &segment, capture->start_ticks + range->end_ticks)
            : NOT_ENDED;
    if (end > capture->to)
        end = NOT_ENDED;
    else if (end != NOT_ENDED && end > capture->last_time)
        capture->last_time = end;
    struct new_range cut = {
        .start = capture->from,
        .end = end,
        .sequence = -1,
        .thread = stream->thread,
        .name = cut_name(capture, follower_text(follower, range->name)),
        .scope = range->flags >> BEGIN_SCOPE_SHIFT & BEGIN_SCOPE_MASK,
        .flags = range->flags & BEGIN_ASYNC ? RANGE_ASYNC : 0,
    };
    if (builder_add_range(&capture->builder, &cut) == NO_ROW)
        return;
    model->threads.items[stream->thread].range_count++;
    fibers_note_cut_range(stream, range->fiber);
    fibers_note_doubts(stream, range->flags);
    stream->cut_ranges++;
    model->health[HEALTH_CUT_RANGES]++;
}

void excerpt_add_cut_ranges(struct stream *stream) {
    struct follower *follower = stream->follower;
    FOR_EACH (range, follower->open)
        if (range->ticks < follower->boundary && tracker_trusts(stream->capture->tracker, range))
            stream->capture->model->out_of_memory |= !ARRAY_PUSH(follower->crossing, *range);
    ARRAY_SORT(follower->crossing, follow_compare_ordinals);
    FOR_EACH (each, follower->crossing)
        if (each->ordinal < stream->range_count)
            add_cut_range(stream, follower, each);
}

void excerpt_end_cut_range(struct stream *stream, uint64_t ordinal) {
    const struct followed_range *cut = stream->follower->crossing.items;
    const struct followed_range *range =
        bsearch(&ordinal, cut, stream->cut_ranges, sizeof *cut, follow_compare_ordinals);
    if (!range || stream->capture->start_ticks + range->end_ticks != stream->ticks)
        return;
    size_t row = stream->first_row - stream->cut_ranges + (size_t)(range - cut);
    stream->capture->model->ranges.end[row] = stream->time;
}
