/* PYTORCH_API, with its call chains and connections, and GC_RECORD. */
#include "analyse/analyse.h"
#include "codec/number.h"
#include "write/ascend/database/main.h"

#include <stdlib.h>

struct range_link {
    int64_t range, connection;
};

struct framework {
    struct main_database *output;
    const struct model *model;
    struct inserter api, connections, chains;
    int64_t connection_count;
    int64_t next_link; /* after all correlation ids of the queue */
    ARRAY(struct range_link) links;
    struct value (*inputs)[2]; /* by input list: its types and shapes, once they are known */
    bool *has_chain;           /* by stack */
};

/* The columns of times are of type TEXT, and we format them faster than SQLite would. */
static void add_api(struct framework *framework, int64_t start, int64_t end, struct value row[11]) {
    struct buffer *digits = &framework->output->scratch;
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
    struct inserter *collections = main_begin(output, "GC_RECORD", "startNs, endNs, globalTid");
    FOR_EACH (call, model->calls) {
        const struct frame *frame = model_top_frame(model, call->stack);
        if (frame->is_garbage_collection)
            INSERT(collections, integer_value(call->start), integer_value(call->end),
                   main_thread(output, call->thread));
        else
            add_api(framework, call->start, call->end,
                    (struct value[11]){[2] = main_thread(output, call->thread),
                                       [4] = main_text(output, frame->name),
                                       [10] = integer_value(CALL_TYPE_PYTHON)});
    }
}

static void add_queued(struct framework *framework) {
    struct main_database *output = framework->output;
    FOR_EACH (call, framework->model->api_calls) {
        if (!api_call_is_queued(call))
            continue;
        struct value id = integer_value(framework->connection_count++);
        INSERT(&framework->connections, id, integer_value(FIRST_CONNECTION + call->correlation));
        add_api(framework, call->start, call->end,
                (struct value[11]){[2] = main_thread(output, call->thread),
                                   [3] = id,
                                   [4] = main_text(output, call->name),
                                   [10] = integer_value(CALL_TYPE_QUEUE)});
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
        framework->output->scratch.length = 0;
        describe[at](&framework->output->scratch, framework->model->input_lists.items[id]);
        known[at] = framework->output->scratch.length
                        ? main_string(framework->output, buffer_text(&framework->output->scratch))
                        : NULL_VALUE;
    }
    return known;
}

/* Of nested operators with one number, torch_npu's database links the outermost. */
static uint32_t link_end(const struct model *model, uint32_t range) {
    const struct ranges *ranges = &model->ranges;
    enum {
        FARTHEST = 64
    };
    uint32_t above = model->run.has_vendor_ranges ? ranges->parent[range] : NO_ROW;
    for (int depth = 0; above != NO_ROW && depth < FARTHEST; depth++, above = ranges->parent[above])
        if (ranges->sequence[above] == ranges->sequence[range] &&
            ranges->forward_thread[above] == ranges->forward_thread[range])
            range = above;
    return range;
}

/* Of CANN's own calls, it links the launches of kernels, and no copies or events. */
static bool is_linked(const struct model *model, const struct api_call *call) {
    return call->has_task && call->range != NO_ROW && call->correlation >= 0 &&
           (!model->run.has_vendor_ranges || !call->level ||
            text_is(model_text(model, call->level), "node"));
}

static void add_link(struct framework *framework, uint32_t range, int64_t connection) {
    if (!ARRAY_PUSH(framework->links, (struct range_link){range, connection}))
        database_check(&framework->output->database, SQLITE_NOMEM);
}

static uint32_t marking_range(const struct model *model, const struct dequeues *dequeues,
                              uint32_t tid, int64_t time) {
    for (uint32_t thread = 0; thread < model->threads.count; thread++) {
        uint32_t dequeue = model->threads.items[thread].tid == tid
                               ? dequeues_find(model, dequeues, thread, time)
                               : NO_ROW;
        uint32_t range = dequeue == NO_ROW ? NO_ROW : model->api_calls.items[dequeue].range;
        if (range != NO_ROW && text_starts_with(model_range_name(model, range), "mstx_"))
            return range;
    }
    return NO_ROW;
}

/* A mark on a stream goes through the task queue. Only CANN's database has its connection. */
static void link_marks(struct framework *framework) {
    struct database *database = &framework->output->database;
    if (!database_has_column(database, "MSTX_EVENTS", "connectionId"))
        return;
    CLEANUP(dequeues_free) struct dequeues dequeues = {0};
    database_check_memory(database, dequeues_index(framework->model, &dequeues));
    FOR_EACH_ROW (
        row, database,
        "SELECT globalTid, startNs, connectionId FROM MSTX_EVENTS WHERE connectionId >= 0") {
        uint32_t range =
            marking_range(framework->model, &dequeues, (uint32_t)sqlite3_column_int64(row, 0),
                          sqlite3_column_int64(row, 1));
        if (range != NO_ROW && sqlite3_column_int64(row, 2) != NO_MARK_CONNECTION)
            add_link(framework, range, sqlite3_column_int64(row, 2));
    }
}

static void list_links(struct framework *framework) {
    const struct model *model = framework->model;
    for (uint32_t row = 0; row < model->autograd_links.count; row++) {
        struct autograd_link link = model->autograd_links.items[row];
        int64_t connection = FIRST_CONNECTION + framework->next_link + row;
        add_link(framework, link_end(model, link.forward), connection);
        add_link(framework, link_end(model, link.backward), connection);
    }
    FOR_EACH (call, model->api_calls)
        if (is_linked(model, call))
            add_link(framework, call->range, call->correlation);
    link_marks(framework);
    database_check_memory(&framework->output->database, SORT_BY(framework->links, range));
}

static void add_ranges(struct framework *framework) {
    struct main_database *output = framework->output;
    const struct ranges *ranges = &framework->model->ranges;
    const struct range_link *links = framework->links.items;
    for (uint32_t row = 0, next = 0;
         row < model_host_ranges(output->model) && !output->database.error; row++) {
        struct value id = next < framework->links.count && links[next].range == row
                              ? integer_value(framework->connection_count++)
                              : NULL_VALUE;
        for (; next < framework->links.count && links[next].range == row; next++)
            INSERT(&framework->connections, id, integer_value(links[next].connection));
        const struct value *inputs = describe_inputs(framework, ranges->inputs[row]);
        add_api(framework, ranges->start[row], ranges->end[row],
                (struct value[11]){
                    [2] = main_thread(output, ranges->thread[row]),
                    id,
                    main_text(output, ranges->name[row]),
                    integer_value(ranges->sequence[row]),
                    integer_value(ranges->forward_thread[row]),
                    inputs[0],
                    inputs[1],
                    add_chain(framework, model_plain_stack(framework->model, ranges->stack[row])),
                    integer_value(CALL_TYPE_OPERATOR)});
    }
}

void main_add_framework(struct main_database *output) {
    const struct model *model = output->model;
    struct framework framework = {
        .output = output,
        .model = model,
        .api =
            MAIN_TABLE(output, "PYTORCH_API",
                       "startNs TEXT, endNs TEXT, globalTid, connectionId, name, sequenceNumber, "
                       "fwdThreadId, inputDtypes, inputShapes, callchainId, type"),
        .connections = MAIN_TABLE(output, "CONNECTION_IDS", "id, connectionId"),
        .chains = MAIN_TABLE(output, "PYTORCH_CALLCHAINS", "id, stack, stackDepth"),
        .inputs = array_new(model->input_lists.count, sizeof *framework.inputs),
        .has_chain = array_new(model->stacks.count, sizeof(bool)),
    };
    bool is_ready = framework.inputs && framework.has_chain;
    database_check_memory(&output->database, is_ready);
    if (is_ready) {
        add_calls(&framework);
        add_queued(&framework);
        list_links(&framework);
        add_ranges(&framework);
    }
    inserter_finish(&framework.api, false);
    inserter_finish(&framework.connections, false);
    inserter_finish(&framework.chains, false);
    free(framework.links.items);
    free(framework.inputs);
    free(framework.has_chain);
}
