#include "read/capture/gaps.h"

#include "read/capture/stream.h"

#include <opscope/device.h>

#include <stdio.h>

/* A move loses nothing, and a failure has a sentence of its own. */
static const char *const causes[] = {
    [OPSCOPE_COLLECTOR_HOLDING] = "the collector had not handed it over, which it does at the stop "
                                  "and when its budget is used",
    [OPSCOPE_COLLECTOR_OVER_BUDGET] = "the collector's budget was used, and its records could not "
                                      "be moved to the capture; end steps with "
                                      "step(), record less, or use collector=\"native\" on CUDA",
    [OPSCOPE_COLLECTOR_OUT_OF_SPACE] = "the capture reached its size limit, or the disk was full; "
                                       "record fewer steps, or allow more space",
    [OPSCOPE_COLLECTOR_FAILED] = NULL,
};

struct losses {
    struct interval first;
    size_t count;
};

void gaps_decode_state(struct stream *stream, struct payload *payload) {
    struct capture_state *capture = stream->capture;
    stream->device_time += unzigzag(payload_number(payload));
    struct collector_state entry = {stream_device_ticks_ns(stream, (uint64_t)stream->device_time),
                                    payload_u32(payload)};
    if (!payload->is_bad && entry.time >= capture->from && entry.state < COUNT_OF(causes))
        capture->model->out_of_memory |= !ARRAY_PUSH(capture->collector_states, entry);
}

static void add_mark(struct capture_state *capture, struct interval gap, bool is_move) {
    struct model *model = capture->model;
    bool has_threads = model->threads.count > capture->builder.first_thread;
    uint32_t thread = has_threads ? (uint32_t)capture->builder.first_thread
                                  : builder_thread(&capture->builder, capture->pid, capture->pid);
    struct mark mark = {
        .start = gap.start,
        .end = gap.end,
        .correlation = -1,
        .thread = thread,
        .end_thread = thread,
        .message = model_intern(model, text_of(is_move ? GAP_MOVE : GAP_LOSS)),
        .domain = model_intern(model, text_of(GAP_DOMAIN)),
        .kind = MARK_START_END,
        .is_own = true,
    };
    MODEL_PUSH(model, marks, mark);
}

static void warn(struct capture_state *capture, struct losses losses, const char *cause,
                 int64_t stop) {
    char until[80] = "its end";
    if (losses.first.end < stop)
        snprintf(until, sizeof until, losses.count > 1 ? "%.3f s, and %zu more time(s)" : "%.3f s",
                 (double)(losses.first.end - capture->from) / 1e9, losses.count - 1);
    model_warn(capture->model,
               "device activity is missing from %.3f s into the profile until %s, as %s",
               (double)(losses.first.start - capture->from) / 1e9, until, cause);
    capture->model->health[HEALTH_DEVICE_PROBLEMS]++;
}

void gaps_add(struct capture_state *capture, int64_t stop) {
    const struct collector_state *states = capture->collector_states.items;
    size_t count = capture->collector_states.count;
    struct losses by_state[COUNT_OF(causes)] = {0};
    for (size_t at = 0; at < count; at++) {
        const struct collector_state *next = at + 1 < count ? &states[at + 1] : NULL;
        uint32_t state = states[at].state;
        bool was_handed_over = next && next->state != OPSCOPE_COLLECTOR_HOLDING;
        if (state == OPSCOPE_COLLECTOR_ENDED ||
            (state == OPSCOPE_COLLECTOR_HOLDING && was_handed_over))
            continue;
        struct interval gap = {states[at].time, next ? time_least(next->time, capture->to) : stop};
        gap.end = time_most(gap.start, gap.end);
        if (gap.start > capture->to)
            continue;
        add_mark(capture, gap, state == OPSCOPE_COLLECTOR_MOVING);
        if (!by_state[state].count++)
            by_state[state].first = gap;
    }
    for (size_t state = 0; state < COUNT_OF(causes); state++)
        if (by_state[state].count && causes[state])
            warn(capture, by_state[state], causes[state], stop);
}
