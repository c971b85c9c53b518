/* The tables that describe a profile as a whole, and the list of all. */
#include "model/phases.h"
#include "model/tables/tables.h"

#define OWNER struct model

static const struct column job_step_columns[] = {
    {"step", "Its number.", AS_INTEGER, MEMBER(steps.items, number)},
    {"start", AS_START, MEMBER(steps.items, start)},
    {"end", AS_END, MEMBER(steps.items, end)},
    {"has_launches", MEMBER(steps.items, has_launches)},
    {"device_start", MEMBER(steps.items, device_start)},
    {"device_end", MEMBER(steps.items, device_end)},
};
const struct table job_steps_table = {"job_steps", ROWS(steps), COLUMNS(job_step_columns)};

/* Users see each rank's own part of a step. */
static size_t count_steps(const struct view *view) {
    const struct model *model = view->model;
    return model->process_ranks.count ? model->process_steps.count : model->steps.count;
}

static struct process_step step_part(const struct model *model, size_t row) {
    if (model->process_ranks.count)
        return model->process_steps.items[row];
    const struct step *step = &model->steps.items[row];
    return (struct process_step){step->start, step->end, .step = (uint32_t)row, step->span};
}

/* Several processes or threads of a rank may mark the same step. */
static bool is_first_part(struct view *view, size_t row) {
    struct process_step part = step_part(view->model, row),
                        before = step_part(view->model, row - !!row);
    return !row || part.owner != before.owner || part.step != before.step;
}

COMPUTED(step_rank,
         integer_value(model->process_ranks.count ? step_part(model, row).owner : view->rank))
COMPUTED(step_number, integer_value(model->steps.items[step_part(model, row).step].number))
#define STEP (model->steps.items[step_part(model, row).step])
COMPUTED(step_kind, text_unless_empty(text_of(step_kind_names[STEP.kind])))
COMPUTED(step_batch_size, integer_if(STEP.batch_size, STEP.batch_size))
COMPUTED(step_tokens, integer_if(STEP.tokens, STEP.tokens))
/* A reader that has only the steps' figures leaves their times 0. */
COMPUTED(step_start, integer_if(step_part(model, row).end, step_part(model, row).start))
COMPUTED(step_duration,
         integer_value(step_part(model, row).span.end - step_part(model, row).span.start))
COMPUTED(step_host_duration, integer_if(!model->run.has_only_tables,
                                        step_part(model, row).end - step_part(model, row).start))

static const struct column step_columns[] = {
    RANK_COLUMN(AS_INTEGER, .compute = step_rank),
    {"step", "Its number.", AS_INTEGER, .compute = step_number},
    {"kind", "`train`, `prefill`, `decode` or `mixed`.", AS_TEXT, .compute = step_kind},
    {"batch_size", "The requests in an iteration of inference.", AS_INTEGER,
     .compute = step_batch_size},
    {"tokens", "The tokens that it fed to the model.", AS_INTEGER, .compute = step_tokens},
    {"start_ns", "When it began on the host, as Unix time.", AS_NS, .compute = step_start},
    {"duration_ns", "The step time. It is the device's where the host runs ahead.", AS_NS,
     .compute = step_duration},
    {"host_duration_ns", "Its time on the host.", AS_NS, .compute = step_host_duration},
};
const struct table steps_table = {"steps", "A step of the job, marked or inferred.",
                                  COLUMNS(step_columns), .count_rows = count_steps,
                                  .shows = is_first_part};

static size_t count_health(const struct view *view) {
    return HEALTH_COUNT;
}

static struct value health_name(struct view *view, size_t row) {
    return text_value(text_of(health_descriptions[row].name));
}

static struct value meaning_of_count(struct view *view, size_t row) {
    return text_value(text_of(health_meaning(row, view->model->health[row])));
}

COMPUTED(health_count, integer_value((int64_t)model->health[row]))

static const struct column health_columns[] = {
    PROFILE_RANK_COLUMN,
    {"name", "Such as `dropped_events`.", AS_TEXT, .compute = health_name},
    {"count", "How often it happened.", AS_INTEGER, .compute = health_count},
    {"meaning", "It completes a sentence that starts with the count.", AS_TEXT,
     .compute = meaning_of_count},
};
const struct table health_table = {"health", "A counter of what was lost or odd.",
                                   COLUMNS(health_columns), .count_rows = count_health};

static const struct column metadata_columns[] = {
    PROFILE_RANK_COLUMN,
    {"name", "Such as `distributedInfo`.", AS_TEXT_ID, MEMBER(metadata.items, key)},
    {"value", "Its value, as JSON.", AS_TEXT_ID, MEMBER(metadata.items, json)},
};
const struct table metadata_table = {"metadata", ROWS(metadata), COLUMNS(metadata_columns)};

static const struct column part_columns[] = {
    {"start", AS_START, MEMBER(process_steps.items, start)},
    {"end", AS_END, MEMBER(process_steps.items, end)},
    {"step_row", AS_ROW_OF(job_steps_table), MEMBER(process_steps.items, step)},
};
const struct table process_steps_table = {"process_steps", ROWS(process_steps),
                                          COLUMNS(part_columns)};

static const struct column usage_columns[] = {
    {"time", AS_START, MEMBER(usage.items, time)},
    {"component", MEMBER(usage.items, component)},
    {"device_type", MEMBER(usage.items, device.type)},
    {"device", MEMBER(usage.items, device.index)},
    {"stream", MEMBER(usage.items, stream)},
    {"allocated", MEMBER(usage.items, totals[TOTAL_ALLOCATED])},
    {"reserved", MEMBER(usage.items, totals[TOTAL_RESERVED])},
    {"active", MEMBER(usage.items, totals[TOTAL_ACTIVE])},
};
const struct table usage_table = {"usage", ROWS(usage), COLUMNS(usage_columns)};

static const struct column block_columns[] = {
    {"name", AS_TEXT_ID, MEMBER(blocks.items, name)},
    {"device_type", MEMBER(blocks.items, device.type)},
    {"device", MEMBER(blocks.items, device.index)},
    {"stream", MEMBER(blocks.items, stream)},
    {"bytes", MEMBER(blocks.items, bytes)},
    {"allocated", MEMBER(blocks.items, allocated)},
    {"released", MEMBER(blocks.items, released)},
    {"reusable", MEMBER(blocks.items, reusable)},
    {"allocated_at_allocation", MEMBER(blocks.items, at_allocation[TOTAL_ALLOCATED])},
    {"reserved_at_allocation", MEMBER(blocks.items, at_allocation[TOTAL_RESERVED])},
    {"active_at_allocation", MEMBER(blocks.items, at_allocation[TOTAL_ACTIVE])},
    {"allocated_at_release", MEMBER(blocks.items, at_release[TOTAL_ALLOCATED])},
    {"reserved_at_release", MEMBER(blocks.items, at_release[TOTAL_RESERVED])},
    {"active_at_release", MEMBER(blocks.items, at_release[TOTAL_ACTIVE])},
};
const struct table blocks_table = {"blocks", ROWS(blocks), COLUMNS(block_columns)};

static const struct column step_time_columns[] = {
    {"device", MEMBER(step_times.items, device)},
    {"step", AS_ROW_OF(job_steps_table), MEMBER(step_times.items, step)},
    {"computing", MEMBER(step_times.items, spent[OVERLAP_COMPUTING])},
    {"communication", MEMBER(step_times.items, spent[OVERLAP_COMMUNICATION])},
    {"exposed", MEMBER(step_times.items, spent[OVERLAP_EXPOSED])},
    {"free", MEMBER(step_times.items, spent[OVERLAP_FREE])},
    {"bubble", MEMBER(step_times.items, bubble)},
    {"stage", MEMBER(step_times.items, stage)},
    {"preparing", MEMBER(step_times.items, preparing)},
};
const struct table step_times_table = {"step_times", ROWS(step_times), COLUMNS(step_time_columns)};

const struct table other_events_table = {"other_events", ROWS(other_events)};

/* One with no columns that generic code needs to know. */
#define PLAIN(array)                                                                               \
    &(const struct table) {                                                                        \
#array, ROWS(array)                                                                        \
    }

const struct table *const model_tables[] = {
    &threads_table,
    &operators_table,
    &python_calls_table,
    &thread_waits_table,
    &compiler_notes_table,
    PLAIN(tensor_labels),
    PLAIN(backward_passes),
    &stacks_table,
    &input_lists_table,
    &holds_table,
    &autograd_links_table,
    &collective_calls_table,
    &memory_events_table,
    &marks_table,
    &runtime_calls_table,
    &streams_table,
    &kernels_table,
    &overlaps_table,
    &transfers_table,
    &collective_names_table,
    &traffic_table,
    &process_steps_table,
    &usage_table,
    &other_events_table,
    &job_steps_table,
    &metadata_table,
    PLAIN(stream_waits),
    PLAIN(frames),
    PLAIN(graphs),
    PLAIN(captured_operators),
    PLAIN(graph_nodes),
    PLAIN(counter_names),
    PLAIN(counter_values),
    PLAIN(rank_findings),
    PLAIN(clock_rates),
    PLAIN(transits),
    PLAIN(links),
    PLAIN(link_summaries),
    &blocks_table,
    PLAIN(vendor_tables),
    PLAIN(warnings),
    &step_times_table,
    PLAIN(kernel_step_times),
    PLAIN(marked_step_times),
    PLAIN(phase_spans),
    PLAIN(iterations),
    PLAIN(step_windows),
    PLAIN(gaps),
    PLAIN(heaps),
    PLAIN(works),
    PLAIN(lane_threads),
    PLAIN(process_ranks),
    NULL,
};
