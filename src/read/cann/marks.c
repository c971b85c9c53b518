/* mstx marks and ranges: on the host, and where they were put on a stream. */
#include "read/cann/names.h"
#include "read/cann/stream.h"
#include "read/cann_codes.h"

enum {
    MESSAGE_BYTES = 156,
    INSTANT_POINT = 11,
    RANGE_POINT = 12,
    RELEASE_WITH_PAIRED_POINTS = 901,
};

/* A long message is cut into several records, anywhere in a character. */
struct segment {
    struct mark mark;
    size_t order; /* in the file */
    uint32_t number;
    bool can_continue;
    char message[MESSAGE_BYTES];
};

static struct segment read_segment(struct cann *cann, const uint8_t *record, size_t order) {
    enum {
        EXTENDED_MARK = 3
    };
    const struct clock *clock = &cann->host.host_clock;
    uint32_t type = u32_at(record + 48);
    uint32_t thread = builder_thread(&cann->builder, cann->host.pid, u32_at(record + 40));
    struct segment segment = {
        .mark = {.start = clock_time(clock, u64_at(record + 64)),
                 .end = clock_time(clock, u64_at(record + 72)),
                 .correlation = -1,
                 .thread = thread,
                 .end_thread = thread,
                 .kind = type < EXTENDED_MARK ? (uint8_t)type : MARK_INSTANT},
        .order = order,
        .can_continue = u16_at(record + 24) == 1,
    };
    if (segment.mark.end < segment.mark.start) {
        segment.mark.end = segment.mark.start;
        cann->model->health[HEALTH_IMPOSSIBLE_TIMES] +=
            segment.mark.kind != MARK_INSTANT && u64_at(record + 72);
    }
    if (segment.can_continue) {
        uint32_t domain = map_get(&cann->hashes, u64_at(record + 88), 0);
        segment.number = u16_at(record + 26);
        segment.mark.id = u64_at(record + 80);
        segment.mark.correlation = (int64_t)(NO_MARK_CONNECTION + 1 + segment.mark.id);
        segment.mark.domain = domain == NO_ROW ? cann_text(cann, "invalid") : domain;
    }
    memcpy(segment.message, record + 100, MESSAGE_BYTES);
    return segment;
}

static int compare_segments(const void *a, const void *b) {
    const struct segment *left = a, *right = b;
    return left->mark.correlation != right->mark.correlation
               ? COMPARE(left->mark.correlation, right->mark.correlation)
           : left->number != right->number ? COMPARE(left->number, right->number)
                                           : COMPARE(left->order, right->order);
}

static void add_mark(struct cann *cann, const struct segment *segments, size_t count) {
    struct buffer *message = cann_fresh_scratch(cann);
    for (size_t at = 0; at < count; at++)
        buffer_add(message, segments[at].message, strnlen(segments[at].message, MESSAGE_BYTES));
    struct mark mark = segments->mark;
    mark.message = cann_scratch_text(cann);
    cann_note(cann, UNCONFIRMED_MARKERS);
    if (segments->can_continue)
        cann_put(cann, &cann->mark_messages, mark.id, 0, mark.message);
    if (mark.start >= cann->host.begin)
        MODEL_PUSH(cann->model, marks, mark);
}

void cann_read_host_marks(struct cann *cann) {
    AUTO_FREE ARRAY(struct segment) all = {0};
    struct stream stream = stream_open_host(cann, "additional.msproftx");
    FOR_EACH_RECORD (record, stream)
        if (stream_check_tick(&stream, u64_at(record + 64)) &&
            stream_check_tick(&stream, u64_at(record + 72)))
            CANN_PUSH(cann, all, read_segment(cann, record, all.count));
    ARRAY_SORT(all, compare_segments);
    for (size_t first = 0, end; first < all.count; first = end) {
        for (end = first + 1; end < all.count && all.items[end].number &&
                              all.items[end].mark.correlation == all.items[first].mark.correlation;)
            end++;
        add_mark(cann, all.items + first, end - first);
    }
}

void cann_add_trace_point(struct cann *cann, const struct part *part, const uint8_t *record) {
    bool is_950 = part->chip->family == FAMILY_950;
    uint32_t tag = u16_at(record + (is_950 ? 32 : 36));
    struct trace_point point = {
        .time = clock_time(&part->device_clock, u64_at(record + 8)),
        .mark = u64_at(record + 16),
        .model = (uint32_t)u64_at(record + 24),
        .stream = is_950 ? u16_at(record + 34) : u16_at(record + 32) & cann_stream_mask(cann),
        .task = is_950 ? u32_at(record + 36) : u16_at(record + 34),
        .is_instant = tag == INSTANT_POINT && part->release >= RELEASE_WITH_PAIRED_POINTS,
    };
    if (tag == INSTANT_POINT || tag == RANGE_POINT)
        CANN_PUSH(cann, cann->trace_points, point);
}

static int compare_points(const void *a, const void *b) {
    const struct trace_point *left = a, *right = b;
    return left->mark != right->mark ? COMPARE(left->mark, right->mark)
                                     : COMPARE(left->time, right->time);
}

static void add_device_mark(struct cann *cann, const struct part *part,
                            const struct trace_point *first, const struct trace_point *last) {
    uint32_t message = map_get(&cann->mark_messages, first->mark, 0);
    struct task_detail detail = {.core = cann_text(cann, CANN_MARKER_TYPE),
                                 .model = cann_number_text(cann, first->model)};
    struct task task = BLANK_TASK;
    task.start = first->time;
    task.end = last->time;
    task.correlation = (int64_t)(NO_MARK_CONNECTION + 1 + first->mark);
    task.track = builder_track(&cann->builder, cann->host.pid, part->device, first->stream);
    task.name = message == NO_ROW ? detail.core : message;
    task.detail = model_add_detail(cann->model, &detail);
    task.number = first->task;
    task.kind = TASK_OTHER;
    cann_note(cann, UNCONFIRMED_MARKERS);
    MODEL_PUSH(cann->model, tasks, task);
}

/* A mark in a graph passes once in each replay, which only recent releases tell apart. */
void cann_add_device_marks(struct cann *cann, struct part *part) {
    const struct trace_point *points = cann->trace_points.items;
    size_t count = cann->trace_points.count;
    size_t most = part->release >= RELEASE_WITH_PAIRED_POINTS ? 2 : count;
    ARRAY_SORT(cann->trace_points, compare_points);
    for (size_t first = 0, end; first < count; first = end) {
        for (end = first + 1; end < count && end - first < most && !points[first].is_instant &&
                              points[end].mark == points[first].mark;)
            end++;
        if (points[first].time >= part->begin)
            add_device_mark(cann, part, &points[first], &points[end - 1]);
    }
    cann->trace_points.count = 0;
}
