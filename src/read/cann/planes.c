/* The timeline's communication lanes: for each group its collectives, and under them the planes. */
#include "codec/json.h"
#include "codec/number.h"
#include "read/cann/communication.h"
#include "read/cann/output.h"

#include <math.h>

enum {
    MAX_PLANES = 1024
};

static bool is_drawn(const struct hccl_step *step) {
    return step->member->name && step->plane >= 0 && step->plane < MAX_PLANES;
}

static uint32_t add_track(struct cann *cann, const struct part *part,
                          const struct execution *execution) {
    struct model *model = cann->model;
    struct text group = model_text(model, communication_group_name(cann, execution));
    buffer_printf(cann_fresh_scratch(cann), "Group %s%s Communication", group.bytes,
                  execution->issued->is_fused ? " Aicpu" : "");
    struct track track = {.pid = cann->host.pid,
                          .device = part->device,
                          .stream = -1 - (int64_t)model->tracks.count,
                          .name = cann_scratch_text(cann),
                          .view_pid = timeline_pid(part, LANE_COMMUNICATION),
                          .keeps_view = true};
    MODEL_PUSH(model, tracks, track);
    return (uint32_t)model->tracks.count - 1;
}

void planes_lay_out(struct cann *cann, const struct part *part, struct execution *executions,
                    size_t count) {
    struct model *model = cann->model;
    size_t first_track = model->tracks.count;
    CLEANUP(map_free) struct map tracks = {0};
    for (struct execution *each = executions; count && each < executions + count; each++) {
        each->track = map_get(&tracks, each->group, each->issued->is_fused);
        if (each->track == NO_ROW) {
            each->track = add_track(cann, part, each);
            cann_put(cann, &tracks, each->group, each->issued->is_fused, each->track);
        }
        if (cann_has_stopped(cann))
            break;
        /* For now, this holds how many planes the group has. */
        int64_t *planes = &model->tracks.items[each->track].view_tid;
        for (size_t at = 0; at < each->step_count; at++)
            if (is_drawn(&each->steps[at]) && each->steps[at].plane >= *planes)
                *planes = each->steps[at].plane + 1;
    }
    int64_t tid = 0;
    for (size_t row = first_track; row < model->tracks.count; row++) {
        int64_t planes = model->tracks.items[row].view_tid;
        model->tracks.items[row].view_tid = tid++;
        for (int32_t plane = 0; plane < planes; plane++)
            draw_plane_name(cann, part, tid++, plane);
    }
}

static void add_number(struct buffer *out, const char *key, uint64_t value) {
    buffer_add_string(out, key);
    number_add_unsigned(out, value);
}

/* With six decimals. */
static void add_real(struct buffer *out, const char *key, double value) {
    uint64_t millionths = value > 0 && value < 1e12 ? (uint64_t)llround(value * 1e6) : 0;
    add_number(out, key, millionths / 1000000);
    size_t point = out->length;
    number_add_unsigned(out, 1000000 + millionths % 1000000);
    if (!out->failed)
        out->bytes[point] = '.'; /* in place of the leading 1 */
}

static void add_code(struct buffer *out, const char *key, enum enumeration names, uint32_t value) {
    buffer_add_string(out, key);
    buffer_add_char(out, '"');
    cann_add_name(out, names, value);
    buffer_add_char(out, '"');
}

static void draw_step(struct cann *cann, const struct execution *execution,
                      const struct hccl_step *step) {
    const struct member *member = step->member;
    const struct track *track = &cann->model->tracks.items[execution->track];
    struct text name = model_text(cann->model, member->name);
    struct buffer *out = cann_fresh_scratch(cann);
    buffer_add_string(out, "\"ph\":\"X\",\"name\":");
    json_add_string(out, name);
    add_number(out, ",\"pid\":", (uint64_t)track->view_pid);
    add_number(out, ",\"tid\":", (uint64_t)(track->view_tid + 1 + step->plane));
    add_number(out, ",\"args\":{\"notify_id\":\"", member->notify);
    add_real(out, "\",\"duration estimated(us)\":", member->estimate);
    add_number(out, ",\"stream id\":", step->stream);
    add_number(out, ",\"task id\":", step->task);
    add_number(out, ",\"context id\":", step->context);
    buffer_add_string(out, ",\"task type\":");
    json_add_string(out, name);
    add_number(out, ",\"src rank\":", member->local_rank);
    add_number(out, ",\"dst rank\":", member->remote_rank);
    add_code(out, ",\"transport type\":", NAMES_HCCL_TRANSPORT, member->transport);
    add_number(out, ",\"size(Byte)\":", member->bytes);
    add_code(out, ",\"data type\":", NAMES_HCCL_DATA_TYPE, member->data_type);
    add_code(out, ",\"link type\":", NAMES_HCCL_LINK, member->link);
    add_real(out, ",\"bandwidth(GB/s)\":", step->bandwidth);
    add_number(out, ",\"model id\":", execution->issued->model);
    buffer_add_char(out, '}');
    draw_scratch(cann, step->start, step->end - step->start);
}

void planes_draw(struct cann *cann, const struct execution *execution) {
    for (size_t at = 0; at < execution->step_count; at++)
        if (is_drawn(&execution->steps[at]))
            draw_step(cann, execution, &execution->steps[at]);
}
