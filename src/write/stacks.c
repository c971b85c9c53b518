/* Folded stacks, for flame graphs: Python frames, then operators, then self time in microseconds.
 * By device time, the kernels come on top of their operators. */
#include "codec/number.h"
#include "write/text_file.h"
#include "write/write.h"

#include <inttypes.h>
#include <stdlib.h>

/* Node 0 is the root. */
struct node {
    uint32_t parent, name;
    int64_t self_ns;
};

struct tree {
    const struct model *model;
    ARRAY(struct node) nodes;
    struct map children;
    bool by_device_time;
};

static uint32_t find_child(struct tree *tree, uint32_t parent, uint32_t name) {
    uint32_t node = map_get(&tree->children, parent, name);
    if (node != NO_ROW)
        return node;
    node = (uint32_t)tree->nodes.count;
    return ARRAY_PUSH(tree->nodes, (struct node){parent, name, 0}) &&
                   map_put(&tree->children, parent, name, node)
               ? node
               : NO_ROW;
}

static bool add_nodes(struct tree *tree, uint32_t *of_stack, uint32_t *of_range) {
    const struct model *model = tree->model;
    const struct ranges *ranges = &model->ranges;
    for (uint32_t id = 1; id < model->stacks.count; id++) {
        of_stack[id] = find_child(tree, of_stack[model->stacks.items[id].caller],
                                  model_top_frame(model, id)->name);
        if (of_stack[id] == NO_ROW)
            return false;
    }
    for (size_t row = 0; row < ranges->count; row++) {
        /* An operator goes under its parent unless Python code ran in between. */
        uint32_t parent = ranges->parent[row];
        bool is_direct = parent != NO_ROW && ranges->stack[parent] == ranges->stack[row];
        uint32_t above = is_direct ? of_range[parent] : of_stack[ranges->stack[row]];
        /* Steps are left out, so that the same work in all of them adds up. */
        bool is_hidden = ranges->flags[row] & (RANGE_STEP | RANGE_MERGED);
        of_range[row] = is_hidden ? above : find_child(tree, above, ranges->name[row]);
        if (of_range[row] == NO_ROW)
            return false;
        tree->nodes.items[of_range[row]].self_ns += tree->by_device_time ? 0 : ranges->self[row];
    }
    return true;
}

static bool add_tasks(struct tree *tree, const uint32_t *of_range) {
    const struct model *model = tree->model;
    for (size_t row = 0; row < model->tasks.count; row++) {
        const struct task *task = &model->tasks.items[row];
        uint32_t node =
            find_child(tree, task->range == NO_ROW ? 0 : of_range[task->range], task->name);
        if (node == NO_ROW)
            return false;
        tree->nodes.items[node].self_ns += task->end - task->start;
    }
    return true;
}

static void add_line(const void *context, size_t row, struct buffer *out) {
    const struct tree *tree = context;
    const struct node *nodes = tree->nodes.items;
    int64_t microseconds = (nodes[row].self_ns + 500) / 1000;
    if (microseconds <= 0)
        return;
    if (!row)
        buffer_add_string(out, "ProfilerStep* ");
    size_t length = 0;
    for (size_t node = row; node; node = nodes[node].parent)
        length += model_text(tree->model, nodes[node].name).length + 1;
    char *end = buffer_room(out, length);
    if (!end)
        return;
    end += length;
    out->length += length;
    /* Parents are found from their children, so the line is filled from its end. */
    for (size_t node = row; node; node = nodes[node].parent) {
        struct text name = model_text(tree->model, nodes[node].name);
        *--end = node == row ? ' ' : ';';
        while (name.length) {
            char byte = name.bytes[--name.length];
            *--end = (char)((uint8_t)byte <= ' ' || byte == ';' ? '_' : byte);
        }
    }
    number_add_integer(out, microseconds);
    buffer_add_char(out, '\n');
}

static void add_dropped(const void *context, size_t row, struct buffer *out) {
    const struct tree *tree = context;
    buffer_printf(out, "[%" PRIu64 "_events_dropped] 0\n",
                  tree->model->health[HEALTH_DROPPED_EVENTS]);
}

opscope_error *write_stacks(const struct model *model, const char *path,
                            const struct opscope_export_options *options) {
    struct tree tree = {.model = model, .by_device_time = options->by_device_time};
    uint32_t *of_stack = array_new(model->stacks.count, sizeof *of_stack);
    uint32_t *of_range = array_new(model->ranges.count, sizeof *of_range);
    bool is_ready = of_stack && of_range && ARRAY_PUSH(tree.nodes, (struct node){0}) &&
                    add_nodes(&tree, of_stack, of_range) &&
                    (!tree.by_device_time || add_tasks(&tree, of_range));
    const struct section sections[] = {
        {tree.nodes.count, add_line},
        {model->health[HEALTH_DROPPED_EVENTS] > 0, add_dropped},
    };
    opscope_error *error =
        is_ready ? text_file_write(path, sections, COUNT_OF(sections), &tree, &options->progress)
                 : error_no_memory();
    free(of_stack);
    free(of_range);
    free(tree.nodes.items);
    map_free(&tree.children);
    return error;
}
