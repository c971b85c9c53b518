/* The host's records, on their way to becoming submissions. */
#ifndef READ_CANN_HOST_H
#define READ_CANN_HOST_H

#include "read/cann/names.h"
#include "read/cann/stream.h"

/* The levels of API spans that own records, from the outside in. */
enum layer {
    LAYER_ACL,
    LAYER_MODEL,
    LAYER_NODE, /* one operator */
    LAYER_HCCL,
    LAYER_COUNT,
};

/* What spans of one level, type and item share. */
struct span_kind {
    uint32_t name, level, item; /* texts */
    uint32_t extra;
    uint32_t model; /* at LAYER_MODEL */
    uint8_t layer;  /* LAYER_COUNT if none */
    bool is_step, is_master, is_model_load;
    bool can_compute; /* its kernels are operators */
};

struct indexed_span {
    int64_t start, end; /* ticks */
    uint32_t span;
    uint32_t outer; /* the place in the index of the span around it, or NO_ROW */
};

/* The spans of one thread and layer, by start. */
struct span_index {
    ARRAY(struct indexed_span) spans;
    size_t cursor;
};

/* What has been attached to a span. */
struct node {
    uint64_t tensors_tick;
    uint32_t described; /* in `operators`, or 0 */
    uint32_t tensors, attributes;
    uint32_t contexts; /* in `context_lists`, or 0 */
};

struct context_range {
    uint32_t first, last;
};

/* A stream that a captured graph was given. */
struct graph_stream {
    int64_t tick;
    uint32_t stream, device, model;
    uint32_t earlier; /* the row of its previous owner, or NO_ROW */
};

struct copy {
    uint64_t bytes_left, most;
    uint32_t direction;
};

/* A record of tensors, which is read before the spans are known. */
struct tensor_note {
    uint64_t tick;
    uint32_t thread; /* as the record gives it */
    uint32_t list;
};

struct host {
    struct cann *cann;
    ARRAY(struct tensor_note) tensor_notes;
    /* Spans are the model's API calls from `first_call` on. Their times are ticks for now. */
    size_t first_call;
    ARRAY(uint32_t) span_kinds;
    ARRAY(struct span_kind) kinds;
    ARRAY(struct span_index) indexes; /* LAYER_COUNT for each of the builder's threads */

    struct node *nodes;    /* one for each span */
    struct pool operators; /* of struct work */
    struct pool context_lists;
    struct map captured_operators;
    ARRAY(struct graph_stream) graph_streams;
    struct map newest_graph_streams;
    ARRAY(struct copy) copies;
    struct map copy_rows; /* by (tick, thread) */
};

void host_read_spans(struct host *host);
/* Gives the spans Unix times, and drops those of the warm-up. */
void host_finish_spans(struct host *host);
/* The span of the record's thread with start < tick <= end, or NO_ROW. */
uint32_t host_inner_span(struct host *host, const uint8_t *record, enum layer layer);
uint32_t host_outer_span(struct host *host, const uint8_t *record, enum layer layer);
uint32_t host_outer_node(struct host *host, uint32_t thread, uint64_t tick);

static inline const struct span_kind *host_span_kind(const struct host *host, uint32_t span) {
    return &host->kinds.items[host->span_kinds.items[span]];
}

static inline const struct api_call *host_span(const struct host *host, uint32_t span) {
    return &host->cann->model->api_calls.items[host->first_call + span];
}

static inline struct work host_operator(const struct host *host, uint32_t id) {
    struct work work;
    memcpy(&work, host->operators.texts.items[id].bytes, sizeof work);
    return work;
}

/* These read all that describes operators, graphs and copies. The second may run beside the first,
 * with a decoder of its own, and the third needs both. */
void host_read_operators(struct host *host);
void host_note_tensors(struct cann *cann, void *host);
void host_read_descriptions(struct host *host);
void host_read_submissions(struct host *host);
/* The graph that the stream belonged to at that tick, or NO_MODEL. */
uint32_t host_graph_model(const struct host *host, uint32_t device, uint32_t stream, uint64_t tick);
/* The operator that was captured into a graph as this task, or 0. */
uint32_t host_captured_operator(const struct host *host, uint32_t device, struct task_id id,
                                uint32_t model);

enum {
    TENSOR_SIZE = 44
};

/* These two give the id of a list. */
uint32_t tensors_read(struct cann *cann, const uint8_t *tensors, size_t count);
uint32_t tensors_join(struct cann *cann, uint32_t earlier, uint32_t later);
void tensors_describe(struct cann *cann, uint32_t list, struct task_detail *detail);

#endif
