/* Collectors of device activity, and marks for Ascend's tools.
 *
 * A process runs one native collector at a time, and any thread may steer it. "cupti" and "mspti"
 * write into the recording that is running when their records arrive; "acl" has CANN write a PROF_*
 * folder. The vendors' libraries are loaded when they are first needed. Synchronise the devices
 * before a start, a pause and a stop: a collector does not. */
#ifndef OPSCOPE_DEVICE_H
#define OPSCOPE_DEVICE_H

#include <opscope/record.h>

enum opscope_collect {
    OPSCOPE_COLLECT_MARKS = 1 << 0,
    /* For "acl" alone: */
    OPSCOPE_COLLECT_SHAPES = 1 << 1,
    OPSCOPE_COLLECT_MEMORY = 1 << 2,
    OPSCOPE_COLLECT_L2_CACHE = 1 << 3,
    OPSCOPE_COLLECT_ATTRIBUTES = 1 << 4,
    OPSCOPE_COLLECT_ARGUMENTS = 1 << 5, /* dumped into `folder` with "_op_args" appended */
    OPSCOPE_COLLECT_IO = 1 << 6,
    OPSCOPE_COLLECT_INTERCONNECTION = 1 << 7,
    OPSCOPE_COLLECT_METRICS = 1 << 8,
};

struct opscope_collector_options {
    size_t size;
    const char *name; /* "cupti", "mspti" or "acl" */
    uint32_t collect; /* bits of enum opscope_collect */
    /* The time limit of each call into the vendor's library, after which it fails with ETIMEDOUT.
     * 0 is 2 minutes for a preparation or a start, and else 10 s, or 5 minutes for "acl". */
    uint32_t timeout_ms;
    /* For "mspti": the domains whose marks are kept, or else left out, each ended by a newline. */
    const char *domains;
    bool excludes_domains;
    /* For "acl": */
    bool warms_up; /* steps will run between the preparation and the start */
    const char *folder;
    uint32_t device;
    uint32_t level;          /* of enum opscope_level */
    uint32_t metrics;        /* an aclprofAicoreMetrics, with OPSCOPE_COLLECT_METRICS */
    const char *host_system; /* such as "cpu,mem" */
};

/* Whether the collector's library can be loaded and has all that is needed. */
OPSCOPE_API opscope_error *opscope_collector_check(const char *name);
/* Does the slow part of a start. Fails with EBUSY while another collector holds the process. After
 * it succeeds, call opscope_collector_stop() whatever else fails. */
OPSCOPE_API opscope_error *
opscope_collector_prepare(const struct opscope_collector_options *options);
OPSCOPE_API opscope_error *opscope_collector_start(void);
/* Fails with ENOTSUP for "acl". */
OPSCOPE_API opscope_error *opscope_collector_pause(bool paused);
/* Brings finished records into the capture. That also happens four times a second, unless
 * CUPTI traces with the hardware, where a flush beside the job's work is unsafe. */
OPSCOPE_API opscope_error *opscope_collector_flush(void);
/* Takes the last records and releases everything. With ETIMEDOUT, the vendor's library is stuck:
 * what it still holds is lost, and it is released if it ever returns. */
OPSCOPE_API opscope_error *opscope_collector_stop(void);

/* For a collector outside the core, such as Kineto. Its times are moments, as
 * opscope_record_moment() gives them. Outside a recording these functions do nothing. */

/* An event of a trace in Kineto's shape. */
struct opscope_activity {
    size_t size;
    const char *category; /* such as "kernel" or "cuda_runtime" */
    const char *name;
    const char
        *arguments; /* a JSON object without the correlation id; equal ones are stored once */
    uint64_t start, end;
    uint64_t correlation; /* 0 if none */
    int64_t device;       /* for a call on the host, the process */
    int64_t resource; /* the stream; for a call, the thread's id or the low half of its pthread_t */
};

/* False if the file is full; the activity is then counted as dropped. */
OPSCOPE_API bool opscope_record_activity(const struct opscope_activity *activity);

/* From each but the first two, the device's activity is missing until the next HOLDING. */
enum opscope_collector_state {
    OPSCOPE_COLLECTOR_HOLDING, /* in its own memory; unless another state follows, that is lost */
    OPSCOPE_COLLECTOR_ENDED,   /* it was stopped or paused, as the program asked */
    OPSCOPE_COLLECTOR_MOVING,  /* the program waits while the records go into the capture */
    OPSCOPE_COLLECTOR_OVER_BUDGET,
    OPSCOPE_COLLECTOR_OUT_OF_SPACE,
    OPSCOPE_COLLECTOR_FAILED,          /* opscope_record_problem() gives the cause */
    OPSCOPE_COLLECTOR_MOVING_UNWAITED, /* a move while the device may still have been busy */
};

OPSCOPE_API void opscope_record_collector_state(uint32_t state, uint64_t moment);
/* Says that the device calls of that thread are made for the calling thread, from now on. It is
 * named as in `resource`. */
OPSCOPE_API void opscope_record_proxy(uint32_t thread);
/* Keeps so many bytes of the size limit from the threads' events, for device records. Returns
 * whether the threads have any room left. */
OPSCOPE_API bool opscope_record_set_aside(uint64_t bytes);
/* How many ranges have begun in this recording, less those of each thread's current chunk. */
OPSCOPE_API uint64_t opscope_record_range_count(void);

/* Whether a tool listens to MSTX: a collector above that was asked for marks, or MSPTI. */
OPSCOPE_API bool opscope_mstx_is_heard(void);
/* These pass a mark on to CANN's MSTX library, if there is one, and record nothing themselves.
 * `stream` is an aclrtStream or NULL, and `domain` is NULL for the default one. */
OPSCOPE_API void opscope_mstx_mark(const char *message, void *stream, const char *domain);
/* 0 if the range was not begun. */
OPSCOPE_API uint64_t opscope_mstx_range_start(const char *message, void *stream,
                                              const char *domain);
OPSCOPE_API void opscope_mstx_range_end(uint64_t range, const char *domain);

#endif
