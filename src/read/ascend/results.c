/* Earlier results, as a source of whole sides and of the parts that a rawer source has lost. */
#include "read/ascend/ascend.h"

static char *find_database(const struct ascend *capture) {
    return ascend_find_first(capture->results, "ascend_pytorch_profiler", ".db");
}

static unsigned sides_without_memory(const struct model *model) {
    unsigned found = ascend_sides_with_memory_rows(model);
    if (model_vendor_table(model, "operator_memory") ||
        model_vendor_table(model, "memory_record") || model_vendor_table(model, "npu_mem"))
        found |= SIDE_DEVICE;
    return ~found & BOTH_SIDES;
}

/* The timeline has no memory, so where a table of it is lost, the database has the only copy. */
static opscope_error *read_stored_memory(struct ascend *capture, const char *database,
                                         unsigned sides) {
    struct model *model = capture->model;
    size_t blocks = model->blocks.count, usage = model->usage.count;
    bool has_blocks = ascend_has_whole_table(capture->results, "operator_memory.csv"),
         has_usage = ascend_has_whole_table(capture->results, "memory_record.csv");
    if (!sides || !database || (has_blocks && has_usage) || !ascend_is_database(database))
        return NULL;
    opscope_error *error = ascend_read_database_memory(capture, database, sides);
    model->blocks.count = has_blocks ? blocks : model->blocks.count;
    model->usage.count = has_usage ? usage : model->usage.count;
    return error;
}

void ascend_take_health(struct ascend *capture, const struct stated_health *stated,
                        unsigned sides) {
    struct model *model = capture->model;
    /* The sides that a loss may be of. The counters that are not here are found again. */
    static const unsigned owners[HEALTH_COUNT] = {
        [HEALTH_DROPPED_EVENTS] = SIDE_HOST,
        [HEALTH_MISSING_STACKS] = SIDE_HOST,
        [HEALTH_SUSPENDED_RANGES] = SIDE_HOST,
        [HEALTH_DAMAGED_PARTS] = BOTH_SIDES,
        [HEALTH_UNFINISHED_CAPTURES] = BOTH_SIDES,
        [HEALTH_CUT_OFF_FILES] = BOTH_SIDES,
        [HEALTH_LAUNCHES_WITHOUT_KERNELS] = SIDE_DEVICE,
        [HEALTH_UNDESCRIBED_KERNELS] = SIDE_DEVICE,
        [HEALTH_HALF_LOGGED_TASKS] = SIDE_DEVICE,
        [HEALTH_LOST_WRAPS] = SIDE_DEVICE,
        [HEALTH_UNMATCHED_COUNTERS] = SIDE_DEVICE,
        [HEALTH_UNKNOWN_RECORDS] = SIDE_DEVICE,
        [HEALTH_UNDECODED_STREAMS] = SIDE_DEVICE,
        [HEALTH_UNCONFIRMED_KINDS] = SIDE_DEVICE,
        [HEALTH_LOST_DEVICE_RECORDS] = SIDE_DEVICE,
    };
    for (size_t at = 0; at < HEALTH_COUNT; at++)
        if (owners[at] && !(owners[at] & ~sides) && stated->counts[at] > capture->stated_losses[at])
            capture->stated_losses[at] = stated->counts[at];
    if (sides & SIDE_DEVICE && strcmp(stated->decoder, "native") == 0) {
        model->run.decoder = model_intern(model, text_of(stated->decoder));
        model->run.unconfirmed = model_intern(model, text_of(stated->unconfirmed));
    }
}

void ascend_keep_losses(struct ascend *capture) {
    struct model *model = capture->model;
    for (size_t at = 0; at < HEALTH_COUNT; at++)
        if (capture->stated_losses[at] > model->health[at] - capture->earlier_losses[at])
            model->health[at] = capture->earlier_losses[at] + capture->stated_losses[at];
}

opscope_error *ascend_read_results(struct ascend *capture, unsigned sides) {
    struct model *model = capture->model;
    AUTO_FREE char *database = find_database(capture);
    AUTO_FREE char *view = ascend_find_first(capture->results, "trace_view.json", "");
    capture->has_device_results = sides & SIDE_DEVICE;
    ascend_take_health(capture, &capture->earlier, sides);
    RETURN_IF_ERROR(
        ascend_read_events(capture, &(struct paths){&view, view != NULL, 1}, database, sides));
    if (view)
        RETURN_IF_ERROR(read_stored_memory(capture, database, sides & sides_without_memory(model)));
    model->run.has_only_tables = !model->ranges.count && !model->tasks.count &&
                                 !model->api_calls.count && !model->calls.count &&
                                 !model->marks.count;
    if (model->run.has_only_tables && !view && !database)
        model_warn(model,
                   "%s has no trace_view.json and no main database; there is no timeline, and the "
                   "tables are carried over",
                   capture->results);
    else if (!view && !database)
        model_warn(model, "%s has no trace_view.json and no main database; %s", capture->results,
                   sides & SIDE_HOST ? "the timeline has no operators, and kernels no steps"
                                     : "kernels belong to no operator");
    if (database)
        ascend_take_rank(model, database);
    RETURN_IF_ERROR(ascend_read_result_tables(capture, sides));
    return sides & SIDE_DEVICE ? ascend_read_communication(capture, capture->results, true) : NULL;
}

bool ascend_results_have(const struct ascend *capture, const char *name) {
    return capture->results && folder_has(capture->results, name) &&
           !health_shows_damage(capture->earlier.counts);
}

opscope_error *ascend_complete_from_results(struct ascend *capture, unsigned sides) {
    struct model *model = capture->model;
    if (!sides || health_shows_damage(capture->earlier.counts))
        return NULL;
    AUTO_FREE char *database = find_database(capture);
    unsigned lacking = sides & sides_without_memory(model);
    RETURN_IF_ERROR(read_stored_memory(capture, database, lacking));
    /* torch_npu moves CANN's database from the export into its results. */
    if (database && sides & SIDE_DEVICE && model->run.has_vendor_timeline)
        RETURN_IF_ERROR(ascend_keep_database(capture, database));
    if (lacking)
        RETURN_IF_ERROR(ascend_read_result_memory(capture, lacking));
    if (!(sides & SIDE_DEVICE))
        return NULL;
    RETURN_IF_ERROR(ascend_read_system_tables(capture));
    /* Without a matrix, theirs is no more than what the kernels tell. */
    bool has_analysis = folder_has(capture->results, "communication_matrix.json") ||
                        !folder_has(capture->results, "communication.json");
    return has_analysis ? ascend_read_communication(capture, capture->results, true) : NULL;
}
