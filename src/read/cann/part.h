/* The parts of a PROF_* folder, host/ and device_<n>/: their chip, clocks and settings. */
#ifndef READ_CANN_PART_H
#define READ_CANN_PART_H

#include "model/model.h"

enum chip_family {
    FAMILY_910A,
    FAMILY_310P,
    FAMILY_310B,
    FAMILY_910B,
    FAMILY_950,
};

struct chip {
    int platform;
    enum chip_family family;
    const char *name;
    bool is_confirmed;  /* on real raw data */
    bool can_log_wraps; /* given a recent driver */
};

struct clock {
    int64_t anchor; /* the Unix time of `anchor_tick` */
    uint64_t anchor_tick;
    int64_t hertz;
    int64_t tick_length;            /* in ns, or 0 if that is no whole number */
    uint64_t first_tick, last_tick; /* that a record of this capture can have */
};

enum {
    MAX_EVENTS = 10,
    DRIVER_WITH_WRAPS = 0x072211,
};

/* The hardware events that were counted, in the order of a record's counters. */
struct event_list {
    char group[64];
    uint32_t events[MAX_EVENTS];
    size_t count;
};

/* The counter that counted the event, or MAX_EVENTS. */
static inline size_t event_counter(const struct event_list *list, uint32_t event) {
    for (size_t at = 0; at < list->count; at++)
        if (list->events[at] == event)
            return at;
    return MAX_EVENTS;
}

enum core_side {
    SIDE_CUBE,
    SIDE_VECTOR,
    SIDE_COUNT,
};

/* Where a stream has lost records. */
enum hole {
    HOLE_AT_FRONT = 1,
    HOLE_WITHIN = 2,
    HOLE_AT_END = 4,
};

/* One file of a stream of records. */
struct slice {
    char *path;
    char stream[64]; /* such as compact.task_track or stars_soc.data */
    int64_t number;
    uint64_t size;
    bool is_aging, is_requested;
};

struct part {
    char *path;
    int32_t device; /* -1 for the host */
    const struct chip *chip;
    uint32_t pid;
    uint32_t lane_owner; /* the pid that a device's lanes are drawn under */
    char host_name[256], host_uid[32];
    int64_t driver;
    int release; /* CANN's, as 100 * major + minor; 0 before it was recorded */
    bool has_wide_memory_times, has_ended;

    int64_t begin, end;    /* of the capture */
    int64_t latest;        /* that any of its records can be */
    int64_t boot;          /* the Unix time at which the monotonic clock read 0 */
    int64_t reading_delay; /* between the readings of the host's and the device's counter */
    struct clock host_clock, device_clock;

    char level[16];
    bool is_attached;  /* to a job that was already running */
    bool counts_tasks; /* its cores' counters are on, and are not sampled */
    double megahertz;
    int64_t cores[SIDE_COUNT];
    struct event_list counted[SIDE_COUNT], cache_events;

    ARRAY(struct slice) slices; /* by stream, then in the order of their data */

    /* Found by the stages: */
    bool is_log_read, lacks_last_slices;
    unsigned log_holes;   /* bits of enum hole */
    bool has_run_kernels; /* on the cores that have counters */
    int64_t shift;        /* is added to the Unix times in its files */
};

/* Reads the chip and the clocks at `part->path`. An unknown chip is ENOTSUP. */
opscope_error *part_read(struct part *part);
opscope_error *part_read_settings(struct part *part);
/* Makes the times those that the analyser of the same release gives. */
void part_align_clocks(struct part *host, struct part *device, bool is_first);
/* Sets the clocks' first and last ticks, once the clocks are final. */
void part_bound_clocks(struct part *part);
enum level part_level(const struct part *part);
void part_free(struct part *part);

static inline bool part_logs_wraps(const struct part *part) {
    return part->chip->can_log_wraps && part->driver >= DRIVER_WITH_WRAPS;
}

static inline bool part_has_stars_log(const struct part *part) {
    return part->chip->family >= FAMILY_310B;
}

static inline bool clock_in_range(const struct clock *clock, uint64_t tick) {
    return tick >= clock->first_tick && tick <= clock->last_tick;
}

/* Exact, and rounded down. */
static inline int64_t clock_time(const struct clock *clock, uint64_t tick) {
    int64_t ticks = (int64_t)(tick - clock->anchor_tick);
    if (clock->tick_length)
        return clock->anchor + ticks * clock->tick_length;
    int64_t seconds = ticks / clock->hertz - (ticks % clock->hertz < 0);
    uint64_t rest = (uint64_t)(ticks - seconds * clock->hertz);
    return clock->anchor + seconds * 1000000000 +
           (int64_t)(rest * 1000000000 / (uint64_t)clock->hertz);
}

#endif
