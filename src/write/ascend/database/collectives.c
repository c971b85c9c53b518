/* COMMUNICATION_OP, and COMMUNICATION_TASK_INFO from the planes that CANN's timeline draws. */
#include "codec/number.h"
#include "write/ascend/database/main.h"

#include <math.h>
#include <stdlib.h>

struct operation {
    uint32_t task;
    struct value group;
};

/* A thread of the timeline's communication: a group's collectives, or a plane of that group. */
struct lane {
    int64_t pid, tid;
    int64_t plane;                      /* -1 for a group */
    struct value group;                 /* null where the timeline only numbers its groups */
    ARRAY(struct sort_key) collectives; /* of a group, by start */
};

struct collectives {
    struct main_database *output;
    struct buffer event;
    ARRAY(struct lane) lanes;
    struct map lane_rows;        /* by pid and tid */
    ARRAY(struct operation) all; /* an id is the row plus one */
};

static struct lane *find_lane(const struct collectives *found, int64_t pid, int64_t tid) {
    uint32_t row = map_get(&found->lane_rows, (uint64_t)pid, (uint32_t)tid);
    return row == NO_ROW ? NULL : &found->lanes.items[row];
}

static void find_lanes(struct collectives *found) {
    const struct model *model = found->output->model;
    for (size_t row = 0; row < model->other_events.count; row++) {
        if (model->other_events.items[row].duration != INT64_MIN)
            continue;
        struct json_value event = main_event(model, row, "\"thread_name\"", &found->event);
        struct text name = json_bare(json_get(json_get(event, "args"), "name"));
        struct lane lane = {.pid = json_integer_or(json_get(event, "pid"), 0),
                            .tid = json_integer_or(json_get(event, "tid"), 0),
                            .plane = -1};
        struct text kind = text_take_item(&name, ' '), id = text_take_item(&name, ' ');
        if (text_is(kind, "Group") && id.length)
            lane.group = text_is_digits(id) ? NULL_VALUE : main_string(found->output, id);
        else if (!text_is(kind, "Plane") || !number_read_integer(id, &lane.plane) || lane.plane < 0)
            continue;
        database_check_memory(&found->output->database,
                              MAP_PUSH(&found->lane_rows, (uint64_t)lane.pid, (uint32_t)lane.tid,
                                       found->lanes, lane) != NO_ROW);
    }
}

/* Level0 has no types, but a name such as hcom_allReduce__586_0_1 opens with it. */
static struct value type_of(struct main_database *output, const struct task *task) {
    struct text name = model_text(output->model, task->name);
    uint32_t type = model_detail(output->model, task)->type;
    const char *end = text_starts_with(name, "hcom_") ? strstr(name.bytes, "__") : NULL;
    return type || !end
               ? main_known(output, type)
               : main_string(output, (struct text){name.bytes, (size_t)(end + 1 - name.bytes)});
}

static void add_operations(struct collectives *found, struct inserter *rows) {
    struct main_database *output = found->output;
    const struct model *model = output->model;
    CLEANUP(map_free) struct map groups = {0}; /* by name, from the analysis of communication */
    bool has_memory = true;
    FOR_EACH (transfer, model->transfers)
        has_memory &= map_put(&groups, transfer->name, 0, transfer->group);
    for (uint32_t row = 0; has_memory && row < model->tasks.count; row++) {
        const struct task *task = &model->tasks.items[row];
        if (task->kind != TASK_COMMUNICATION)
            continue;
        const struct task_detail *detail = model_detail(model, task);
        const struct track *track = &model->tracks.items[task->track];
        struct lane *lane = find_lane(found, track->view_pid, track->view_tid);
        uint32_t analysed = model_is_npu(model) ? map_get(&groups, task->name, 0) : NO_ROW;
        struct value group =
            !detail->group && lane && lane->group.type
                ? lane->group
                : main_known(output,
                             detail->group || analysed == NO_ROW ? detail->group : analysed);
        has_memory =
            !lane || ARRAY_PUSH(lane->collectives,
                                (struct sort_key){task->start, (uint32_t)found->all.count, 0});
        has_memory &= ARRAY_PUSH(found->all, (struct operation){row, group});
        INSERT(rows, main_text(output, task->name), integer_value(task->start),
               integer_value(task->end), integer_if(task->correlation >= 0, task->correlation),
               group, integer_value((int64_t)found->all.count), integer_value(0), integer_value(0),
               integer_value(cann_code_of(cann_data_types, model_text(model, detail->data_type))),
               main_known(output, detail->algorithm), main_number_or(output, detail->elements, 0),
               type_of(output, task), integer_value(track->device),
               main_number_or(output, detail->group_size, 0));
    }
    database_check_memory(&output->database, has_memory);
}

/* The planes of a group have the thread ids that follow its own. */
static uint32_t find_collective(const struct collectives *found, const struct lane *plane,
                                int64_t start) {
    enum {
        MOST_PLANES = 256
    };
    const struct lane *lane = NULL;
    for (uint32_t back = 1; back <= MOST_PLANES && (!lane || lane->plane >= 0); back++)
        lane = find_lane(found, plane->pid, (uint32_t)plane->tid - back);
    size_t begun = lane ? sort_count_up_to(lane->collectives.items, lane->collectives.count,
                                           start + FILES_DIFFER_NS)
                        : 0;
    /* A short last step may start that near to the next collective. */
    const struct task *tasks = found->output->model->tasks.items;
    if (begun > 1 && lane->collectives.items[begun - 1].key > start &&
        tasks[found->all.items[lane->collectives.items[begun - 2].row].task].end >= start)
        begun--;
    return begun ? lane->collectives.items[begun - 1].row : NO_ROW;
}

/* The task on a stream that a step in a plane repeats: the nearest with its ids. */
static uint32_t find_task(const struct model *model, struct json_value args, int64_t start) {
    int64_t stream = json_integer_or(json_get(args, "stream id"), -1),
            number = json_integer_or(json_get(args, "task id"), -1),
            context = json_integer_or(json_get(args, "context id"), -1), own;
    uint32_t best = NO_ROW;
    struct task_span near = main_tasks_near(model, start);
    for (uint32_t row = near.first; row < near.end; row++) {
        const struct task *task = &model->tasks.items[row];
        if (task->number == number && model->tracks.items[task->track].stream == stream &&
            kernels_is_on_stream(model, task) &&
            (!number_read_integer(model_text(model, model_detail(model, task)->context), &own) ||
             own == context) &&
            (best == NO_ROW ||
             llabs(task->start - start) < llabs(model->tasks.items[best].start - start)))
            best = row;
    }
    return best;
}

static struct value code_at(struct json_value args, const char *key,
                            const struct cann_code *codes) {
    return integer_value(cann_code_of(codes, json_bare(json_get(args, key))));
}

static struct value number_at(struct json_value args, const char *key, int64_t otherwise) {
    number_read_integer(json_bare(json_get(args, key)), &otherwise);
    return integer_value(otherwise);
}

static void add_steps(struct collectives *found, struct inserter *rows) {
    struct main_database *output = found->output;
    const struct model *model = output->model;
    for (size_t row = 0; row < model->other_events.count; row++) {
        const struct other_event *kept = &model->other_events.items[row];
        if (kept->repeats_model || kept->duration == INT64_MIN || kept->start == INT64_MIN)
            continue;
        struct json_value event = main_event(model, row, "\"notify_id\"", &found->event),
                          args = json_get(event, "args");
        const struct lane *plane = find_lane(found, json_integer_or(json_get(event, "pid"), -1),
                                             json_integer_or(json_get(event, "tid"), -1));
        uint32_t id = plane ? find_collective(found, plane, kept->start) : NO_ROW,
                 task = id == NO_ROW ? NO_ROW : find_task(model, args, kept->start);
        if (task == NO_ROW)
            continue;
        double bandwidth = 0;
        json_real(json_get(args, "bandwidth(GB/s)"), &bandwidth);
        INSERT(rows, main_text(output, model->tasks.items[found->all.items[id].task].name),
               integer_value(task), main_string(output, json_bare(json_get(event, "name"))),
               integer_value(plane->plane), found->all.items[id].group,
               number_at(args, "notify_id", INT64_MAX), code_at(args, "rdma_type", cann_rdma_types),
               number_at(args, "src rank", NO_ID), number_at(args, "dst rank", NO_ID),
               code_at(args, "transport type", cann_transports), number_at(args, "size(Byte)", 0),
               code_at(args, "data type", cann_data_types), code_at(args, "link type", cann_links),
               integer_value(id + 1), NULL_VALUE, real_value(rint(bandwidth * 1e9)));
    }
}

void main_add_collectives(struct main_database *output) {
    struct collectives found = {.output = output};
    struct inserter *rows = main_begin_new(output, COMMUNICATION_OP_SCHEMA);
    if (rows && output->model->run.has_vendor_timeline)
        find_lanes(&found);
    if (rows)
        add_operations(&found, rows);
    if (found.all.count && !output->database.error) {
        rows = main_begin_new(output, COMMUNICATION_TASK_SCHEMA);
        if (rows && found.lanes.count)
            add_steps(&found, rows);
    }
    FOR_EACH (lane, found.lanes)
        free(lane->collectives.items);
    free(found.lanes.items);
    free(found.all.items);
    map_free(&found.lane_rows);
    buffer_free(&found.event);
}
