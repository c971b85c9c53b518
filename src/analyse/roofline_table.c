/* Operators whose work is known, grouped by that work. */
#include "analyse/answers/totals.h"
#include "analyse/canonical_ids.h"
#include "analyse/tables.h"
#include "model/element_size.h"

#include <stdlib.h>

/* What the calls of a row have in common. It has no padding, so that its bytes are a key. */
struct work {
    uint32_t name, inputs;
    int64_t rank;         /* -1 unless the model tells ranks apart */
    int64_t flops, bytes; /* of one call; negative if not known */
};

struct roofline_row {
    struct work work;
    int64_t count, host, device;
};

#define ROW struct roofline_row

static void describe_inputs(const void *model, uint32_t id, struct buffer *out) {
    struct view view = {.model = model};
    FOR_EACH_COLUMN (column, &input_lists_table) {
        struct value text = column->compute(&view, id);
        if (text.type)
            buffer_add_text(out, value_text(text));
    }
    out->failed |= view.scratch.failed;
    buffer_free(&view.scratch);
}

/* A product of matrices writes a number for each 2K operations, where K is the last size of its
 * left operand. */
static double bytes_of_product(struct text name, struct input_list inputs, int64_t flops) {
    size_t left = text_is_one_of(name, "aten::addmm aten::baddbmm");
    double read =
        left || text_is_one_of(name, "aten::mm aten::bmm") ? bytes_of_inputs(inputs).read : 0;
    const struct opscope_input *tensor = left ? input_next(inputs.items) : inputs.items;
    if (read <= 0)
        return 0;
    return read + (double)flops / 2 / (double)tensor->as.tensor.sizes[tensor->count - 1] *
                      (double)element_size_of(tensor->as.tensor.type);
}

static int64_t bytes_of_call(const struct roles *roles, size_t row) {
    const struct model *model = roles->model;
    struct input_list inputs = model->input_lists.items[model->ranges.inputs[row]];
    enum role role = role_of_range(roles, row);
    double bytes = role == ROLE_MAPS || role == ROLE_READS
                       ? bytes_of_role(bytes_of_inputs(inputs), role)
                   : model->ranges.flops[row] > 0
                       ? bytes_of_product(model_text(model, model->ranges.name[row]), inputs,
                                          model->ranges.flops[row])
                       : 0;
    return bytes > 0 && bytes < 0x1p62 ? (int64_t)bytes : -1;
}

/* What a counted operator calls is part of its work, unless that has the FLOPs. */
static void *derive(const struct model *model) {
    const struct ranges *ranges = &model->ranges;
    ARRAY(struct roofline_row) rows = {0};
    struct pool keys = {0};
    struct roles roles;
    uint32_t *same = find_canonical_ids(model->input_lists.count, describe_inputs, model);
    bool *is_counted = array_new(ranges->count, sizeof *is_counted); /* or inside one that is */
    bool has_memory = roles_init(&roles, model) && same && is_counted;
    for (size_t row = 0; has_memory && ranges->flops && row < ranges->count; row++) {
        is_counted[row] = ranges->parent[row] != NO_ROW && is_counted[ranges->parent[row]];
        if (is_counted[row] && ranges->flops[row] <= 0)
            continue;
        struct work work = {ranges->name[row], same[ranges->inputs[row]],
                            model_rank_of(model, model->threads.items[ranges->thread[row]].pid, -1),
                            time_most(ranges->flops[row], -1), bytes_of_call(&roles, row)};
        if (work.flops <= 0 && work.bytes <= 0)
            continue;
        is_counted[row] = true;
        uint32_t at = pool_intern(&keys, &work, sizeof work);
        has_memory = at < rows.count || (at != NO_ROW && ARRAY_PUSH(rows, (ROW){.work = work}));
        if (has_memory) {
            rows.items[at].count++;
            rows.items[at].host += ranges->end[row] - ranges->start[row];
            rows.items[at].device += ranges->device ? ranges->device[row].total : 0;
        }
    }
    free(same);
    free(is_counted);
    roles_free(&roles);
    pool_free(&keys);
    return item_list_hand_over((struct item_list){.items = rows.items, .count = rows.count},
                               has_memory);
}

OF_ITEM(rank, integer_value(item->work.rank < 0 ? view->rank : item->work.rank))
OF_ITEM(device_time, integer_if(view->model->ranges.device, item->device))

static const struct column columns[] = {
    RANK_COLUMN(AS_INTEGER, .compute = rank),
    {"operator", "Such as `aten::mm`.", AS_TEXT_ID, FIELD(work.name)},
    {"shapes", "", .path = "inputs.shapes"},
    {"dtypes", "", .path = "inputs.dtypes"},
    {"count", "The number of calls.", AS_INTEGER, FIELD(count)},
    {"flops", "The floating-point operations of one call.", AS_INTEGER, FIELD(work.flops),
     .is_optional = true},
    {"bytes", "The least memory that one call reads and writes.", AS_BYTES, FIELD(work.bytes),
     .is_optional = true},
    {"host_ns", "The time of all the calls on the host.", AS_NS, FIELD(host)},
    {"device_ns", "The summed time of the kernels of all the calls.", AS_NS,
     .compute = device_time},
    {"bound", "Whether computing or memory limits it, which is not yet filled.", AS_TEXT},
    {"efficiency", "The part of that limit that it reaches, which is not yet filled.", AS_REAL},
    {"saving_ns", "What it would save at that limit, which is not yet filled.", AS_NS},
    {"inputs", AS_ROW_OF(input_lists_table), FIELD(work.inputs)},
};
const struct table roofline_table = {
    "roofline", "The calls of an operator with the same inputs, where its work is known.",
    COLUMNS(columns), DERIVED_BY(derive)};
