/* The host's API spans, and the search for the one that holds a record. */
#include "codec/json.h"
#include "read/cann/host.h"

#include <stdlib.h>

#define OPEN_END UINT64_MAX

struct kind_key {
    uint64_t item;
    uint32_t level, type;
};

struct span_reader {
    struct host *host;
    struct pool kind_keys;
    struct pool half_keys;
    ARRAY(uint64_t) half_begins; /* 0 if none is waiting */
};

static enum layer layer_of(uint32_t level) {
    static const uint32_t levels[] = {API_LEVEL_ACL, API_LEVEL_MODEL, API_LEVEL_NODE,
                                      API_LEVEL_HCCL};
    enum layer layer = LAYER_ACL;
    while (layer < LAYER_COUNT && levels[layer] != level)
        layer++;
    return layer;
}

static uint32_t pack_arguments(struct cann *cann, uint32_t mode, uint32_t id, uint32_t item) {
    struct buffer *out = cann_fresh_scratch(cann);
    buffer_add_string(out, "\"Mode\":");
    json_add_string(out, model_text(cann->model, mode));
    buffer_add_string(out, ",\"id\":");
    json_add_string(out, model_text(cann->model, id));
    buffer_add_string(out, ",\"item_id\":");
    json_add_string(out, model_text(cann->model, item));
    return cann_allocated(cann, !out->failed) ? model_pack(cann->model, buffer_text(out)) : 0;
}

static struct span_kind describe_kind(struct cann *cann, struct kind_key key) {
    uint32_t type = cann_type_text(cann, key.level, key.type);
    struct text type_name = model_text(cann->model, type);
    struct span_kind kind = {
        .level = cann_name_text(cann, NAMES_API_LEVEL, key.level),
        .model = (uint32_t)key.item,
        .layer = (uint8_t)layer_of(key.level),
        .is_step = key.level == API_LEVEL_NODE && text_is(type_name, "step_info"),
        .is_master = text_is(type_name, "master"),
        .is_model_load = key.level == API_LEVEL_MODEL && text_is(type_name, "ModelLoad"),
    };
    bool is_number = key.level == API_LEVEL_MODEL || kind.is_step || !key.item;
    kind.item = is_number ? cann_number_text(cann, key.item) : cann_hash_text(cann, key.item);
    cann->lacks_names |=
        key.level == API_LEVEL_NODE && !is_number && map_get(&cann->hashes, key.item, 0) == NO_ROW;
    kind.name = key.level == API_LEVEL_HCCL ? kind.item : type;
    kind.can_compute =
        !kind.is_step && !text_starts_with(model_text(cann->model, kind.item), "Lccl");
    kind.extra = key.level == API_LEVEL_ACL
                     ? pack_arguments(cann, cann_name_text(cann, NAMES_ACL_MODE, key.type >> 16),
                                      type, kind.item)
                     : pack_arguments(cann, type, cann_text(cann, "0"), kind.item);
    return kind;
}

static struct span_index *index_of(struct host *host, uint32_t thread, enum layer layer) {
    size_t at = (thread - host->cann->builder.first_thread) * LAYER_COUNT + layer;
    while (at >= host->indexes.count)
        if (!CANN_PUSH(host->cann, host->indexes, (struct span_index){0}))
            return NULL;
    return &host->indexes.items[at];
}

static void add_span(struct span_reader *reader, const uint8_t *record, uint64_t begin,
                     uint64_t end) {
    struct host *host = reader->host;
    struct cann *cann = host->cann;
    struct kind_key key = {u64_at(record + 32), record_level(record), u32_at(record + 4)};
    uint32_t id = cann_intern(cann, &reader->kind_keys, &key, sizeof key);
    if (id == host->kinds.count)
        CANN_PUSH(cann, host->kinds, describe_kind(cann, key));
    uint32_t thread = builder_thread(&cann->builder, cann->host.pid, record_thread(record));
    if (cann_has_stopped(cann))
        return;
    const struct span_kind *kind = &host->kinds.items[id];
    uint32_t span = (uint32_t)host->span_kinds.count;
    cann->model->health[HEALTH_IMPOSSIBLE_TIMES] += end < begin;
    CANN_PUSH(cann, host->span_kinds, id);
    MODEL_PUSH(cann->model, api_calls,
               (struct api_call){.start = (int64_t)begin,
                                 .end = (int64_t)(end < begin ? begin : end),
                                 .correlation = span,
                                 .thread = thread,
                                 .name = kind->name,
                                 .level = kind->level,
                                 .extra = kind->extra});
    struct span_index *index =
        kind->layer < LAYER_COUNT && begin < end ? index_of(host, thread, kind->layer) : NULL;
    if (index)
        CANN_PUSH(cann, index->spans,
                  (struct indexed_span){(int64_t)begin, (int64_t)end, span, NO_ROW});
}

/* Some spans come as two records, which are equal but for their time. */
static void add_half(struct span_reader *reader, const uint8_t *record) {
    struct cann *cann = reader->host->cann;
    uint64_t key[] = {u64_at(record), u64_at(record + 8), u64_at(record + 32)};
    uint32_t id = cann_intern(cann, &reader->half_keys, key, sizeof key);
    if (id == reader->half_begins.count && !CANN_PUSH(cann, reader->half_begins, 0))
        return;
    uint64_t begin = reader->half_begins.items[id];
    reader->half_begins.items[id] = begin ? 0 : record_tick(record);
    if (begin)
        add_span(reader, record, begin, record_tick(record));
}

static int compare_ends(const void *a, const void *b) {
    const struct indexed_span *left = a, *right = b;
    return left->end != right->end ? COMPARE(right->end, left->end)
                                   : COMPARE(left->span, right->span);
}

/* Of spans that begin together, the longest comes first. */
static void nest(struct host *host, struct span_index *index) {
    struct indexed_span *spans = index->spans.items;
    size_t count = index->spans.count;
    if (!cann_allocated(host->cann, SORT_BY(index->spans, start)))
        return;
    for (size_t at = 0, ties_end = 0; at < count; at++) {
        if (at == ties_end) {
            while (ties_end < count && spans[ties_end].start == spans[at].start)
                ties_end++;
            if (ties_end - at > 1)
                array_sort(spans + at, ties_end - at, sizeof *spans, compare_ends);
        }
        uint32_t outer = (uint32_t)at - 1;
        while (outer != NO_ROW && spans[outer].end < spans[at].end)
            outer = spans[outer].outer;
        spans[at].outer = outer;
    }
}

void host_read_spans(struct host *host) {
    struct cann *cann = host->cann;
    struct span_reader reader = {.host = host};
    struct stream stream =
        stream_open(cann, &cann->host, "api_event.data",
                    (struct layout){.size = 40, .magic = HOST_MAGIC, .time_offset = 16});
    FOR_EACH_RECORD (record, stream) {
        if (u64_at(record + 24) == OPEN_END)
            add_half(&reader, record);
        /* A call with no start began before profiling was on. */
        else if (record_tick(record) && stream_check_tick(&stream, u64_at(record + 24)))
            add_span(&reader, record, record_tick(record), u64_at(record + 24));
    }
    for (size_t at = 0; at < host->indexes.count && !cann_has_stopped(cann); at++)
        nest(host, &host->indexes.items[at]);
    pool_free(&reader.kind_keys);
    pool_free(&reader.half_keys);
    free(reader.half_begins.items);
}

/* Records come nearly in order, so the search starts where the last one ended. */
static inline size_t count_begun(struct span_index *index, int64_t tick) {
    enum {
        NEAR = 8
    };
    const struct indexed_span *spans = index->spans.items;
    size_t count = index->spans.count, at = index->cursor;
    for (int steps = 0; steps < NEAR && at < count && spans[at].start < tick; steps++)
        at++;
    if ((at < count && spans[at].start < tick) || (at && spans[at - 1].start >= tick))
        at = COUNT_UP_TO(index->spans, start, tick - 1);
    return index->cursor = at;
}

static inline uint32_t find_span(struct host *host, uint32_t thread, int64_t tick, enum layer layer,
                                 bool wants_outer) {
    size_t slot = (thread - host->cann->builder.first_thread) * LAYER_COUNT + layer;
    if (thread == NO_ROW || slot >= host->indexes.count || !host->indexes.items[slot].spans.count)
        return NO_ROW;
    struct span_index *index = &host->indexes.items[slot];
    const struct indexed_span *spans = index->spans.items;
    uint32_t at = (uint32_t)count_begun(index, tick) - 1;
    while (at != NO_ROW && spans[at].end < tick)
        at = spans[at].outer;
    if (at == NO_ROW)
        return NO_ROW;
    while (wants_outer && spans[at].outer != NO_ROW &&
           !host_span_kind(host, spans[spans[at].outer].span)->is_step)
        at = spans[at].outer;
    return spans[at].span;
}

static uint32_t thread_of(const struct host *host, const uint8_t *record) {
    return map_get(&host->cann->builder.threads, host->cann->host.pid, record_thread(record));
}

uint32_t host_inner_span(struct host *host, const uint8_t *record, enum layer layer) {
    return find_span(host, thread_of(host, record), (int64_t)record_tick(record), layer, false);
}

uint32_t host_outer_span(struct host *host, const uint8_t *record, enum layer layer) {
    return find_span(host, thread_of(host, record), (int64_t)record_tick(record), layer, true);
}

uint32_t host_outer_node(struct host *host, uint32_t thread, uint64_t tick) {
    uint32_t row = map_get(&host->cann->builder.threads, host->cann->host.pid, thread);
    return find_span(host, row, (int64_t)tick, LAYER_NODE, true);
}

static bool is_kept(struct host *host, const struct api_call *call) {
    const struct part *part = &host->cann->host;
    if (LIKELY(clock_time(&part->host_clock, (uint64_t)call->end) >= part->begin))
        return true;
    uint32_t model = find_span(host, call->thread, call->end, LAYER_MODEL, true);
    return model != NO_ROW && host_span_kind(host, model)->is_model_load;
}

void host_finish_spans(struct host *host) {
    struct cann *cann = host->cann;
    size_t count = host->span_kinds.count, kept = host->first_call;
    cann->span_rows = array_new(count, sizeof *cann->span_rows);
    if (!cann_allocated(cann, cann->span_rows))
        return;
    for (uint32_t span = 0; span < count; span++) {
        struct api_call *call = &cann->model->api_calls.items[host->first_call + span];
        uint32_t row = cann->span_rows[span] = is_kept(host, call) ? (uint32_t)kept++ : NO_ROW;
        call->start = clock_time(&cann->host.host_clock, (uint64_t)call->start);
        call->end = clock_time(&cann->host.host_clock, (uint64_t)call->end);
        if (row < host->first_call + span)
            cann->model->api_calls.items[row] = *call;
    }
    cann->model->api_calls.count = kept;
}
