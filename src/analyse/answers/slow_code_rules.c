/* The finding about long pauses between the operators of a job that has no device to wait. */
#include "analyse/answers/rules.h"
#include "analyse/answers/totals.h"
#include "analyse/step_leads.h"

/* A pause is known by the next operator, and by how many came before that in its step. One that the
 * system caused falls anywhere. */
struct place {
    uint32_t next_range;
    uint32_t periods, last_period; /* the latter plus one */
};

struct pauses {
    const struct summary *summary;
    struct pause_list rows;
    ARRAY(struct place) places;
    struct map by_ordinal;
    const uint32_t *leads; /* by step */
    bool failed;
};

static void keep_pause(struct pauses *pauses, struct interval time, uint32_t after,
                       uint32_t ordinal) {
    const struct summary *summary = pauses->summary;
    const struct ranges *ranges = &summary->model->ranges;
    if (time.end - time.start <= LONG_PAUSE_NS)
        return;
    uint32_t thread = graph_thread(summary->model, ranges->thread[after]);
    uint32_t step = steps_row_on(summary->model, thread, time.start + (time.end - time.start) / 2);
    uint32_t period = summary_period(summary, step);
    bool leads_rank =
        summary->model->process_ranks.count && summary->graph.leaders[thread] == thread;
    if (period == NO_ROW || (pauses->leads[step] != thread && !leads_rank) ||
        summary->periods.items[period].is_light)
        return;
    /* What lies between steps is no part of them. */
    time.start = time_most(time.start, summary->periods.items[period].start);
    time.end = time_least(time.end, summary->periods.items[period].end);
    uint32_t row = MAP_FIND_OR_PUSH(&pauses->by_ordinal, ordinal, ranges->name[after],
                                    pauses->places, (struct place){.next_range = after});
    pauses->failed |=
        row == NO_ROW ||
        !ARRAY_PUSH(pauses->rows, (struct pause){time.start, time.end, .thread = thread,
                                                 .period = period, .place = row});
}

/* Stalls have findings of their own. */
static void find_pauses(struct pauses *pauses, const struct thread *thread) {
    const struct summary *summary = pauses->summary;
    const struct ranges *ranges = &summary->model->ranges;
    struct stall_cursor cursor = {0};
    const struct model *model = summary->model;
    int64_t reach = INT64_MIN, next_step = INT64_MIN;
    uint32_t ordinal = 0;
    FOR_EACH_RANGE_OF (row, thread) {
        int64_t start = reach;
        if (!enter_outermost_operator(model, row, &reach))
            continue;
        if (UNLIKELY(ranges->start[row] >= next_step)) {
            size_t begun = COUNT_UP_TO(model->steps, start, ranges->start[row]);
            next_step = begun < model->steps.count ? model->steps.items[begun].start : INT64_MAX;
            ordinal = 0;
        }
        if (UNLIKELY(start != INT64_MIN && ranges->start[row] - start > LONG_PAUSE_NS)) {
            struct stalls stalls = stalls_from(summary, &cursor, thread->first_twin, start);
            FOR_EACH (stall, stalls) {
                if (stall->start >= ranges->start[row])
                    break;
                keep_pause(pauses, (struct interval){start, stall->start}, row, ordinal);
                start = stall->end;
            }
            keep_pause(pauses, (struct interval){start, ranges->start[row]}, row, ordinal);
        }
        ordinal++;
    }
}

static void note_other_work(struct pauses *pauses, const struct thread *thread) {
    const struct model *model = pauses->summary->model;
    int64_t reach = INT64_MIN;
    FOR_EACH_RANGE_OF (row, thread) {
        if (!enter_outermost_operator(model, row, &reach))
            continue;
        struct interval work = {model->ranges.start[row], reach};
        for (size_t at = COUNT_UP_TO(pauses->rows, end, work.start);
             at < pauses->rows.count && pauses->rows.items[at].start < reach; at++) {
            struct pause *pause = &pauses->rows.items[at];
            if (pause->thread != thread->first_twin &&
                model->threads.items[pause->thread].pid == thread->pid)
                pause->in_operators += time_most(0, TIME_SHARED(*pause, work));
        }
    }
}

static bool is_own(const struct pause *pause) {
    return pause->in_operators <= (pause->end - pause->start) / 4;
}

static bool list_pauses(struct pauses *pauses) {
    const struct model *model = pauses->summary->model;
    FOR_EACH (thread, model->threads)
        find_pauses(pauses, thread);
    if (pauses->failed || !SORT_BY(pauses->rows, start))
        return false;
    FOR_EACH_WHILE (thread, model->threads, pauses->rows.count && model->threads.count > 1)
        note_other_work(pauses, thread);
    FOR_EACH (pause, pauses->rows) {
        struct place *place = &pauses->places.items[pause->place];
        if (is_own(pause) && place->last_period != pause->period + 1) {
            place->periods++;
            place->last_period = pause->period + 1;
        }
    }
    rules_find_witnesses(pauses->summary, &pauses->rows);
    return true;
}

static bool remove_pauses(const struct pauses *pauses, struct finding *finding) {
    const struct summary *summary = pauses->summary;
    const struct model *model = summary->model;
    const struct pause *longest = NULL;
    int64_t time = 0;
    FOR_EACH (pause, pauses->rows) {
        size_t periods = pauses->places.items[pause->place].periods;
        if (!is_own(pause) || periods < 2 || 2 * periods <= summary->full_periods)
            continue;
        finding_scale_host(summary, finding, pause->thread,
                           (struct interval){pause->start, pause->end}, 0);
        uint32_t range = nesting_range_in_any_source(
            model, pause->thread, pause->start + (pause->end - pause->start) / 2);
        bool is_named = range != NO_ROW && !range_only_marks_step(model, range);
        if (is_named || pause->python_call.text)
            ranking_add(&finding->places, is_named ? model->ranges.name[range] : 0,
                        pause->python_call.text, pause->end - pause->start);
        time += pause->end - pause->start;
        longest =
            longest && longest->end - longest->start >= pause->end - pause->start ? longest : pause;
    }
    if (!longest)
        return false;
    buffer_printf(
        &finding->evidence,
        "%s ran no operator for %s, in pauses that most steps have. The longest took %s, and came "
        "before %s.",
        model->process_ranks.count > 1 ? "Taken together, the ranks" : "The main thread",
        say_time_per_step(summary, time).text,
        say_time((double)(longest->end - longest->start)).text,
        model_range_name(model, pauses->places.items[longest->place].next_range).bytes);
    buffer_add_string(&finding->remedy,
                      "Make that code faster, run it less often, or move it to another process.");
    if (model->step_source > STEPS_FROM_ITERATIONS)
        buffer_add_string(&finding->remedy, " If it only waits for requests, nothing is wrong.");
    if (!longest->python_call.text)
        buffer_add_string(&finding->remedy,
                          " To see which function it is, record with with_stack=True or --stack.");
    return true;
}

bool detect_slow_code(const struct summary *summary, struct finding *finding) {
    if (summary->busiest || summary->model->run.platform || !summary->has_steps ||
        summary->main_thread == NO_ROW ||
        (double)period_outside_operators(&summary->sum) < finding->least)
        return false;
    AUTO_FREE uint32_t *leads = step_leads_find(summary->model, summary->graph.main_thread);
    struct pauses pauses = {.summary = summary, .leads = leads};
    bool has_memory = leads && list_pauses(&pauses);
    bool is_found = has_memory && remove_pauses(&pauses, finding);
    finding->places.failed |= !has_memory;
    free(pauses.rows.items);
    free(pauses.places.items);
    map_free(&pauses.by_ordinal);
    return is_found;
}
