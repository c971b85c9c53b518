/* What the two sides of a timeline's reader share. */
#ifndef READ_ASCEND_TIMELINE_H
#define READ_ASCEND_TIMELINE_H

#include "read/ascend/ascend.h"
#include "read/chrome/chrome.h"

/* The first start and the first end of a HostToDevice flow. Absent times are CHROME_NO_TIME. */
struct launch_flow {
    int64_t launched, started;
    uint32_t thread, track;
};

/* An event of phase M that was kept. */
struct lane_note {
    int64_t pid;
    size_t row;
};

struct timeline_reader {
    struct ascend *capture;
    unsigned sides;
    uint32_t collector_thread;
    /* The device's side: */
    size_t first_task, first_call, first_overlap, first_track;
    struct map tracks;  /* by the timeline's pid and tid */
    struct map threads; /* by tid */
    struct map devices; /* by pid, as the lanes' labels give them */
    struct pool flow_ids;
    ARRAY(struct launch_flow) flows;
    ARRAY(struct lane_note) notes;
};

static inline int64_t event_end(const struct chrome_event *event) {
    return event->start + (event->duration == CHROME_NO_TIME ? 0 : event->duration);
}

void device_events_add(struct timeline_reader *reader, const struct chrome_event *event);
/* Links the tasks to their launches, and frees the device's side. */
void device_events_finish(struct timeline_reader *reader);

#endif
