/* PYTORCH_API, with its call chains and connections, and GC_RECORD. */
#include "analyse/analyse.h"
#include "codec/number.h"
#include "write/database/main.h"
#include "write/rendered.h"

#include <stdlib.h>

enum {
    TYPE_OPERATOR = 50001,
    TYPE_QUEUE = 50002,
    TYPE_PYTHON = 50003,
    /* The framework's own links are numbered from here, clear of CANN's. */
    FIRST_CONNECTION = 5 << 28,
};

struct framework {
    struct main_database *output;
    const struct model *model;
    struct inserter api, connections, chains;
    int64_t connection_count;
    int64_t next_link; /* after all correlation ids of the queue */
    struct buffer scratch;
    struct value (*inputs)[2]; /* by input list: its types and shapes, once they are known */
    bool *has_chain;           /* by stack */
};

/* The columns of times are of type TEXT, and we format them faster than SQLite would. */
static void add_api(struct framework *framework, int64_t start, int64_t end, struct value row[11]) {
    struct buffer *digits = &framework->scratch;
    digits->length = 0;
    number_add_integer(digits, start);
    size_t middle = digits->length;
    number_add_integer(digits, end);
    row[0] = text_value((struct text){buffer_text(digits).bytes, middle});
    row[1] = text_value(text_after(buffer_text(digits), middle));
    inserter_add(&framework->api, row, 11);
}

static void add_calls(struct framework *framework) {
    struct main_database *output = framework->output;
    const struct model *model = framework->model;
    struct inserter collections =
        MAIN_TABLE(output, "GC_RECORD", "startNs INTEGER, endNs INTEGER, globalTid INTEGER");
    for (size_t row = 0; row < model->calls.count; row++) {
        const struct call *call = &model->calls.items[row];
        const struct frame *frame = model_top_frame(model, call->stack);
        if (frame->is_garbage_collection)
            INSERT(&collections, integer_value(call->start), integer_value(call->end),
                   main_thread(output, call->thread));
        else
            add_api(framework, call->start, call->end,
                    (struct value[11]){[2] = main_thread(output, call->thread),
                                       [4] = main_text(output, frame->name),
                                       [10] = integer_value(TYPE_PYTHON)});
    }
    inserter_finish(&collections, false);
}

static void add_queued(struct framework *framework) {
    struct main_database *output = framework->output;
    for (size_t row = 0; row < framework->model->api_calls.count; row++) {
        const struct api_call *call = &framework->model->api_calls.items[row];
        if (call->kind != API_ENQUEUE && call->kind != API_DEQUEUE)
            continue;
        struct value id = integer_value(framework->connection_count++);
        INSERT(&framework->connections, id, integer_value(FIRST_CONNECTION + call->correlation));
        add_api(framework, call->start, call->end,
                (struct value[11]){[2] = main_thread(output, call->thread),
                                   [3] = id,
                                   [4] = main_text(output, call->name),
                                   [10] = integer_value(TYPE_QUEUE)});
        if (call->correlation >= framework->next_link)
            framework->next_link = call->correlation + 1;
    }
}

static struct value add_chain(struct framework *framework, uint32_t stack) {
    const struct model *model = framework->model;
    if (!model_top_frame(model, stack)->name)
        return NULL_VALUE;
    int64_t depth = 0;
    for (uint32_t rest = stack; rest && !framework->has_chain[stack];
         rest = model->stacks.items[rest].caller)
        INSERT(&framework->chains, integer_value(stack),
               main_text(framework->output, model_top_frame(model, rest)->name),
               integer_value(depth++));
    framework->has_chain[stack] = true;
    return integer_value(stack);
}

static const struct value *describe_inputs(struct framework *framework, uint32_t id) {
    static void (*const describe[])(struct buffer *, struct input_list) = {describe_input_types,
                                                                           describe_input_shapes};
    struct value *known = framework->inputs[id];
    for (size_t at = known[0].type || !id ? COUNT_OF(describe) : 0; at < COUNT_OF(describe); at++) {
        framework->scratch.length = 0;
        describe[at](&framework->scratch, framework->model->input_lists.items[id]);
        known[at] = framework->scratch.length
                        ? main_string(framework->output, buffer_text(&framework->scratch))
                        : NULL_VALUE;
    }
    return known;
}

/* Of nested operators with one number, torch_npu's database links the outermost. */
static uint32_t link_end(const struct model *model, uint32_t range) {
    const struct ranges *ranges = &model->ranges;
    enum { FARTHEST = 64 };
    uint32_t above = model->run.has_vendor_ranges ? ranges->parent[range] : NO_ROW;
    for (int depth = 0; above != NO_ROW && depth < FARTHEST; depth++, above = ranges->parent[above])
        if (ranges->sequence[above] == ranges->sequence[range] && ranges->forward_thread[above] == ranges->forward_thread[range])
            range = above;
    return range;
}

/* Of CANN's own calls, it links the launches of kernels, and no copies or events. */
static bool is_linked(const struct model *model, const struct api_call *call) {
    return call->has_task && call->range != NO_ROW && call->correlation >= 0 &&
           (!model->run.has_vendor_ranges || !call->level ||
            text_is(model_text(model, call->level), "node"));
}

enum link_source {
    LINK_AUTOGRAD,
    LINK_LAUNCH,
    LINK_MARK,
};

/* A mark on a stream goes through the task queue, from a range whose name says so. */
static bool list_marks(const struct model *model, struct sort_key *links, size_t *count) {
    struct dequeues dequeues;
    bool has_memory = dequeues_index(model, &dequeues);
    for (uint32_t row = 0; has_memory && row < model->marks.count; row++) {
        const struct mark *mark = &model->marks.items[row];
        uint32_t dequeue = dequeues_find(model, &dequeues, mark->thread, mark->start);
        uint32_t range = dequeue == NO_ROW ? NO_ROW : model->api_calls.items[dequeue].range;
        if (mark->correlation >= 0 && range != NO_ROW && text_starts_with(model_text(model, model->ranges.name[range]), "mstx_"))
            links[(*count)++] = (struct sort_key){range, row, LINK_MARK};
    }
    dequeues_free(&dequeues);
    return has_memory;
}

/* Keyed by range, with an enum link_source as the payload. */
static struct sort_key *list_links(const struct model *model, size_t *count) {
    struct sort_key *links =
        array_new(2 * model->autograd_links.count + model->api_calls.count + model->marks.count, sizeof *links);
    *count = 0;
    for (uint32_t row = 0; links && row < model->autograd_links.count; row++) {
        links[(*count)++] =
            (struct sort_key){link_end(model, model->autograd_links.items[row].forward), row, LINK_AUTOGRAD};
        links[(*count)++] =
            (struct sort_key){link_end(model, model->autograd_links.items[row].backward), row, LINK_AUTOGRAD};
    }
    for (uint32_t row = 0; links && row < model->api_calls.count; row++) {
        const struct api_call *call = &model->api_calls.items[row];
        if (is_linked(model, call))
            links[(*count)++] = (struct sort_key){call->range, row, LINK_LAUNCH};
    }
    if (links && (!model->marks.count || list_marks(model, links, count)) && sort_keys(links, *count))
        return links;
    free(links);
    return NULL;
}

static int64_t connection_of(const struct framework *framework, const struct sort_key *link) {
    switch (link->payload) {
    case LINK_LAUNCH:
        return framework->model->api_calls.items[link->row].correlation;
    case LINK_MARK:
        return framework->model->marks.items[link->row].correlation;
    default:
        return FIRST_CONNECTION + framework->next_link + link->row;
    }
}

static void add_ranges(struct framework *framework, const struct sort_key *link,
                       const struct sort_key *links_end) {
    struct main_database *output = framework->output;
    const struct ranges *ranges = &framework->model->ranges;
    for (uint32_t row = 0; row < ranges->count && !output->database.error; row++) {
        struct value id = link < links_end && link->key == row
                              ? integer_value(framework->connection_count++)
                              : NULL_VALUE;
        for (; link < links_end && link->key == row; link++)
            INSERT(&framework->connections, id,
                   integer_value(connection_of(framework, link)));
        const struct value *inputs = describe_inputs(framework, ranges->inputs[row]);
        add_api(framework, ranges->start[row], ranges->end[row],
                (struct value[11]){[2] = main_thread(output, ranges->thread[row]),
                                   id,
                                   main_text(output, ranges->name[row]),
                                   integer_value(ranges->sequence[row]),
                                   integer_value(ranges->forward_thread[row]),
                                   inputs[0],
                                   inputs[1],
                                   add_chain(framework, ranges->stack[row]),
                                   integer_value(TYPE_OPERATOR)});
    }
}

void main_add_framework(struct main_database *output) {
    const struct model *model = output->model;
    struct framework framework = {
        .output = output,
        .model = model,
        .api = MAIN_TABLE(
            output, "PYTORCH_API",
            "startNs TEXT, endNs TEXT, globalTid INTEGER, connectionId INTEGER, name INTEGER, "
            "sequenceNumber INTEGER, fwdThreadId INTEGER, inputDtypes INTEGER, inputShapes "
            "INTEGER, callchainId INTEGER, type INTEGER"),
        .connections = MAIN_TABLE(output, "CONNECTION_IDS", "id INTEGER, connectionId INTEGER"),
        .chains = MAIN_TABLE(output, "PYTORCH_CALLCHAINS",
                             "id INTEGER, stack INTEGER, stackDepth INTEGER"),
        .inputs = array_new(model->input_lists.count, sizeof *framework.inputs),
        .has_chain = array_new(model->stacks.count, sizeof(bool)),
    };
    size_t link_count;
    struct sort_key *links = list_links(model, &link_count);
    bool is_ready = links && framework.inputs && framework.has_chain;
    if (is_ready) {
        add_calls(&framework);
        add_queued(&framework);
        add_ranges(&framework, links, links + link_count);
    }
    database_check(&output->database,
                   is_ready && !framework.scratch.failed ? SQLITE_OK : SQLITE_NOMEM);
    inserter_finish(&framework.api, false);
    inserter_finish(&framework.connections, false);
    inserter_finish(&framework.chains, false);
    buffer_free(&framework.scratch);
    free(framework.inputs);
    free(framework.has_chain);
    free(links);
}
