/* Finding the stream that a record speaks of. */
#include "read/cann/stream.h"

enum {
    UNKNOWN_STREAM = 65535
};

uint32_t cann_intern(struct cann *cann, struct pool *pool, const void *bytes, size_t length) {
    uint32_t id = pool_intern(pool, bytes, length);
    return cann_allocated(cann, id != NO_ROW) ? id : 0;
}

struct lane *cann_find_lane(const struct cann *cann, int32_t device, uint32_t stream) {
    uint32_t row = map_get(&cann->lane_rows, stream, (uint32_t)device);
    return row == NO_ROW ? NULL : &cann->lanes.items[row];
}

struct lane *cann_lane(struct cann *cann, int32_t device, uint32_t stream) {
    uint32_t row = map_get(&cann->lane_rows, stream, (uint32_t)device);
    if (LIKELY(row != NO_ROW))
        return &cann->lanes.items[row];
    struct lane fresh = {.device = device, .stream = stream};
    row = (uint32_t)cann->lanes.count;
    if (!CANN_PUSH(cann, cann->lanes, fresh) ||
        !cann_allocated(cann, map_put(&cann->lane_rows, stream, (uint32_t)device, row)))
        return NULL;
    return &cann->lanes.items[row];
}

size_t lane_runs_before(const struct lane *lane, int64_t time) {
    size_t below = 0;
    for (size_t count = lane->runs.count; below < count;) {
        size_t middle = below + (count - below) / 2;
        if (lane->runs.items[middle].start < time)
            below = middle + 1;
        else
            count = middle;
    }
    return below;
}

struct task_id cann_task_id(const struct cann *cann, const struct part *part,
                            const uint8_t *fields) {
    if (part->chip->family == FAMILY_950) {
        uint32_t row = map_get(&cann->task_lanes, u32_at(fields), (uint32_t)part->device);
        return (struct task_id){row == NO_ROW ? UNKNOWN_STREAM : cann->lanes.items[row].stream,
                                u32_at(fields)};
    }
    uint32_t first = u16_at(fields), second = u16_at(fields + 2);
    if (cann->has_wide_streams)
        return first & 0x8000
                   ? (struct task_id){second & 0x7FFF, (second & 0x8000) | (first & 0x7FFF)}
                   : (struct task_id){first, second};
    if (first & 0x1000)
        return (struct task_id){first & 0x7FF, (second & 0x1FFF) | (first & 0xE000)};
    if (first & 0x2000)
        return (struct task_id){second & 0x7FF, (first & 0x0FFF) | (second & 0xF000)};
    return (struct task_id){first & 0x7FF, second};
}
