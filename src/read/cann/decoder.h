/* What the stages of the decoder share. decode.c runs them in order.
 *
 * No id links a task to its operator. On the host, records belong to the API span of their thread
 * that holds their timestamp; each `submission` that results is then joined to the `runs` that the
 * device logged for the same stream, task id and context.
 *
 * Stages return nothing. Once memory has run out or `error` is set, every stream of records is
 * empty and no further stage is run. */
#ifndef READ_CANN_DECODER_H
#define READ_CANN_DECODER_H

#include "model/build.h"
#include "read/cann/part.h"

#define NO_CONTEXT UINT32_MAX
#define NO_MODEL UINT32_MAX

/* What has been decoded by the vendor's description alone, and never compared on real raw data. */
enum unconfirmed {
    UNCONFIRMED_WRAPS,
    UNCONFIRMED_CONTEXTS,
    UNCONFIRMED_WIDE_STREAMS,
    UNCONFIRMED_LOGICAL_STREAMS,
    UNCONFIRMED_REPLAY,
    UNCONFIRMED_COLLECTIVES,
    UNCONFIRMED_EXPANDED,
    UNCONFIRMED_MARKERS,
    UNCONFIRMED_MEMORY,
    UNCONFIRMED_COPIES,
    UNCONFIRMED_METRICS,
    UNCONFIRMED_CACHE,
    UNCONFIRMED_AI_CPU,
    UNCONFIRMED_FREQUENCY,
    UNCONFIRMED_NETWORK,
    UNCONFIRMED_LEVEL_0,
    UNCONFIRMED_COUNT,
};

/* What the host says of a task, which many tasks share. It is interned, so it has no padding. */
struct work {
    uint32_t host_type, binary; /* texts */
    uint32_t model;
    /* Of the operator, if the task has one. They are texts, but for `tensors` and the counts. */
    uint32_t name, type, core, state, hf32, attributes, tensors;
    uint32_t blocks, mix_blocks;
    uint32_t is_graph_task; /* it was submitted once and may run many times */
    uint32_t direction;     /* of a copy, plus one; 0 if its size is not known */
    uint64_t bytes;
};

/* A task as the host handed it over. */
struct submission {
    int64_t time;
    uint32_t task, context, batch;
    uint32_t work;
    uint32_t span;   /* the API span that it belongs to, or NO_ROW */
    uint32_t member; /* its part in a collective, or NO_ROW */
};

/* One execution of a task. */
struct task_run {
    int64_t start, end;
    uint32_t task, context, batch;
    uint32_t work, span, member; /* its submission's; 0 and NO_ROW if it has none */
    uint32_t row;                /* of the model's tasks, or NO_ROW */
    uint8_t type;                /* see cann_device_type() */
    bool is_left_out;
};

/* A stream's task ids have wrapped around, or the stream was destroyed. */
struct wrap {
    int64_t time;
    uint32_t task;
    bool is_destruction;
};

typedef ARRAY(struct wrap) wrap_array;

/* A block count that the device chose itself. */
struct tiling {
    int64_t time;
    uint32_t task, blocks;
};

/* What is kept of a kernel's run for the sake of its counters. */
struct counted_run {
    uint32_t row, task, context;
    uint16_t blocks, mix_blocks;
};

/* One stream of one device. Its arrays are in order of time once they are joined. */
struct lane {
    int32_t device;
    uint32_t stream;
    bool is_fed_by_device; /* an AI CPU submits its tasks */
    bool launches_collectives;
    ARRAY(struct submission) submissions;
    ARRAY(struct task_run) runs;
    wrap_array host_wraps, device_wraps;
    ARRAY(struct tiling) tilings;
    ARRAY(struct counted_run) counted;
    size_t cursor; /* where the last search of `counted` ended */
};

struct task_id {
    uint32_t stream, task;
};

/* A marker passing through a stream. */
struct trace_point {
    int64_t time;
    uint64_t mark;
    uint32_t model, stream, task;
    bool is_instant;
};

struct ai_cpu_kernel {
    int64_t start, end;
    int64_t compute, copy, dispatch, total; /* durations */
    struct task_id id;
};

struct cann {
    struct model *model;
    struct builder builder;
    const char *folder;
    const struct opscope_progress *progress;
    uint64_t bytes_read, bytes_in_all;
    opscope_error *error;
    bool is_cancelled; /* of a worker, whose caller has stopped */

    struct part host;
    ARRAY(struct part) devices;
    bool has_wide_streams;
    bool has_lost_tasks; /* slices are missing, so the two sides may count wraps differently */
    bool lacks_names;    /* of operators, in the dictionary */
    /* The last slices of a stream leave no gap behind. Only the other streams miss them. */
    uint64_t operators_without_calls, kernels_without_operators;
    unsigned unconfirmed;

    struct map hashes, type_names; /* to texts */
    struct pool works;             /* id 0 is that of a task which the host does not know */
    struct pool tensor_lists;
    ARRAY(struct lane) lanes;
    struct map lane_rows;       /* by (stream, device) */
    struct map task_lanes;      /* by (task, device), on chips whose records name no stream */
    struct map logical_streams; /* by stream */
    uint32_t *span_rows;        /* each span's row in the model's API calls, or NO_ROW */

    struct map mark_messages; /* by id */
    /* Of the device that is being decoded: */
    ARRAY(struct trace_point) trace_points;
    ARRAY(struct ai_cpu_kernel) ai_cpu_kernels;

    struct vendor_table module_memory, cache, preprocessing;
    struct communication *communication;
    struct cann_tables *tables;
    struct buffer scratch;
};

static inline bool cann_has_stopped(const struct cann *cann) {
    return cann->error || cann->is_cancelled || cann->model->out_of_memory;
}

/* Passes on whether an allocation succeeded, and remembers if it did not. */
static inline bool cann_allocated(struct cann *cann, bool succeeded) {
    if (UNLIKELY(!succeeded))
        cann->model->out_of_memory = true;
    return succeeded;
}

#define CANN_PUSH(cann, array, ...) cann_allocated(cann, ARRAY_PUSH(array, __VA_ARGS__))

/* Also files the item under a key in `map`. Evaluates to its row, or to NO_ROW. */
#define CANN_MAP_PUSH(cann, map, key, subkey, array, ...)                                          \
    (cann_allocated(cann, MAP_PUSH(map, key, subkey, array, __VA_ARGS__) != NO_ROW)                \
         ? (uint32_t)(array).count - 1                                                             \
         : NO_ROW)

static inline void cann_put(struct cann *cann, struct map *map, uint64_t key, uint32_t subkey,
                            uint32_t value) {
    cann_allocated(cann, map_put(map, key, subkey, value));
}

/* Adds to a health counter and warns, unless the count is 0. */
#define CANN_REPORT(cann, counter, count, ...)                                                     \
    ((count) ? ((cann)->model->health[counter] += (count), model_warn((cann)->model, __VA_ARGS__)) \
             : (void)0)

/* Adds one to the count under that key, and returns it. */
static inline uint32_t cann_count_up(struct cann *cann, struct map *counts, uint64_t key,
                                     uint32_t subkey) {
    uint32_t before = map_get(counts, key, subkey), count = before == NO_ROW ? 1 : before + 1;
    cann_put(cann, counts, key, subkey, count);
    return count;
}

static inline struct buffer *cann_fresh_scratch(struct cann *cann) {
    cann->scratch.length = 0;
    return &cann->scratch;
}

static inline uint32_t cann_scratch_text(struct cann *cann) {
    return cann_allocated(cann, !cann->scratch.failed)
               ? model_intern(cann->model, buffer_text(&cann->scratch))
               : 0;
}

static inline void cann_note(struct cann *cann, enum unconfirmed kind) {
    cann->unconfirmed |= 1U << kind;
}

static inline const struct work *cann_work(const struct cann *cann, uint32_t id) {
    return (const struct work *)(const void *)cann->works.texts.items[id].bytes;
}

/* 0 if there is no memory. */
static inline __attribute__((always_inline)) uint32_t
cann_intern(struct cann *cann, struct pool *pool, const void *bytes, size_t length) {
    uint32_t id = pool_find(pool, bytes, length);
    if (UNLIKELY(id == NO_ROW) &&
        !cann_allocated(cann, (id = pool_intern(pool, bytes, length)) != NO_ROW))
        return 0;
    return id;
}

/* Finds the lane or adds it, which moves the others. NULL if there is no memory. */
struct lane *cann_lane(struct cann *cann, int32_t device, uint32_t stream);

/* NULL if there is none. */
static inline struct lane *cann_find_lane(const struct cann *cann, int32_t device,
                                          uint32_t stream) {
    uint32_t row = map_get(&cann->lane_rows, stream, (uint32_t)device);
    return row == NO_ROW ? NULL : &cann->lanes.items[row];
}

void cann_free_lanes(struct cann *cann);

/* How many of its runs have started by that time. */
static inline size_t lane_runs_up_to(const struct lane *lane, int64_t time) {
    return COUNT_UP_TO(lane->runs, start, time);
}

/* Of a stream's id, where a record has it in 16 bits of its own. */
static inline uint32_t cann_stream_mask(const struct cann *cann) {
    return cann->has_wide_streams ? 0x7FFF : 0x7FF;
}

/* The device scrambles the two 16-bit fields at `fields`. The newest chips have one task id there,
 * and its stream is that of the host's task. */
struct task_id cann_task_id(const struct cann *cann, const struct part *part,
                            const uint8_t *fields);

#define FOR_EACH_LANE(lane, cann, part)                                                            \
    for (struct lane * (lane) = (cann)->lanes.items;                                               \
         (lane) && (lane) < (cann)->lanes.items + (cann)->lanes.count && !cann_has_stopped(cann);  \
         (lane)++)                                                                                 \
        if ((lane)->device == (part)->device)

/* The stages for the host, */
void cann_read_dictionaries(struct cann *cann);
void cann_read_host(struct cann *cann);
void cann_read_host_marks(struct cann *cann);
void cann_read_operator_memory(struct cann *cann);
/* and for each device. */
void cann_read_task_log(struct cann *cann, struct part *part);
/* Takes over the task log that another decoder has read. */
void cann_take_task_log(struct cann *cann, struct cann *reader);
void cann_read_ai_cpu(struct cann *cann, struct part *part);
void cann_join(struct cann *cann, struct part *part);
void cann_add_tasks(struct cann *cann, struct part *part);
void cann_add_device_marks(struct cann *cann, struct part *part);
void cann_add_ai_cpu_kernels(struct cann *cann, struct part *part);
void cann_read_cache(struct cann *cann, struct part *part);
void cann_read_counters(struct cann *cann, struct part *part);
void cann_read_device_memory(struct cann *cann, struct part *part);
void cann_read_network(struct cann *cann, struct part *part);
void cann_draw_logical_streams(struct cann *cann, struct part *part);

/* The last stage. */
void cann_report_limits(struct cann *cann);

/* From the device's scheduler, for cann_add_device_marks(). */
void cann_add_trace_point(struct cann *cann, const struct part *part, const uint8_t *record);

#endif
