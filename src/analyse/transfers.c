/* The step of each collective, and for each link, its best, middle and worst collectives. */
#include "analyse/transfers.h"
#include "analyse/analyse.h"
#include "model/build.h"

#include <math.h>
#include <stdlib.h>
#include <strings.h>

bool transfers_is_point_to_point(struct text name) {
    static const char *const prefixes[] = {"hcom_send", "hcom_receive", "hcom_batchsendrecv"};
    for (size_t at = 0; at < COUNT_OF(prefixes); at++)
        if (strncasecmp(name.bytes, prefixes[at], strlen(prefixes[at])) == 0)
            return true;
    return false;
}

double transfers_ratio(double part, double whole) {
    return fabs(whole) < 1e-15 ? 0 : nearbyint(part / whole * 1e4) / 1e4;
}

/* Names must differ within a group, so those of other platforms are numbered as Ascend's are. */
static uint32_t name_kernel(struct model *model, const struct task *task, struct map *counts,
                            struct buffer *name) {
    const struct task_detail *detail = model_detail(model, task);
    if (model->run.has_step_windows)
        return task->name;
    uint32_t operation = detail->type ? detail->type : task->name;
    uint32_t number = map_get(counts, operation, detail->group) + 1;
    model->out_of_memory |= !map_put(counts, operation, detail->group, number);
    name->length = 0;
    buffer_printf(name, "%s__%u", model_text(model, operation).bytes, number);
    return model_intern(model, buffer_text(name));
}

/* A kernel alone does not show how much of its time went in waiting, so all of it counts as idle.
 */
static void derive_from_kernels(struct model *model, const struct map *known) {
    struct map counts = {0};
    struct buffer name = {0};
    for (size_t row = 0; row < model->tasks.count && !model->out_of_memory; row++) {
        const struct task *task = &model->tasks.items[row];
        if (task->kind != TASK_COMMUNICATION || map_get(known, task->name, 0) != NO_ROW)
            continue;
        double elapsed = (double)(task->end - task->start) / 1e6;
        struct transfer transfer = {
            .name = name_kernel(model, task, &counts, &name),
            .group = model_detail(model, task)->group,
            .start = task->start,
            .times = {[TRANSFER_ELAPSED] = elapsed, [TRANSFER_IDLE] = elapsed},
            .step = task->step == NO_ROW ? -1 : model->steps.items[task->step].number,
            .has_step = true,
        };
        MODEL_PUSH(model, transfers, transfer);
    }
    model->out_of_memory |= name.failed;
    map_free(&counts);
    buffer_free(&name);
}

/* An analysis that is cut off lacks the later collectives. They can be told from the others only
 * where it calls them as the kernels do. */
static void derive_the_lacking(struct model *model) {
    struct map known = {0};
    size_t alike = 0;
    for (size_t row = 0; row < model->transfers.count; row++)
        model->out_of_memory |= !map_put(&known, model->transfers.items[row].name, 0, 0);
    for (size_t row = 0; known.count && row < model->tasks.count; row++)
        alike += model->tasks.items[row].kind == TASK_COMMUNICATION &&
                 map_get(&known, model->tasks.items[row].name, 0) != NO_ROW;
    if (alike >= model->transfers.count)
        derive_from_kernels(model, &known);
    map_free(&known);
}

static void assign_steps(struct model *model) {
    /* The vendor's start times have been through a double, and may be this much too early. */
    enum {
        ROUNDING_NS = 250
    };
    for (size_t row = 0; row < model->transfers.count; row++) {
        struct transfer *transfer = &model->transfers.items[row];
        if (transfer->has_step)
            continue;
        uint32_t step = model->step_windows.count == 1
                            ? model->step_windows.items[0].row
                            : step_window_at(model, transfer->start, true);
        if (step == NO_ROW)
            step = step_window_at(model, transfer->start + ROUNDING_NS, true);
        transfer->step = step == NO_ROW ? -1 : model->steps.items[step].number;
    }
}

/* Tools that read the matrix expect these names, by which a reduce-scatter is a "reduce". */
static uint32_t operation_type(struct model *model, uint32_t name) {
    static const char *const words[] = {"send",      "reduce",       "invalid",   "broadcast",
                                        "allreduce", "receive",      "allgather", "scatter",
                                        "alltoall",  "batchsendrecv"};
    struct text text = model_text(model, name);
    for (size_t from = 0; from < text.length; from++)
        for (size_t at = 0; at < COUNT_OF(words); at++)
            if (strncasecmp(text.bytes + from, words[at], strlen(words[at])) == 0)
                return model_intern(model, text_of(words[at]));
    const char *end = strstr(text.bytes, "__");
    return end ? model_intern(model, (struct text){text.bytes, (size_t)(end - text.bytes)}) : name;
}

struct link_key {
    int64_t step;
    uint32_t type, group, source, destination;
    uint64_t is_point_to_point;
};

/* `key` is the number of the link's group of like links. */
static int compare_links(const void *a, const void *b, void *links) {
    const struct sort_key *left = a, *right = b;
    const struct link *all = links;
    if (left->key != right->key)
        return COMPARE(left->key, right->key);
    int order = COMPARE(all[right->row].bandwidth, all[left->row].bandwidth);
    return order ? order : COMPARE(left->row, right->row);
}

static void add_summary(struct model *model, const struct link_key *key, const char *suffix,
                        struct link link) {
    struct buffer name = {0};
    buffer_printf(&name, "%s-%s", model_text(model, key->type).bytes, suffix);
    link.transfer_name = link.name;
    link.name = model_intern(model, buffer_text(&name));
    link.step = key->step;
    link.is_point_to_point = key->is_point_to_point;
    MODEL_PUSH(model, link_summaries, link);
    model->out_of_memory |= name.failed;
    buffer_free(&name);
}

static void summarise(struct model *model, const struct link_key *key,
                      const struct sort_key *best_first, size_t count) {
    const struct link *links = model->links.items;
    struct link total = links[best_first[0].row];
    for (size_t at = 1; at < count; at++) {
        total.size += links[best_first[at].row].size;
        total.time += links[best_first[at].row].time;
    }
    total.name = 0;
    total.bandwidth = transfers_ratio(total.size, total.time);
    add_summary(model, key, "top1", links[best_first[0].row]);
    add_summary(model, key, "middle", links[best_first[count / 2].row]);
    add_summary(model, key, "bottom1", links[best_first[count - 1].row]);
    add_summary(model, key, "total", total);
    if (count >= 2)
        add_summary(model, key, "bottom2", links[best_first[count - 2].row]);
    if (count >= 3)
        add_summary(model, key, "bottom3", links[best_first[count - 3].row]);
}

#define ANY_GROUP NO_ROW

static bool group_links(struct model *model, struct pool *keys, struct sort_key *order) {
    struct map transfers = {0};
    bool has_memory = true;
    for (uint32_t row = 0; has_memory && row < model->transfers.count; row++)
        has_memory = map_put(&transfers, model->transfers.items[row].name,
                             model->transfers.items[row].group, row) &&
                     map_put(&transfers, model->transfers.items[row].name, ANY_GROUP, row);
    for (uint32_t row = 0; has_memory && row < model->links.count; row++) {
        const struct link *link = &model->links.items[row];
        uint32_t transfer = map_get(&transfers, link->name, link->group);
        if (transfer == NO_ROW) /* one that was derived from a kernel may not know its group */
            transfer = map_get(&transfers, link->name, ANY_GROUP);
        struct link_key key = {transfer == NO_ROW ? -1 : model->transfers.items[transfer].step,
                               operation_type(model, link->name),
                               link->group,
                               link->source,
                               link->destination,
                               transfers_is_point_to_point(model_text(model, link->name))};
        order[row] = (struct sort_key){pool_intern(keys, &key, sizeof key), row, 0};
        has_memory = order[row].key != NO_ROW;
    }
    map_free(&transfers);
    return has_memory;
}

static bool summarise_links(struct model *model) {
    size_t count = model->links.count;
    struct pool keys = {0};
    struct sort_key *order = array_new(count, sizeof *order);
    bool has_memory = order && group_links(model, &keys, order);
    if (has_memory)
        qsort_r(order, count, sizeof *order, compare_links, model->links.items);
    for (size_t first = 0, end = 0; has_memory && first < count; first = end) {
        while (end < count && order[end].key == order[first].key)
            end++;
        summarise(model, (const void *)keys.texts.items[order[first].key].bytes, order + first,
                  end - first);
    }
    pool_free(&keys);
    free(order);
    return has_memory;
}

bool analyse_transfers(struct model *model) {
    /* Below Level1, Ascend has no such analysis. */
    if ((!model->transfers.count || model->health[HEALTH_DAMAGED_PARTS]) &&
        model->run.level != LEVEL_NONE && model->run.level != LEVEL_0)
        derive_the_lacking(model);
    assign_steps(model);
    bool has_memory = model->link_summaries.count || !model->links.count || summarise_links(model);
    return has_memory && SORT_BY(model->transfers, step) && SORT_BY(model->link_summaries, step) &&
           !model->out_of_memory;
}
