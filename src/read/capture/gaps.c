#include "read/capture/gaps.h"

#include "base/sort.h"
#include "read/capture/stream.h"

#include <opscope/device.h>

#include <stdio.h>
#include <stdlib.h>

/* A move loses only what other threads launch during it. */
static const char *const causes[] = {
    [OPSCOPE_COLLECTOR_HOLDING] = "the collector had not handed it over, which it does at the stop "
                                  "and when its budget is used",
    [OPSCOPE_COLLECTOR_OVER_BUDGET] =
        "the collector's budget was used, and its records could not "
        "be moved to the capture; end steps with "
        "step(), record less, or on CUDA set OPSCOPE_COLLECTOR=native",
    [OPSCOPE_COLLECTOR_OUT_OF_SPACE] = "the capture reached its size limit, or the disk was full; "
                                       "record fewer steps, or allow more space",
    [OPSCOPE_COLLECTOR_FAILED] = "the collector failed, had to give way, or was interrupted",
    [OPSCOPE_COLLECTOR_MOVING_UNWAITED] = "the collector's records were moved to the capture while "
                                          "the device was still busy; if it is only slow, raise "
                                          "OPSCOPE_FLUSH_SECONDS",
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
    if (capture->keeps_earlier_notes && entry.time < capture->from &&
        entry.state < COUNT_OF(causes)) { /* the last of them lasts into the window */
        entry.time = capture->from;
        capture->collector_states.count = 0;
    }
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
        snprintf(until, sizeof until, losses.count > 1 ? "%.3f s, and %zu more %s" : "%.3f s",
                 (double)(losses.first.end - capture->from) / 1e9, losses.count - 1,
                 plural(losses.count - 1, "time", "times"));
    model_warn(capture->model,
               "device activity is missing from %.3f s into the profile until %s, as %s",
               (double)(losses.first.start - capture->from) / 1e9, until, cause);
}

static bool is_during_move(const struct capture_state *capture, int64_t time) {
    const struct collector_state *states = capture->collector_states.items;
    size_t begun = COUNT_UP_TO(capture->collector_states, time, time);
    return begun && begun < capture->collector_states.count &&
           states[begun - 1].state == OPSCOPE_COLLECTOR_MOVING;
}

/* Only the thread that ends the step stands still. Threads that never launch, such as a data
 * loader's, lose nothing. */
static void warn_of_other_threads(struct capture_state *capture, size_t first_api_call) {
    struct model *model = capture->model;
    const struct ranges *ranges = &model->ranges;
    bool *launches = calloc(model->threads.count + 1, sizeof *launches);
    if (!launches) {
        model->out_of_memory = true;
        return;
    }
    for (size_t row = first_api_call; row < model->api_calls.count; row++)
        if (model->api_calls.items[row].expects_task)
            launches[model->api_calls.items[row].thread] = true;
    size_t count = 0;
    int64_t first = INT64_MAX;
    for (size_t row = capture->builder.first_range; row < ranges->count; row++)
        if (launches[ranges->thread[row]] && is_during_move(capture, ranges->start[row])) {
            count++;
            first = time_least(first, ranges->start[row]);
        }
    free(launches);
    if (!count)
        return;
    model_warn(model,
               "the device activity of %zu %s is missing, the first at %.3f s into the "
               "profile, as other threads ran them while the collector's records were moved to the "
               "capture; record less, or on CUDA set OPSCOPE_COLLECTOR=native",
               count, plural(count, "operator", "operators"),
               (double)(first - capture->from) / 1e9);
    model->health[HEALTH_DEVICE_PROBLEMS]++;
}

void gaps_add(struct capture_state *capture, size_t first_api_call, int64_t stop) {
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
    uint64_t *problems = &capture->model->health[HEALTH_DEVICE_PROBLEMS];
    for (size_t state = 0; state < COUNT_OF(causes); state++) {
        if (!by_state[state].count || !causes[state])
            continue;
        warn(capture, by_state[state], causes[state], stop);
        /* A failure was counted with its own sentence, which gives the cause and not the time. */
        *problems += state != OPSCOPE_COLLECTOR_FAILED || !*problems;
    }
    if (by_state[OPSCOPE_COLLECTOR_MOVING].count)
        warn_of_other_threads(capture, first_api_call);
}
