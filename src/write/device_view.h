/* The part of trace_view.json that CANN supplies on Ascend, drawn from the model. Tools find its
 * lanes by their names, so these are Ascend's on every platform. */
#ifndef WRITE_DEVICE_VIEW_H
#define WRITE_DEVICE_VIEW_H

#include "write/timeline.h"

/* The order of the lanes, which is also packed into their process ids. */
enum view_lane {
    LANE_COLLECTOR = 1,
    LANE_MARKS = 6,
    LANE_API = 7,
    LANE_HARDWARE = 14,
    LANE_COMMUNICATION = 16,
    LANE_OVERLAP = 31,
};

static inline uint64_t view_pid(uint32_t pid, enum view_lane lane, int32_t device) {
    return (uint64_t)pid << 10 | (uint64_t)lane << 5 | ((uint32_t)device & 31);
}

/* For the timeline's `details`. */
renderer device_view_render_detail;

/* Rows for sections whose context is the timeline. The first is a single row. */
void device_view_add_lanes(const void *timeline, size_t row, struct buffer *out);
void device_view_add_api_call(const void *timeline, size_t row, struct buffer *out);
void device_view_add_mark(const void *timeline, size_t row, struct buffer *out);
void device_view_add_task(const void *timeline, size_t row, struct buffer *out);
void device_view_add_overlap(const void *timeline, size_t row, struct buffer *out);
/* The flow from a task's operator, which is drawn beside a vendor's timeline too. */
void device_view_add_operator_flow(const void *timeline, size_t row, struct buffer *out);

#endif
