#include "analyse/call_tree.h"

#include "analyse/analyse.h"

#include <stdlib.h>

static uint32_t find_child(struct call_tree *tree, uint32_t parent, uint32_t name) {
    uint32_t node = map_get(&tree->children, parent, name);
    return node != NO_ROW ? node
                          : MAP_PUSH(&tree->children, parent, name, tree->nodes,
                                     (struct call_node){parent, name, 0});
}

static bool add_nodes(struct call_tree *tree, uint32_t *of_stack, uint32_t *of_range) {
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
        uint32_t parent = nesting_parent(model, row);
        bool is_direct = parent != NO_ROW && ranges->stack[parent] == ranges->stack[row];
        uint32_t above = is_direct ? of_range[parent] : of_stack[ranges->stack[row]];
        /* Steps are left out, so that the same work in all of them adds up. */
        bool is_hidden = ranges->flags[row] & (RANGE_STEP | RANGE_MERGED);
        of_range[row] = is_hidden ? above : find_child(tree, above, ranges->name[row]);
        if (of_range[row] == NO_ROW)
            return false;
        /* A step's stack is that of the step() that began it, and not where its time went. */
        uint32_t owner = ranges->flags[row] & RANGE_STEP ? 0 : of_range[row];
        tree->nodes.items[owner].self_ns += tree->by_device_time ? 0 : ranges->self[row];
    }
    return true;
}

static bool add_tasks(struct call_tree *tree, const uint32_t *of_range) {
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

bool call_tree_make(struct call_tree *tree, const struct model *model, bool by_device_time) {
    *tree = (struct call_tree){.model = model, .by_device_time = by_device_time};
    AUTO_FREE uint32_t *of_stack = array_new(model->stacks.count, sizeof *of_stack);
    AUTO_FREE uint32_t *of_range = array_new(model->ranges.count, sizeof *of_range);
    return of_stack && of_range && ARRAY_PUSH(tree->nodes, (struct call_node){0}) &&
           add_nodes(tree, of_stack, of_range) && (!by_device_time || add_tasks(tree, of_range));
}

void call_tree_free(struct call_tree *tree) {
    free(tree->nodes.items);
    map_free(&tree->children);
}
