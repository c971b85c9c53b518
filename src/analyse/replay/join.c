/* Choosing the graph that each replay ran. Replays that look the same share that work. */
#include "analyse/replay/captures.h"
#include "analyse/replay/replay.h"

#include <stdlib.h>

enum {
    KERNELS_PER_LOSS = 100 /* ROCm's tracer can lose the last kernel of each replay */
};

/* What an engine chooses a graph by. */
struct batch {
    uint32_t size;       /* 0 if not known */
    bool is_speculative; /* a request has several tokens, so shapes do not show that size */
};

/* What is known of all replays with the same tasks and batch. */
struct pattern {
    uint32_t first, count; /* in `candidates`: the graphs that fit, in order */
    uint8_t reason;        /* why there are none */
    struct batch batch;
};

struct candidate {
    uint32_t graph;
    uint32_t owners; /* where those of the tasks start in `owners`, or NO_ROW until it is chosen */
    uint8_t join;
    bool is_unchecked; /* nothing shows that it has the size of the replay */
};

struct graph_facts {
    uint64_t work;    /* a hash of its operators and their inputs */
    uint64_t content; /* the same, with their modules and source lines */
    uint32_t next;    /* the next graph with as many kernels, or NO_ROW */
    uint32_t size;    /* as it is marked, or else as its shapes show; or 0 */
    bool has_grids, has_shapes;
};

struct choice {
    uint32_t pattern;   /* NO_ROW if there is nothing to choose */
    uint32_t candidate; /* NO_ROW while it is not known */
    uint32_t iteration; /* the range that marks it, or NO_ROW */
    bool is_ordered;
};

struct chooser {
    struct joiner *joiner;
    struct model *model;
    struct graph_facts *facts;
    struct choice *choices;  /* by replay */
    struct map first_graphs; /* by their number of kernels */
    struct map pattern_rows;
    struct map chains; /* by its first node id and its length: a replay that ran in order of id */
    ARRAY(int64_t) capture_ends; /* of those in this profile, in order */
    ARRAY(struct pattern) patterns;
    ARRAY(struct candidate) candidates;
    ARRAY(uint32_t) owners;
    ARRAY(struct sort_key) keys;
    size_t unchecked; /* tasks */
    bool has_several_sizes;
};

static void describe_graphs(struct chooser *chooser) {
    struct model *model = chooser->model;
    uint32_t some_size = 0;
    for (uint32_t row = (uint32_t)model->graphs.count; row--;) {
        const struct graph *graph = &model->graphs.items[row];
        struct graph_facts *facts = &chooser->facts[row];
        for (uint32_t at = 0; at < graph->operator_count; at++) {
            const struct captured_operator *each =
                &model->captured_operators.items[graph->first_operator + at];
            const struct stack *stack = &model->stacks.items[each->stack];
            uint64_t work = replay_hash_operator(model, each->name, each->inputs);
            facts->has_shapes |= each->inputs != 0;
            facts->work = hash_word(facts->work + work);
            facts->content =
                hash_word(facts->content + work) + ((uint64_t)stack->module << 32 | stack->source);
        }
        uint32_t kernels = 0;
        for (uint32_t at = 0; at < graph->node_count; at++) {
            const struct graph_node *node = &model->graph_nodes.items[graph->first_node + at];
            kernels += node->kind == TASK_COMPUTE;
            facts->has_grids |= node->blocks != 0;
            facts->content = hash_word(facts->content + node->owner - graph->first_operator);
        }
        facts->content += graph->batch_size;
        if (!graph->node_count)
            continue;
        facts->size = (uint32_t)time_least(replay_size_of_graph(model, graph), INT32_MAX);
        chooser->has_several_sizes |= some_size && facts->size && some_size != facts->size;
        some_size = facts->size ? facts->size : some_size;
        facts->next = map_get(&chooser->first_graphs, kernels, 0);
        model->out_of_memory |= !map_put(&chooser->first_graphs, kernels, 0, row) ||
                                (graph->end && !ARRAY_PUSH(chooser->capture_ends, graph->end));
    }
    model->out_of_memory |=
        !sort_items(chooser->capture_ends.items, chooser->capture_ends.count, sizeof(int64_t), 0);
}

static uint32_t number_after(struct text name, const char *opening) {
    const char *found = strstr(name.bytes, opening);
    return found ? (uint32_t)strtoul(found + strlen(opening), NULL, 10) : 0;
}

/* The size that an engine chooses a graph by, from its mark of an iteration; or 0. */
static uint32_t size_in_mark(struct text name) {
    if (text_starts_with(name, "step[MIXED "))
        return number_after(name, " c_sq=") + number_after(name, " g_sq=");
    if (text_starts_with(name, "step["))
        return number_after(name, strstr(name.bytes, " toks=") ? " toks=" : " bs=");
    const char *generation =
        text_starts_with(name, "execute_") ? strstr(name.bytes, "_generation_") : NULL;
    if (!generation)
        return 0;
    return text_starts_with(name, "execute_context_")
               ? number_after(name, "(") + number_after(text_of(generation), "(")
               : number_after(name, "execute_");
}

static struct batch find_batch(const struct model *model, uint32_t range, uint32_t *iteration) {
    for (int up = 0; range != NO_ROW && up < MOST_RANGES_UP; up++) {
        struct text name = model_range_name(model, range);
        uint32_t size = size_in_mark(name);
        if (size) {
            *iteration = range;
            return (struct batch){size, text_has_one_of(name, "VERIFY DRAFT")};
        }
        range = model->ranges.parent[range];
    }
    return (struct batch){0};
}

static struct task_sequence tasks_of(const struct chooser *chooser, size_t at) {
    const struct replay *replay = &chooser->joiner->replays.items[at];
    return (struct task_sequence){chooser->joiner->tasks + replay->first, replay->count,
                                  chooser->choices[at].is_ordered};
}

/* Nodes are numbered in the order of their capture. Without numbers, only a stream has an order.
 * Reading numbers is slow, and a graph that once ran in order on one stream always does. */
static bool put_in_order(struct chooser *chooser, const struct replay *replay) {
    struct model *model = chooser->model;
    const struct task *tasks = model->tasks.items;
    uint32_t *rows = chooser->joiner->tasks + replay->first;
    uint64_t first_id = replay_number(chooser->joiner, tasks[*rows].extra, NODE_ID_KEY);
    bool has_ids = first_id, is_chain = true;
    for (uint32_t at = 0; at < replay->count; at++)
        is_chain &= tasks[rows[at]].track == tasks[*rows].track;
    if (is_chain &&
        (!has_ids || map_get(&chooser->chains, first_id, replay->count) == tasks[*rows].track))
        return true;
    if ((model->out_of_memory |= !ARRAY_RESERVE(chooser->keys, replay->count)))
        return false;
    struct sort_key *keys = chooser->keys.items;
    for (uint32_t at = 0; has_ids && at < replay->count; at++) {
        uint64_t id = replay_number(chooser->joiner, tasks[rows[at]].extra, NODE_ID_KEY);
        keys[at] = (struct sort_key){(int64_t)id, rows[at], 0};
        has_ids = id != 0;
    }
    for (uint32_t at = 0; !has_ids && at < replay->count; at++)
        keys[at] = (struct sort_key){tasks[rows[at]].track, rows[at], 0};
    model->out_of_memory |= !sort_keys(keys, replay->count);
    for (uint32_t at = 0; at < replay->count; at++) {
        is_chain &= rows[at] == keys[at].row;
        rows[at] = keys[at].row;
    }
    model->out_of_memory |=
        is_chain && !map_put(&chooser->chains, first_id, replay->count, tasks[*rows].track);
    return has_ids || is_chain;
}

/* Only within a process does an id stand for one node. Returns whether any task was found. */
static bool join_by_ids(struct chooser *chooser, const struct replay *replay, uint32_t pid) {
    struct joiner *joiner = chooser->joiner;
    bool has_any = false;
    for (uint32_t at = 0; joiner->owners_by_id.count && at < replay->count; at++) {
        struct task *task = &chooser->model->tasks.items[joiner->tasks[replay->first + at]];
        uint64_t id = replay_number(joiner, task->extra, "\"" CAPTURED_NODE "\":");
        uint32_t owner = map_get(&joiner->owners_by_id,
                                 id ? id : replay_number(joiner, task->extra, NODE_ID_KEY), pid);
        if (owner == NO_ROW)
            continue;
        task->captured = owner;
        task->join = JOIN_BY_ID;
        has_any = true;
    }
    return has_any;
}

static uint32_t *room_for_owners(struct chooser *chooser, size_t count) {
    bool has_room = ARRAY_RESERVE(chooser->owners, chooser->owners.count + count);
    chooser->model->out_of_memory |= !has_room;
    return has_room ? chooser->owners.items + chooser->owners.count : NULL;
}

static void consider(struct chooser *chooser, struct pattern *pattern, size_t at, uint32_t row) {
    struct model *model = chooser->model;
    uint32_t *owners = room_for_owners(chooser, tasks_of(chooser, at).count);
    enum graph_join join =
        owners ? replay_align(model, &model->graphs.items[row], tasks_of(chooser, at), owners)
               : JOIN_NO_CAPTURE;
    if (join < FIRST_JOINED) {
        pattern->reason = join > pattern->reason ? (uint8_t)join : pattern->reason;
        return;
    }
    model->out_of_memory |=
        !ARRAY_PUSH(chooser->candidates, (struct candidate){row, NO_ROW, (uint8_t)join, false});
    pattern->count = (uint32_t)chooser->candidates.count - pattern->first;
}

static void consider_all(struct chooser *chooser, struct pattern *pattern, size_t at,
                         uint32_t kernels) {
    const struct model *model = chooser->model;
    const struct replay *replay = &chooser->joiner->replays.items[at];
    uint32_t pid = model->threads.items[replay->thread].pid;
    int64_t rank = model_rank_of(model, pid, model->run.rank);
    for (uint32_t row = map_get(&chooser->first_graphs, kernels, 0); row != NO_ROW;
         row = chooser->facts[row].next) {
        const struct graph *graph = &model->graphs.items[row];
        if ((graph->pid && graph->pid != pid) || graph->end > replay->time || graph->note)
            continue;
        if (rank >= 0 && graph->rank >= 0 && graph->rank != rank)
            pattern->reason = pattern->reason ? pattern->reason : JOIN_OTHER_RANK;
        else
            consider(chooser, pattern, at, row);
    }
}

static uint32_t size_for(const struct chooser *chooser, uint32_t graph, struct batch batch) {
    return batch.is_speculative ? chooser->model->graphs.items[graph].batch_size
                                : chooser->facts[graph].size;
}

/* An engine pads a batch to its next graph. If a capture has just one size, that may not be the
 * next, unless it is as near as the engines' usual sizes lie. */
static void keep_nearest_size(struct chooser *chooser, struct pattern *pattern,
                              struct batch batch) {
    enum {
        USUAL_STRIDE = 8
    };
    struct candidate *candidates = chooser->candidates.items + pattern->first;
    uint32_t size = batch.size, nearest = NO_ROW, kept = 0;
    for (uint32_t at = 0; at < pattern->count; at++) {
        uint32_t own = size_for(chooser, candidates[at].graph, batch);
        nearest = own >= size && own < nearest ? own : nearest;
    }
    uint32_t stride = size < USUAL_STRIDE ? size : USUAL_STRIDE + size / USUAL_STRIDE;
    if (!chooser->has_several_sizes && nearest - size >= stride)
        nearest = NO_ROW;
    for (uint32_t at = 0; at < pattern->count; at++) {
        uint32_t own = size_for(chooser, candidates[at].graph, batch);
        if (own == nearest || (!own && nearest == NO_ROW))
            candidates[kept++] = candidates[at];
    }
    pattern->reason = kept ? pattern->reason : JOIN_OTHER_BATCH;
    pattern->count = kept;
    chooser->candidates.count = pattern->first + kept;
}

/* A graph that was captured again, or is in two of the profiles, is one choice. */
static void drop_repeats(struct chooser *chooser, struct pattern *pattern) {
    const struct candidate *candidates = chooser->candidates.items + pattern->first;
    for (uint32_t at = 1; at < pattern->count; at++)
        if (chooser->facts[candidates[at].graph].content !=
            chooser->facts[candidates->graph].content)
            return;
    pattern->count = 1;
}

static struct pattern make_pattern(struct chooser *chooser, size_t at, struct batch batch,
                                   bool follows_capture) {
    struct model *model = chooser->model;
    const struct replay *replay = &chooser->joiner->replays.items[at];
    struct pattern pattern = {.first = (uint32_t)chooser->candidates.count, .batch = batch};
    if (replay->graph != NO_ROW && model->graphs.items[replay->graph].node_count) {
        consider(chooser, &pattern, at, replay->graph);
        return pattern;
    }
    struct task_sequence tasks = tasks_of(chooser, at);
    uint32_t kernels = 0;
    for (size_t each = 0; each < tasks.count; each++)
        kernels += replay_kind_of(model, &model->tasks.items[tasks.rows[each]]) == TASK_COMPUTE;
    for (uint32_t lost = 0; !pattern.count && lost <= kernels / KERNELS_PER_LOSS; lost++)
        consider_all(chooser, &pattern, at, kernels + lost);
    if (!pattern.reason)
        pattern.reason = follows_capture ? JOIN_OTHER_KERNELS : model->run.graphs_given;
    if (pattern.count && batch.size)
        keep_nearest_size(chooser, &pattern, batch);
    if (pattern.count)
        drop_repeats(chooser, &pattern);
    return pattern;
}

static void find_pattern(struct chooser *chooser, size_t at) {
    struct model *model = chooser->model;
    const struct replay *replay = &chooser->joiner->replays.items[at];
    struct choice *choice = &chooser->choices[at];
    *choice = (struct choice){NO_ROW, NO_ROW, NO_ROW, false};
    uint32_t pid = model->threads.items[replay->thread].pid;
    struct task_sequence tasks = tasks_of(chooser, at);
    for (size_t each = 0; each < tasks.count; each++)
        if (model->tasks.items[tasks.rows[each]].captured) /* our own trace has stated it */
            return;
    if (!tasks.count || join_by_ids(chooser, replay, pid))
        return;
    choice->is_ordered = put_in_order(chooser, replay);
    struct batch batch = find_batch(model, replay->range, &choice->iteration);
    size_t captured = count_values_up_to(chooser->capture_ends.items, sizeof(int64_t),
                                         chooser->capture_ends.count, replay->time);
    uint64_t hash = hash_word(hash_word((uint64_t)batch.size << 32 | replay->graph) + 2 * captured +
                              batch.is_speculative);
    for (size_t each = 0; each < tasks.count; each++) {
        const struct task *task = &model->tasks.items[tasks.rows[each]];
        hash = hash_word(hash ^ ((uint64_t)task->name << 32 | task->detail)) +
               (choice->is_ordered ? 0 : task->track + 1);
    }
    choice->pattern = MAP_FIND_OR_PUSH(&chooser->pattern_rows, hash, pid, chooser->patterns,
                                       make_pattern(chooser, at, batch, captured > 0));
    if (!(model->out_of_memory |= choice->pattern == NO_ROW) &&
        chooser->patterns.items[choice->pattern].count == 1)
        choice->candidate = chooser->patterns.items[choice->pattern].first;
}

static int compare_candidates(const void *a, const void *b) {
    return COMPARE(((const struct candidate *)a)->graph, ((const struct candidate *)b)->graph);
}

static uint32_t find_candidate(const struct chooser *chooser, size_t at, uint32_t graph) {
    const struct pattern *pattern = &chooser->patterns.items[chooser->choices[at].pattern];
    const struct candidate *found =
        bsearch(&(struct candidate){.graph = graph}, chooser->candidates.items + pattern->first,
                pattern->count, sizeof *found, compare_candidates);
    return found ? (uint32_t)(found - chooser->candidates.items) : NO_ROW;
}

static bool is_open(const struct chooser *chooser, size_t at) {
    const struct choice *choice = &chooser->choices[at];
    return choice->pattern != NO_ROW && chooser->patterns.items[choice->pattern].count > 1;
}

static bool follows(const struct chooser *chooser, size_t at) {
    const struct replay *replays = chooser->joiner->replays.items;
    return at && replays[at].thread == replays[at - 1].thread &&
           chooser->choices[at].iteration == chooser->choices[at - 1].iteration;
}

/* Without batch sizes to go by, graphs that differ in their shapes are not pieces of one model. */
static bool are_pieces(const struct chooser *chooser, size_t at, uint32_t graph, uint32_t before) {
    const struct graph *graphs = chooser->model->graphs.items;
    return graphs[graph].batch_size == graphs[before].batch_size &&
           (graphs[graph].batch_size || find_candidate(chooser, at, before) == NO_ROW ||
            chooser->facts[graph].work == chooser->facts[before].work);
}

/* The layers of a piecewise model have graphs with the same kernels, which are replayed in the
 * order of their capture. So the replays from `first` to `end` are known if they use up such a
 * series: the one that follows the graph before them, or the only one for their batch size. */
static void follow_series(struct chooser *chooser, size_t first, size_t end) {
    const struct candidate *candidates = chooser->candidates.items;
    const struct pattern *pattern = &chooser->patterns.items[chooser->choices[first].pattern];
    uint32_t before = follows(chooser, first) ? chooser->choices[first - 1].candidate : NO_ROW;
    uint32_t start =
        before == NO_ROW ? candidates[pattern->first].graph : candidates[before].graph + 1;
    if (before == NO_ROW && (chooser->choices[first].iteration == NO_ROW ||
                             !chooser->model->graphs.items[start].batch_size))
        return;
    uint32_t graph = start;
    for (size_t at = first; at < end; at++, graph++)
        if (find_candidate(chooser, at, graph) == NO_ROW ||
            (at > first && !are_pieces(chooser, at, graph, graph - 1)))
            return;
    if (find_candidate(chooser, end - 1, graph) != NO_ROW)
        return;
    for (size_t at = first; at < end; at++)
        chooser->choices[at].candidate = find_candidate(chooser, at, start++);
}

/* Kernels with the same names may work on other sizes. Only marks and grids can tell. */
static bool is_size_unchecked(const struct chooser *chooser, size_t at, uint32_t graph) {
    struct batch batch = chooser->patterns.items[chooser->choices[at].pattern].batch;
    struct task_sequence tasks = tasks_of(chooser, at);
    const struct model *model = chooser->model;
    if (model->graphs.items[graph].pid || !chooser->facts[graph].has_shapes ||
        (batch.size && size_for(chooser, graph, batch)))
        return false;
    for (size_t each = 0; chooser->facts[graph].has_grids && each < tasks.count; each++)
        if (model_detail(model, &model->tasks.items[tasks.rows[each]])->blocks)
            return false;
    return true;
}

static void apply(struct chooser *chooser, size_t at) {
    struct model *model = chooser->model;
    const struct choice *choice = &chooser->choices[at];
    const struct pattern *pattern = &chooser->patterns.items[choice->pattern];
    struct task_sequence tasks = tasks_of(chooser, at);
    struct candidate *chosen =
        choice->candidate == NO_ROW ? NULL : &chooser->candidates.items[choice->candidate];
    if (chosen && chosen->owners == NO_ROW) {
        uint32_t *owners = room_for_owners(chooser, tasks.count);
        if (!owners)
            return;
        replay_align(model, &model->graphs.items[chosen->graph], tasks, owners);
        chosen->owners = (uint32_t)chooser->owners.count;
        chooser->owners.count += tasks.count;
        chosen->is_unchecked = is_size_unchecked(chooser, at, chosen->graph);
    }
    uint8_t reason = pattern->count ? JOIN_AMBIGUOUS : pattern->reason;
    for (size_t each = 0; each < tasks.count; each++) {
        struct task *task = &model->tasks.items[tasks.rows[each]];
        task->captured = chosen ? chooser->owners.items[chosen->owners + each] : 0;
        task->join = chosen && task->captured ? chosen->join : reason ? reason : task->join;
        chooser->unchecked += chosen && task->captured && chosen->is_unchecked;
    }
}

void replay_join(struct joiner *joiner) {
    struct model *model = joiner->model;
    size_t count = joiner->replays.count;
    struct chooser chooser = {.joiner = joiner,
                              .model = model,
                              .facts = array_new(model->graphs.count, sizeof *chooser.facts),
                              .choices = array_new(count, sizeof *chooser.choices)};
    if (!(model->out_of_memory |= !chooser.facts || !chooser.choices))
        describe_graphs(&chooser);
    for (size_t at = 0; at < count && !model->out_of_memory; at++)
        find_pattern(&chooser, at);
    for (size_t first = 0, end; first < count && !model->out_of_memory; first = end) {
        for (end = first + 1; end < count && is_open(&chooser, first) && is_open(&chooser, end) &&
                              follows(&chooser, end);)
            end++;
        if (is_open(&chooser, first))
            follow_series(&chooser, first, end);
    }
    for (size_t at = 0; at < count && !model->out_of_memory; at++)
        if (chooser.choices[at].pattern != NO_ROW)
            apply(&chooser, at);
    if (chooser.unchecked)
        model_warn(model,
                   "%zu replayed %s capture, but no marks or grids show that it "
                   "has the same sizes; if it has not, the shapes and FLOPs are wrong. `opscope "
                   "run` notes the job's own graphs",
                   chooser.unchecked,
                   plural(chooser.unchecked, "kernel matches its", "kernels match their"));
    void *arrays[] = {chooser.facts,          chooser.choices,          chooser.capture_ends.items,
                      chooser.patterns.items, chooser.candidates.items, chooser.owners.items,
                      chooser.keys.items};
    for (size_t at = 0; at < COUNT_OF(arrays); at++)
        free(arrays[at]);
    map_free(&chooser.first_graphs);
    map_free(&chooser.pattern_rows);
    map_free(&chooser.chains);
}
