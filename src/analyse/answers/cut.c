#include "analyse/answers/cut.h"

#include "model/tables/tables.h"

#include <inttypes.h>
#include <stdlib.h>

static bool is_in_window(const struct selection *selection, int64_t start, int64_t end) {
    return start < selection->window.end &&
           (end > selection->window.start || start >= selection->window.start);
}

static bool is_selected(const struct selection *selection, int64_t start, int64_t end) {
    return is_in_window(selection, start, end) && end - start >= selection->least_duration;
}

static void clip(struct interval window, int64_t *start, int64_t *end) {
    *start = time_most(*start, window.start);
    *end = time_least(*end, window.end);
    *end = time_most(*end, *start);
}

static bool is_task_in_window(const struct model *model, const struct selection *selection,
                              const struct task *task) {
    if (!selection->follows_steps || task->step == NO_ROW)
        return is_in_window(selection, task->start, task->end);
    int64_t number = model->steps.items[task->step].number;
    return number >= selection->first_step && number <= selection->last_step;
}

static int64_t lifetime(const struct model *model, const struct memory_event *event) {
    if (event->failed)
        return INT64_MAX;
    const struct memory_event *events = model->memory.items;
    if (event->bytes > 0)
        return (event->released_by == NO_ROW ? model->end : events[event->released_by].time) -
               event->time;
    return event->releases == NO_ROW ? 0 : event->time - events[event->releases].time;
}

/* These name the lanes of the others. */
static bool is_untimed(const struct other_event *event) {
    return event->start == INT64_MIN;
}

static int64_t other_end(const struct other_event *event) {
    return event->start + (event->duration == INT64_MIN ? 0 : event->duration);
}

void cut_count_durations(const struct model *model, const struct selection *selection,
                         struct durations *durations) {
#define COUNT_ROWS(count, start, end)                                                              \
    for (size_t row = 0; row < (count); row++)                                                     \
        if (is_in_window(selection, start, end))                                                   \
    durations_add(durations, (end) - (start))
#define COUNT_ITEMS(array)                                                                         \
    COUNT_ROWS((array).count, (array).items[row].start, (array).items[row].end)
    COUNT_ROWS(model->ranges.count, model->ranges.start[row], model->ranges.end[row]);
    COUNT_ITEMS(model->calls);
    COUNT_ITEMS(model->api_calls);
    COUNT_ITEMS(model->marks);
    for (size_t row = 0; row < model->tasks.count; row++) {
        const struct task *task = &model->tasks.items[row];
        if (is_task_in_window(model, selection, task))
            durations_add(durations, task->end - task->start);
    }
    for (size_t row = 0; row < model->memory.count; row++) {
        const struct memory_event *event = &model->memory.items[row];
        if (is_in_window(selection, event->time, event->time))
            durations_add(durations, lifetime(model, event));
    }
}

/* The rows of one table that stay. */
struct kept {
    uint32_t *new_rows; /* by old row; NO_ROW for those that go */
    size_t old_count, count;
};

struct cutter {
    struct cut *cut;
    const struct model *whole;
    const struct selection *selection;
    struct kept ranges, calls, api_calls, tasks, memory;
    bool failed;
};

/* Zeroed, and freed with the cut. */
static void *allocate(struct cutter *cutter, size_t count, size_t size) {
    void *items = cutter->failed ? NULL : array_new(count, size);
    if (items && ARRAY_PUSH(cutter->cut->owned, items))
        return items;
    free(items);
    cutter->failed = true;
    return NULL;
}

/* Evaluates `condition` for each `row`. */
#define CHOOSE(cutter, chosen, rows, condition)                                                    \
    do {                                                                                           \
        (chosen) = (struct kept){allocate(cutter, rows, sizeof(uint32_t)), rows, 0};               \
        for (size_t row = 0; (chosen).new_rows && row < (rows); row++)                             \
            (chosen).new_rows[row] = (condition) ? (uint32_t)(chosen).count++ : NO_ROW;            \
    } while (0)

static void *gather(struct cutter *cutter, const struct kept *kept, const void *items,
                    size_t size) {
    char *gathered = items ? allocate(cutter, kept->count, size) : NULL;
    for (size_t row = 0; gathered && row < kept->old_count; row++)
        if (kept->new_rows[row] != NO_ROW)
            memcpy(gathered + kept->new_rows[row] * size, (const char *)items + row * size, size);
    return gathered;
}

#define GATHER(cutter, kept, array)                                                                \
    ((array).items = gather(cutter, &(kept), (array).items, sizeof *(array).items),                \
     (array).count = (array).capacity = (cutter)->failed ? 0 : (kept).count)

static uint32_t new_row(const struct kept *kept, uint32_t row) {
    return row == NO_ROW ? NO_ROW : kept->new_rows[row];
}

/* The innermost range that stays, from `row` outwards. */
static uint32_t new_range(const struct cutter *cutter, uint32_t row) {
    while (row != NO_ROW && cutter->ranges.new_rows[row] == NO_ROW)
        row = cutter->whole->ranges.parent[row];
    return new_row(&cutter->ranges, row);
}

static void cut_threads(struct cutter *cutter) {
    struct model *model = &cutter->cut->model;
    struct kept all;
    CHOOSE(cutter, all, model->threads.count, true);
    GATHER(cutter, all, model->threads);
    for (size_t row = 0; row < model->threads.count; row++)
        model->threads.items[row].range_count = model->threads.items[row].first_range = 0;
    if (!cutter->failed)
        model_count_thread_ranges(model, 0);
}

/* The time of the ranges that go becomes their parents' own. */
static void relink_ranges(struct cutter *cutter) {
    struct model *model = &cutter->cut->model;
    struct ranges *ranges = &model->ranges;
    for (uint32_t old = 0; old < cutter->ranges.old_count; old++) {
        uint32_t row = cutter->ranges.new_rows[old];
        if (row == NO_ROW)
            continue;
        clip(cutter->selection->window, &ranges->start[row], &ranges->end[row]);
        ranges->flags[row] &= (uint16_t)~RANGE_ABSORBS;
        if (ranges->flags[row] & RANGE_DETACHED) {
            cutter->failed |=
                !map_put(&model->range_lanes, row, 0, map_get(&cutter->whole->range_lanes, old, 0));
            continue;
        }
        uint32_t parent = ranges->parent[row] = new_range(cutter, ranges->parent[row]);
        ranges->self[row] = ranges->end[row] - ranges->start[row];
        if (parent == NO_ROW)
            continue;
        ranges->self[parent] -= ranges->self[row];
        ranges->flags[parent] |= ranges->flags[row] & RANGE_MERGED ? RANGE_ABSORBS : 0;
    }
}

static void cut_holds(struct cutter *cutter) {
    struct model *model = &cutter->cut->model;
    const struct kept *ranges = &cutter->ranges;
    struct kept kept;
    CHOOSE(cutter, kept, model->holds.count,
           new_row(ranges, model->holds.items[row].range) != NO_ROW &&
               new_row(ranges, model->holds.items[row].holder) != NO_ROW);
    GATHER(cutter, kept, model->holds);
    for (size_t row = 0; row < model->ranges.count; row++)
        model->ranges.flags[row] &= (uint16_t)~RANGE_HELD;
    for (size_t row = 0; row < model->holds.count; row++) {
        struct hold *hold = &model->holds.items[row];
        *hold = (struct hold){new_row(ranges, hold->range), new_row(ranges, hold->holder)};
        model->ranges.flags[hold->range] |= RANGE_HELD;
    }
}

static void cut_ranges(struct cutter *cutter) {
    struct ranges *ranges = &cutter->cut->model.ranges;
    const struct selection *selection = cutter->selection;
    CHOOSE(cutter, cutter->ranges, ranges->count,
           ranges->flags[row] & RANGE_STEP
               ? is_in_window(selection, ranges->start[row], ranges->end[row])
               : is_selected(selection, ranges->start[row], ranges->end[row]));
    struct array_place arrays[TABLE_MOST_ARRAYS];
    for (size_t at = table_arrays(&operators_table, true, arrays); at--;) {
        void **items = array_in(&cutter->cut->model, arrays[at]);
        *items = gather(cutter, &cutter->ranges, *items, arrays[at].item_size);
    }
    ranges->count = ranges->capacity = cutter->ranges.count;
    if (!cutter->failed)
        relink_ranges(cutter);
}

static void cut_links(struct cutter *cutter) {
    struct model *model = &cutter->cut->model;
    const struct kept *ranges = &cutter->ranges;
    struct kept kept;
    CHOOSE(cutter, kept, model->autograd_links.count,
           new_row(ranges, model->autograd_links.items[row].forward) != NO_ROW &&
               new_row(ranges, model->autograd_links.items[row].backward) != NO_ROW);
    GATHER(cutter, kept, model->autograd_links);
    for (size_t row = 0; row < model->autograd_links.count; row++) {
        struct autograd_link *link = &model->autograd_links.items[row];
        *link =
            (struct autograd_link){new_row(ranges, link->forward), new_row(ranges, link->backward)};
    }
    CHOOSE(cutter, kept, model->collectives.count,
           new_row(ranges, model->collectives.items[row].range) != NO_ROW);
    GATHER(cutter, kept, model->collectives);
    for (size_t row = 0; row < model->collectives.count; row++)
        model->collectives.items[row].range = new_row(ranges, model->collectives.items[row].range);
}

static void cut_calls(struct cutter *cutter) {
    struct model *model = &cutter->cut->model;
    CHOOSE(
        cutter, cutter->calls, model->calls.count,
        is_selected(cutter->selection, model->calls.items[row].start, model->calls.items[row].end));
    GATHER(cutter, cutter->calls, model->calls);
    for (size_t row = 0; row < model->calls.count; row++) {
        struct call *call = &model->calls.items[row];
        clip(cutter->selection->window, &call->start, &call->end);
        call->parent = new_row(&cutter->calls, call->parent);
    }
}

static void cut_tasks(struct cutter *cutter) {
    struct model *model = &cutter->cut->model;
    const struct task *tasks = model->tasks.items;
    CHOOSE(cutter, cutter->tasks, model->tasks.count,
           is_task_in_window(model, cutter->selection, &tasks[row]) &&
               tasks[row].end - tasks[row].start >= cutter->selection->least_duration);
    GATHER(cutter, cutter->tasks, model->tasks);
    for (size_t row = 0; row < model->tasks.count; row++) {
        struct task *task = &model->tasks.items[row];
        if (!cutter->selection->follows_steps)
            clip(cutter->selection->window, &task->start, &task->end);
        model->end = time_most(model->end, task->end);
        task->range = new_range(cutter, task->range);
    }
}

static void cut_api_calls(struct cutter *cutter) {
    struct model *model = &cutter->cut->model;
    const struct api_call *calls = model->api_calls.items;
    const struct selection *selection = cutter->selection;
    bool *launches = allocate(cutter, model->api_calls.count, sizeof *launches);
    for (size_t row = 0; launches && row < model->tasks.count; row++) {
        uint32_t launch = model->tasks.items[row].launch;
        if (launch != NO_ROW)
            launches[launch] = true;
        if (launch != NO_ROW && calls[launch].enqueue != NO_ROW)
            launches[calls[launch].enqueue] = true;
    }
    CHOOSE(cutter, cutter->api_calls, model->api_calls.count,
           launches[row] ? selection->follows_steps ||
                               is_in_window(selection, calls[row].start, calls[row].end)
                         : is_selected(selection, calls[row].start, calls[row].end));
    for (size_t row = 0; !cutter->failed && row < model->tasks.count; row++)
        model->tasks.items[row].launch =
            new_row(&cutter->api_calls, model->tasks.items[row].launch);
    GATHER(cutter, cutter->api_calls, model->api_calls);
    for (size_t row = 0; !cutter->failed && row < cutter->api_calls.old_count; row++) {
        if (cutter->api_calls.new_rows[row] == NO_ROW)
            continue;
        struct api_call *call = &model->api_calls.items[cutter->api_calls.new_rows[row]];
        if (is_in_window(selection, call->start, call->end))
            clip(selection->window, &call->start, &call->end);
        call->range = new_range(cutter, call->range);
        call->enqueue = new_row(&cutter->api_calls, call->enqueue);
        call->has_task = launches[row];
    }
}

static void cut_memory(struct cutter *cutter) {
    struct model *model = &cutter->cut->model;
    const struct memory_event *events = model->memory.items;
    CHOOSE(cutter, cutter->memory, model->memory.count,
           is_in_window(cutter->selection, events[row].time, events[row].time) &&
               lifetime(cutter->whole, &events[row]) >= cutter->selection->least_duration);
    GATHER(cutter, cutter->memory, model->memory);
    for (size_t row = 0; row < model->memory.count; row++) {
        struct memory_event *event = &model->memory.items[row];
        event->owner = new_range(cutter, event->owner);
        event->releases = new_row(&cutter->memory, event->releases);
        event->released_by = new_row(&cutter->memory, event->released_by);
        event->reusable_by = NO_ROW;
    }
}

/* The rows that nothing refers to. */
static void cut_loose_rows(struct cutter *cutter) {
    struct model *model = &cutter->cut->model;
    const struct selection *selection = cutter->selection;
    struct kept kept;
#define CUT_SPANS(array)                                                                           \
    CHOOSE(cutter, kept, (array).count,                                                            \
           is_selected(selection, (array).items[row].start, (array).items[row].end));              \
    GATHER(cutter, kept, array);                                                                   \
    for (size_t row = 0; row < (array).count; row++)                                               \
    clip(selection->window, &(array).items[row].start, &(array).items[row].end)
    CUT_SPANS(model->marks);
    CUT_SPANS(model->overlaps);
    CHOOSE(cutter, kept, model->usage.count,
           is_selected(selection, model->usage.items[row].time, model->usage.items[row].time));
    GATHER(cutter, kept, model->usage);
    const struct other_event *others = model->other_events.items;
    CHOOSE(cutter, kept, model->other_events.count,
           is_untimed(&others[row]) ||
               is_selected(selection, others[row].start, other_end(&others[row])));
    GATHER(cutter, kept, model->other_events);
}

/* Says in the metadata what was left out. The pool of texts is shared, so only its list grows. */
static void add_note(struct cutter *cutter) {
    struct model *model = &cutter->cut->model;
    struct buffer *note = &cutter->cut->note;
    buffer_printf(note,
                  "{\"events\": %" PRIu64 ", \"of\": %" PRIu64 ", \"from_ns\": %" PRId64
                  ", \"to_ns\": %" PRId64 ", \"min_duration_ns\": %" PRId64 "}",
                  model_event_count(model), model_event_count(cutter->whole),
                  model->start - cutter->whole->start, model->end - cutter->whole->start,
                  cutter->selection->least_duration);
    buffer_add_char(note, '\0');
    uint32_t key = (uint32_t)model->texts.texts.count;
    struct text *texts = allocate(cutter, key + 2, sizeof *texts);
    struct metadata *entries = allocate(cutter, model->metadata.count + 1, sizeof *entries);
    if ((cutter->failed |= note->failed))
        return;
    memcpy(texts, model->texts.texts.items, key * sizeof *texts);
    texts[key] = text_of("opscope_cut");
    texts[key + 1] = text_of(note->bytes);
    size_t count = 0;
    for (size_t at = 0; at < model->metadata.count; at++)
        if (!text_equals(texts[model->metadata.items[at].key], texts[key]))
            entries[count++] = model->metadata.items[at];
    entries[count++] = (struct metadata){key, key + 1};
    model->texts.texts.items = texts;
    model->texts.texts.count += 2;
    model->metadata.items = entries;
    model->metadata.count = count;
}

bool cut_make(struct cut *cut, const struct model *whole, const struct selection *selection) {
    static void (*const passes[])(struct cutter *) = {
        cut_ranges, cut_holds,     cut_threads, cut_links,      cut_calls,
        cut_tasks,  cut_api_calls, cut_memory,  cut_loose_rows, add_note,
    };
    *cut = (struct cut){.model = *whole};
    cut->model.range_lanes = cut->model.run_starts = cut->model.far_ancestors = (struct map){0};
    clip(selection->window, &cut->model.start, &cut->model.end);
    struct cutter cutter = {.cut = cut, .whole = whole, .selection = selection};
    for (size_t at = 0; !cutter.failed && at < COUNT_OF(passes); at++)
        passes[at](&cutter);
    return !cutter.failed;
}

void cut_free(struct cut *cut) {
    for (size_t at = 0; at < cut->owned.count; at++)
        free(cut->owned.items[at]);
    free(cut->owned.items);
    map_free(&cut->model.range_lanes);
    buffer_free(&cut->note);
}
