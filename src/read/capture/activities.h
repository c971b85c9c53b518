/* Kineto's activities, as the bridge recorded them. */
#ifndef READ_CAPTURE_ACTIVITIES_H
#define READ_CAPTURE_ACTIVITIES_H

#include "capture/payload.h"
#include "model/model.h"
#include "read/kineto/meaning.h"

struct stream;

/* What follows from a category, a name and arguments, which most activities share with others. */
struct activity_type {
    struct kineto_meaning meaning;
    uint32_t extra;
    struct task_detail detail;
};

/* Zero-initialise it. */
struct activities {
    ARRAY(struct activity_type) types;
    struct map type_rows;
};

/* A call's `thread` is a handle until device_link_calls(). */
void activities_decode(struct stream *stream, struct payload *payload);
void activities_free(struct activities *activities);

#endif
