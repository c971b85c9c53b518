/* Reading a capture that was recorded together with a vendor's raw data. */
#ifndef READ_CAPTURE_READER_H
#define READ_CAPTURE_READER_H

#include "read/read.h"

/* How the vendor's times are made from its readings of the processor's counter, or else of
 * CLOCK_MONOTONIC_RAW. They drift from the system's clock by tens of microseconds a second, which
 * is enough to put a launch in the wrong operator. */
struct vendor_clock {
    bool is_counter;
    int64_t (*unix_ns)(const void *context, int64_t reading);
    const void *context;
};

/* As capture_reader does, with the capture's times on that clock, which may be NULL. */
opscope_error *capture_read_on_clock(const struct opscope_source *source,
                                     const struct opscope_open_options *options,
                                     const struct vendor_clock *clock, struct model *model);

#endif
