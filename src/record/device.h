/* Recording what a vendor's library reports of its devices.
 *
 * Vendors deliver buffers of records on any thread, some on a new thread each time, so all of them
 * share one stream, whose lock is taken once for a buffer. Times are Unix nanoseconds. */
#ifndef RECORD_DEVICE_H
#define RECORD_DEVICE_H

#include "capture/format.h"

#include <stdbool.h>

struct device_stream;

/* NULL, and not locked, outside a recording. */
struct device_stream *device_stream_lock(void);
void device_stream_unlock(struct device_stream *stream);
/* Frees the names that it remembers. */
void device_stream_trim(void);

/* A collector's Unix times are kept free of the wall clock's steps from this call on. With
 * `is_steady`, the vendor reads device_clock_steady_ns() and not the wall clock. */
void device_clock_start(bool is_steady);
/* Call it several times a second, so that the moment of a step is known. */
void device_clock_look(void);
/* The same with the stream's lock, before a buffer is decoded. */
void device_stream_look_at_clock(struct device_stream *stream);
/* Unix time as if the wall clock had taken no step since the first collection. It takes no lock. */
uint64_t device_clock_steady_ns(void);

struct device_span {
    uint64_t start, end;
    uint64_t correlation; /* 0 if none */
};

struct device_call {
    struct device_span span;
    uint32_t tid;
    unsigned flags; /* of enum api_call_flag */
    const char *name, *level;
};

struct device_task {
    struct device_span span;
    uint32_t device, stream;
    unsigned flags;   /* of enum task_flag, which say which of the members below are set */
    const char *name; /* demangled on the way, if it is a C++ symbol */
    const char *core;
    uint64_t bytes;
    uint32_t shape[TASK_SHAPE_NUMBERS];
    uint32_t graph;
    const char *group, *data_type, *algorithm;
    uint64_t elements;
    uint64_t node; /* in the graph */
};

/* One end of a span, or an instant, on the host or on a device. */
struct device_mark {
    uint64_t time, id;
    unsigned flags; /* of enum mark_flag */
    uint32_t device, tid_or_stream;
    const char *message, *domain;
};

/* Texts may be NULL. */
void device_write_call(struct device_stream *stream, const struct device_call *call);
void device_write_task(struct device_stream *stream, const struct device_task *task);
void device_write_mark(struct device_stream *stream, const struct device_mark *mark);
/* Records that the vendor's library lost. */
void device_write_loss(struct device_stream *stream, uint64_t count);

#endif
