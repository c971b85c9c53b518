/* Gives the kernels of collectives what the backend said of them on the host, as details and as
 * arguments under Kineto's keys. */
#include "analyse/analyse.h"
#include "codec/json.h"
#include "codec/json_read.h"
#include "model/build.h"
#include "model/element_size.h"

#include <stdlib.h>

/* Collectives that a backend has put off, and launches together. */
struct block {
    struct collective sum; /* its range is that of the first member */
    uint64_t bytes_in, bytes_out;
    size_t members;
};

struct describer {
    struct model *model;
    bool *has_kernel;      /* by collective */
    struct map block_rows; /* by the range around a block's launch */
    ARRAY(struct block) blocks;
    struct buffer members, json;
};

/* A kernel whose source names its group, or the core that ran it, needs nothing from the host. */
static bool is_described(const struct task_detail *detail) {
    return detail->group || detail->group_size || detail->core;
}

static void add_key(struct buffer *out, const char *key) {
    buffer_add_string(out, out->length ? ",\"" : "\"");
    buffer_add_string(out, key);
    buffer_add_string(out, "\":");
}

static void add_number(struct buffer *out, const char *key, uint64_t number) {
    add_key(out, key);
    number_add_unsigned(out, number);
}

static void add_text(struct describer *describer, const char *key, uint32_t text) {
    if (!text)
        return;
    add_key(&describer->members, key);
    json_add_string(&describer->members, model_text(describer->model, text));
}

static void add_arguments_of_range(struct describer *describer, uint32_t range, bool is_block) {
    /* The members of a block share only the first two. */
    static const char *const passed_on[] = {"Process Group Description",
                                            "Process Group Ranks",
                                            "In split size",
                                            "Out split size",
                                            "Src Rank",
                                            "Dst Rank",
                                            "Comms Id"};
    struct buffer *json = &describer->json;
    json->length = 0;
    const struct model *model = describer->model;
    FOR_EACH_MEMBER (member,
                     json_parse(packed_object(&model->packed, model->ranges.extra[range], json)))
        for (size_t at = 0; at < (is_block ? 2 : COUNT_OF(passed_on)); at++)
            if (text_is(member.key, passed_on[at]))
                json_add_member(&describer->members, &member);
}

static void describe(struct describer *describer, struct task *task,
                     const struct collective *collective, bool is_block) {
    struct model *model = describer->model;
    struct task_detail detail = *model_detail(model, task);
    detail.type = collective->operation;
    detail.group = collective->group;
    detail.group_size = model_intern_number(model, collective->group_size);
    detail.data_type = collective->type;
    detail.elements = model_intern_number(model, collective->elements_in);
    if (collective->has_sequence)
        detail.sequence = model_intern_number(model, collective->sequence);

    struct buffer *members = &describer->members;
    members->length = 0;
    packed_get(&model->packed, task->extra, members);
    add_text(describer, "Collective name", collective->operation);
    add_number(members, "In msg nelems", collective->elements_in);
    add_number(members, "Out msg nelems", collective->elements_out);
    add_number(members, "Group size", collective->group_size);
    add_text(describer, "dtype", collective->type);
    add_text(describer, "Process Group Name", collective->group);
    add_arguments_of_range(describer, collective->range, is_block);
    if (collective->has_sequence)
        add_number(members, "Seq", collective->sequence);
    model->out_of_memory |= members->failed || describer->json.failed;

    task->kind = TASK_COMMUNICATION;
    task->detail = model_add_detail(model, &detail);
    task->extra = model_pack(model, buffer_text(members));
}

/* The backend's description, if that is the task's innermost operator. A backend puts a user range
 * such as nccl:all_reduce between them. */
static const struct collective *collective_of(const struct model *model, const struct task *task) {
    enum {
        MOST_BETWEEN = 4
    };
    const struct ranges *ranges = &model->ranges;
    uint32_t row = task->range;
    for (int up = 0;
         row != NO_ROW && up < MOST_BETWEEN && !(ranges->flags[row] & RANGE_COLLECTIVE) &&
         ranges->scope[row] == OPSCOPE_SCOPE_USER;
         up++)
        row = ranges->parent[row];
    const struct collective *collective = row != NO_ROW && ranges->flags[row] & RANGE_COLLECTIVE
                                              ? collectives_find(model, row)
                                              : NULL;
    return collective && collective->is_of_backend ? collective : NULL;
}

/* The members of a block share a number. Only a repeat is sure to have been given it. */
static bool belongs(const struct block *block, const struct collective *next) {
    return block->members && block->sum.group == next->group &&
           block->sum.is_point_to_point == next->is_point_to_point &&
           !(next->is_repeat && next->has_sequence && block->sum.sequence != next->sequence);
}

/* Of sends and receives, the first count as the input and the second as the output. Members of
 * different types are counted in bytes. */
static void add_member(struct model *model, struct block *block, const struct collective *member) {
    struct collective *sum = &block->sum;
    if (!belongs(block, member)) {
        *block = (struct block){.sum = *member};
        sum->elements_in = sum->elements_out = 0;
    }
    struct text operation = model_text(model, member->operation);
    uint64_t in = text_starts_with(operation, "recv") ? 0 : member->elements_in;
    uint64_t out = text_is(operation, "send") ? 0 : member->elements_out;
    uint64_t size = (uint64_t)element_size_of(model_text(model, member->type).bytes);
    block->members++;
    block->bytes_in += in * size;
    block->bytes_out += out * size;
    if (sum->operation != member->operation)
        sum->operation =
            model_intern(model, text_of(sum->is_point_to_point ? "sendrecv" : "coalesced"));
    if (sum->type == member->type) {
        sum->elements_in += in;
        sum->elements_out += out;
    } else {
        sum->type = model_intern(model, text_of("Byte"));
        sum->elements_in = block->bytes_in;
        sum->elements_out = block->bytes_out;
    }
}

/* A block is launched in a range such as nccl:coalesced, which has no description. Its members are
 * the collectives just before that, which launched nothing themselves. */
static void find_blocks(struct describer *describer) {
    struct model *model = describer->model;
    const struct ranges *ranges = &model->ranges;
    struct block block = {0};
    for (uint32_t row = 0; row < ranges->count && !model->out_of_memory; row++) {
        if (block.members && ranges->thread[row] != ranges->thread[block.sum.range])
            block.members = 0;
        if (ranges->flags[row] & RANGE_COLLECTIVE) {
            const struct collective *member = collectives_find(model, row);
            if (describer->has_kernel[member - model->collectives.items])
                block.members = 0;
            else if (member->is_of_backend)
                add_member(model, &block, member);
        } else if (block.members && ranges->scope[row] == OPSCOPE_SCOPE_USER &&
                   text_ends_with(model_text(model, ranges->name[row]), ":coalesced")) {
            model->out_of_memory |=
                MAP_PUSH(&describer->block_rows, row, 0, describer->blocks, block) == NO_ROW;
            block.members = 0;
        }
    }
}

static void describe_blocks(struct describer *describer) {
    struct model *model = describer->model;
    AUTO_FREE uint32_t *annotations = annotations_of_tasks(model);
    model->out_of_memory |= !annotations;
    for (size_t row = 0; annotations && row < model->tasks.count && !model->out_of_memory; row++) {
        struct task *task = &model->tasks.items[row];
        if (task->kind != TASK_COMMUNICATION || is_described(model_detail(model, task)))
            continue;
        uint32_t block = map_get(&describer->block_rows, annotations[row], 0);
        if (block != NO_ROW)
            describe(describer, task, &describer->blocks.items[block].sum, true);
    }
}

bool analyse_collective_kernels(struct model *model) {
    if (!model->collectives.count || !model->tasks.count)
        return true;
    struct describer describer = {.model = model,
                                  .has_kernel = array_new(model->collectives.count, sizeof(bool))};
    if (!describer.has_kernel)
        return false;
    for (size_t row = 0; row < model->tasks.count && !model->out_of_memory; row++) {
        struct task *task = &model->tasks.items[row];
        const struct collective *collective = collective_of(model, task);
        if (!collective || !task_is_kernel(task))
            continue;
        describer.has_kernel[collective - model->collectives.items] = true;
        if (!is_described(model_detail(model, task)))
            describe(&describer, task, collective, false);
    }
    find_blocks(&describer);
    if (describer.blocks.count)
        describe_blocks(&describer);
    free(describer.has_kernel);
    free(describer.blocks.items);
    map_free(&describer.block_rows);
    buffer_free(&describer.members);
    buffer_free(&describer.json);
    return !model->out_of_memory;
}
