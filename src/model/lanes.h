/* The process ids that Ascend's timeline gives its lanes. */
#ifndef MODEL_LANES_H
#define MODEL_LANES_H

#include <stdint.h>

/* This is also their order. */
enum view_lane {
    LANE_COLLECTOR = 1,
    LANE_MARKS = 6,
    LANE_API = 7,
    LANE_HARDWARE = 14,
    LANE_FREQUENCY = 15,
    LANE_COMMUNICATION = 16,
    LANE_MEMORY = 17,
    LANE_OVERLAP = 31,
};

/* An id has room for 32 devices. Further devices are drawn as those of spare processes. Their pids
 * count down from where the ids would pass 31 bits, which viewers may not take. */
enum {
    LANE_DEVICES = 32,
    FIRST_SPARE_PID = INT32_MAX >> 10,
};

static inline uint64_t view_pid(uint32_t pid, enum view_lane lane, int32_t device) {
    return (uint64_t)pid << 10 | (uint64_t)lane << 5 | (uint32_t)device % LANE_DEVICES;
}

#endif
