/* torch.profiler shows runtime calls as children of operators. The model keeps them apart. */
#include "analyse/events.h"

#include <stdlib.h>

static int64_t end_of(const void *calls, const struct sort_key *key) {
    return ((const struct api_call *)calls)[key->row].end;
}

/* By start, and the longer first. NULL if there is no memory. */
static struct sort_key *sort_calls(const struct model *model, size_t *count) {
    const struct api_call *calls = model->api_calls.items;
    struct sort_key *keys = array_new(model->api_calls.count, sizeof *keys);
    for (uint32_t row = 0; keys && row < model->api_calls.count; row++)
        if (api_call_is_to_library(&calls[row]))
            keys[(*count)++] = (struct sort_key){calls[row].start, row, 0};
    if (keys && sort_spans(keys, *count, end_of, calls))
        return keys;
    free(keys);
    return NULL;
}

/* Clocks differ, so a call can reach past its operator or into a child; no time goes below 0. */
static void charge_operator(const struct model *model, struct event_index *index, uint32_t row) {
    const struct api_call *call = &model->api_calls.items[row];
    bool is_inside = call->range != NO_ROW && call->enqueue == NO_ROW;
    index->api_calls[row].parent = is_inside ? events_range_id(model, call->range) : NO_ROW;
    if (!is_inside)
        return;
    int64_t *taken = &index->in_api_calls[call->range], whole = model->ranges.self[call->range];
    *taken = call->end - call->start < whole - *taken ? *taken + call->end - call->start : whole;
}

/* `latest` is the call that began last on the same thread. */
static void nest_call(const struct model *model, struct event_index *index, uint32_t row,
                      uint32_t latest) {
    const struct api_call *calls = model->api_calls.items, *call = &calls[row];
    size_t first_id = events_first_api_call(model);
    uint32_t around = latest;
    while (around != NO_ROW &&
           (calls[around].end <= call->start || calls[around].end < call->end)) {
        uint32_t parent = index->api_calls[around].parent;
        around = parent == NO_ROW || parent < first_id ? NO_ROW : (uint32_t)(parent - first_id);
    }
    int64_t duration = index->api_calls[row].self = call->end - call->start;
    if (around == NO_ROW || calls[around].range != call->range) {
        charge_operator(model, index, row);
        return;
    }
    index->api_calls[row].parent = (uint32_t)(first_id + around);
    int64_t *self = &index->api_calls[around].self;
    *self = *self > duration ? *self - duration : 0;
}

bool events_nest_calls(const struct model *model, struct event_index *index) {
    if (!model->api_calls.count)
        return true;
    struct sort_key *keys = sort_calls(model, &index->api_order_count);
    AUTO_FREE uint32_t *latest_plus_one = array_new(model->threads.count, sizeof *latest_plus_one);
    index->in_api_calls = array_new(model->ranges.count, sizeof *index->in_api_calls);
    index->api_calls = array_new(model->api_calls.count, sizeof *index->api_calls);
    index->api_order = array_new(index->api_order_count, sizeof *index->api_order);
    bool has_memory =
        keys && latest_plus_one && index->in_api_calls && index->api_calls && index->api_order;
    for (size_t at = 0; has_memory && at < index->api_order_count; at++)
        index->api_order[at] = keys[at].row;
    free(keys); /* before the larger array is touched */
    for (size_t at = 0; has_memory && at < index->api_order_count; at++) {
        uint32_t row = index->api_order[at];
        uint32_t *latest = &latest_plus_one[model->api_calls.items[row].thread];
        nest_call(model, index, row, *latest - 1);
        *latest = row + 1;
    }
    return has_memory;
}

bool events_index(struct model *model, struct event_index *index) {
    index->step = model_intern(model, text_of("ProfilerStep*"));
    index->memory = model_intern(model, text_of("[memory]"));
    index->out_of_memory = model_intern(model, text_of("[OutOfMemory]"));
    return !model->out_of_memory;
}

void events_free_index(struct event_index *index) {
    free(index->in_api_calls);
    free(index->api_calls);
    free(index->api_order);
}
