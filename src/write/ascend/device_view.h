/* The part of trace_view.json that CANN supplies on Ascend, drawn from the model. Tools find its
 * lanes by their names, so these are Ascend's on every platform. */
#ifndef WRITE_ASCEND_DEVICE_VIEW_H
#define WRITE_ASCEND_DEVICE_VIEW_H

#include "write/ascend/ascend.h"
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

/* The vendor's ids have room for 32 devices. */
static inline uint64_t view_pid(uint32_t pid, enum view_lane lane, int32_t device) {
    return (uint64_t)pid << 10 | (uint64_t)lane << 5 | ((uint32_t)device & 31);
}

/* The members "pid" and "tid", each after a comma. */
struct written_place {
    char bytes[63];
    uint8_t length;
};

struct device_view {
    struct timeline timeline; /* first, for the rows that take a timeline; its times are absolute */
    struct rendered details;  /* members of a task's "args", each after a comma */
    struct map spare_pids;    /* by process and group of 32 devices, for all groups but the first */
    struct written_place *threads;
    struct written_place (*tracks)[2]; /* the second is for collectives */
};

/* Set the timeline's model and zero the rest. Free the view, and its timeline, even if this fails.
 */
bool device_view_prepare(struct device_view *view);
void device_view_free(struct device_view *view);

/* Rows for sections whose context is the view. The first is a single row. */
void device_view_add_lanes(const void *view, size_t row, struct buffer *out);
void device_view_add_api_call(const void *view, size_t row, struct buffer *out);
void device_view_add_mark(const void *view, size_t row, struct buffer *out);
void device_view_add_task(const void *view, size_t row, struct buffer *out);
void device_view_add_overlap(const void *view, size_t row, struct buffer *out);
/* The flow from a task's operator, which is drawn beside a vendor's timeline too. */
void device_view_add_operator_flow(const void *view, size_t row, struct buffer *out);

#endif
