/* The clock rate of a device's cores over time. */
#ifndef READ_CANN_FREQUENCY_H
#define READ_CANN_FREQUENCY_H

#include "read/cann/decoder.h"

struct frequencies {
    double nominal;                 /* in MHz */
    ARRAY(struct sort_key) changes; /* that core times follow; the payload is the new rate */
};

/* Also draws them, and adds them to the database. The caller frees `changes`. */
void frequencies_read(struct cann *cann, struct part *part, struct frequencies *frequencies);

static inline double frequency_at(const struct frequencies *frequencies, int64_t time) {
    size_t count = sort_count_up_to(frequencies->changes.items, frequencies->changes.count, time);
    return count ? frequencies->changes.items[count - 1].payload : frequencies->nominal;
}

#endif
