/* The table of the arguments that events have in their source, and that no column holds. */
#include "codec/json_read.h"
#include "model/detail_keys.h"
#include "model/tables/tables.h"
#include "query/catalogue.h"

#include <stdlib.h>

struct argument {
    uint32_t range, task, call; /* one of them is a row */
    uint32_t name, value;       /* in `texts` */
};

struct arguments {
    ARRAY(struct argument) rows;
    struct pool texts;
    struct buffer json, scratch;
    bool failed;
};

static uint32_t keep(struct arguments *all, struct text text) {
    uint32_t id = pool_intern(&all->texts, text.bytes, text.length);
    all->failed |= id == NO_ROW;
    return id;
}

static void add_members(struct arguments *all, const struct model *model, uint32_t packed,
                        struct argument row) {
    if (!packed)
        return;
    all->json.length = 0;
    FOR_EACH_MEMBER (member, json_parse(packed_object(&model->packed, packed, &all->json))) {
        all->scratch.length = 0;
        json_add_unescaped(&all->scratch, member.key);
        row.name = keep(all, buffer_text(&all->scratch));
        row.value = keep(all, json_text(member.value, &all->scratch));
        all->failed |= !ARRAY_PUSH(all->rows, row);
    }
}

static void add_task(struct arguments *all, const struct model *model, uint32_t task) {
    struct argument row = {NO_ROW, task, .call = NO_ROW};
    size_t first = all->rows.count;
    add_members(all, model, model->tasks.items[task].extra, row);
    struct task_detail detail = *model_detail(model, &model->tasks.items[task]);
    for (size_t key = 0; key < DETAIL_KEY_COUNT; key++) {
        bool is_new = *detail_member(&detail, key) != 0;
        row.name = is_new ? keep(all, text_of(detail_keys[key].name)) : 0;
        for (size_t at = first; is_new && at < all->rows.count; at++)
            is_new = all->rows.items[at].name != row.name;
        row.value = is_new ? keep(all, model_text(model, *detail_member(&detail, key))) : 0;
        all->failed |= is_new && !ARRAY_PUSH(all->rows, row);
    }
}

static void release(void *derived) {
    struct arguments *all = derived;
    table_free(&arguments_table, all);
    pool_free(&all->texts);
    buffer_free(&all->json);
    buffer_free(&all->scratch);
    free(all);
}

static void *derive(const struct model *model) {
    struct arguments *all = calloc(1, sizeof *all);
    if (!all)
        return NULL;
    for (uint32_t row = 0; !all->failed && row < model->ranges.count; row++)
        add_members(all, model, model->ranges.extra[row],
                    (struct argument){row, NO_ROW, .call = NO_ROW});
    for (uint32_t row = 0; !all->failed && row < model->tasks.count; row++)
        if (model->tasks.items[row].kind != TASK_OTHER)
            add_task(all, model, row);
    for (uint32_t row = 0; !all->failed && row < model->api_calls.count; row++)
        if (model->api_calls.items[row].kind != API_LAUNCH_POINT)
            add_members(all, model, model->api_calls.items[row].extra,
                        (struct argument){NO_ROW, NO_ROW, .call = row});
    if (!all->failed && !all->json.failed && !all->scratch.failed)
        return all;
    release(all);
    return NULL;
}

static struct value argument_rank(struct view *view, size_t row) {
    const struct model *model = view->model;
    const struct argument *own = &((const struct arguments *)view->derived)->rows.items[row];
    uint32_t pid = own->task != NO_ROW
                       ? model->tracks.items[model->tasks.items[own->task].track].pid
                       : model->threads
                             .items[own->range != NO_ROW ? model->ranges.thread[own->range]
                                                         : model->api_calls.items[own->call].thread]
                             .pid;
    return integer_value(model_rank_of(model, pid, view->rank));
}

static struct value argument_name(struct view *view, size_t row) {
    const struct arguments *all = view->derived;
    return text_value(all->texts.texts.items[all->rows.items[row].name]);
}

static struct value argument_value(struct view *view, size_t row) {
    const struct arguments *all = view->derived;
    return text_value(all->texts.texts.items[all->rows.items[row].value]);
}

static struct value argument_number(struct view *view, size_t row) {
    double number;
    return number_read_real(value_text(argument_value(view, row)), &number) ? real_value(number)
                                                                            : NULL_VALUE;
}

#define OWNER struct arguments

static const struct column columns[] = {
    RANK_COLUMN(AS_INTEGER, .compute = argument_rank),
    {"operator_id", "The operator or range that has it.", AS_ROW_OF(operators_table),
     MEMBER(rows.items, range)},
    {"kernel_id", "Or the kernel.", AS_ROW_OF(kernels_table), MEMBER(rows.items, task)},
    {"runtime_call_id", "Or the runtime call.", AS_ROW_OF(runtime_calls_table),
     MEMBER(rows.items, call)},
    {"name", "Such as `grid` or `Input Shapes`.", AS_TEXT, .compute = argument_name},
    {"value", "A text as it is, and anything else as JSON.", AS_TEXT, .compute = argument_value},
    {"number", "The value, if it is a number.", AS_REAL, .compute = argument_number},
};
const struct table arguments_table = {
    "arguments",      "A further argument of an event, under the name that its source gives it.",
    ROWS(rows),       COLUMNS(columns),
    .derive = derive, .release = release};
