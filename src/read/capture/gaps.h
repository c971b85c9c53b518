/* The times for which a capture lacks the device's activity, from its collector's states. */
#ifndef READ_CAPTURE_GAPS_H
#define READ_CAPTURE_GAPS_H

#include "capture/payload.h"

struct stream;
struct capture_state;

struct collector_state {
    int64_t time;
    uint32_t state; /* of enum opscope_collector_state */
};

struct collector_states {
    struct collector_state *items;
    size_t count, capacity;
};

void gaps_decode_state(struct stream *stream, struct payload *payload);
/* Gives each gap a mark, and each cause a warning. The capture ends at `stop`. */
void gaps_add(struct capture_state *capture, size_t first_api_call, int64_t stop);

#endif
