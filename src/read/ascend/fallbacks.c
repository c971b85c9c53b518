/* A capture holds much twice: as text, and in a database. Where the text is cut off or missing,
 * the database or the events stand in for it. */
#include "read/ascend/ascend.h"

opscope_error *ascend_read_events(struct ascend *capture, const struct paths *timeline,
                                  const char *database, unsigned sides) {
    bool is_partial = false;
    RETURN_IF_ERROR(ascend_check_slices(capture, timeline, &is_partial));
    size_t whole = 0;
    while (whole < timeline->count && !ascend_is_cut_off(timeline->items[whole]))
        whole++;
    const char *cut = whole < timeline->count ? timeline->items[whole] : NULL;
    if (timeline->count && database && sides & SIDE_DEVICE)
        RETURN_IF_ERROR(ascend_keep_database(capture, database));
    bool has_fallback = (is_partial || cut) && database &&
                        (capture->database || !(sides & SIDE_DEVICE)) &&
                        ascend_is_database(database);
    if (timeline->count && !has_fallback) {
        const char *last = timeline->items[timeline->count - 1];
        capture->has_partial_timeline |= is_partial || cut;
        if (!is_partial && !cut && strstr(path_name(last), "_slice_") &&
            !(capture->last_slice = strdup(last)))
            return error_no_memory();
        return ascend_read_timeline(capture, timeline, sides);
    }
    if (cut)
        RETURN_IF_ERROR(ascend_tolerate(capture, error_new(EBADMSG, "%s is cut off", cut),
                                        "the events are taken from the database"));
    capture->has_stored_tasks = database && sides & SIDE_DEVICE;
    return database ? ascend_read_database(capture, database, sides) : NULL;
}

static bool is_partial(const struct model *model, const char *name) {
    const struct vendor_table *table = model_vendor_table(model, name);
    return table && table->is_partial;
}

static bool is_whole(const struct model *model, const char *name) {
    return model_vendor_table(model, name) && !is_partial(model, name);
}

static size_t count_kernels(const struct ascend *capture) {
    const struct model *model = capture->model;
    size_t count = 0;
    for (size_t row = capture->first_task; row < model->tasks.count; row++)
        count += task_is_kernel(&model->tasks.items[row]) || model->tasks.items[row].is_listed;
    return count;
}

/* A file that is cut at a row's end looks whole, and so do slices without their last. Only the
 * kernels of the table and those of the events, held against each other, show it. */
static opscope_error *compare_ends(struct ascend *capture, const char *name, size_t kernels) {
    struct vendor_table *table = (struct vendor_table *)model_vendor_table(capture->model, name);
    if (!table || table->is_partial || !capture->kernel_file)
        return NULL;
    size_t rows = table->row_ends.count - 1;
    if (capture->last_slice && rows > kernels) {
        capture->has_partial_timeline = true;
        return ascend_tolerate(
            capture,
            error_new(ENOENT, "the slice after %s seems to be missing", capture->last_slice),
            "some kernels are only in the table of kernels, and belong to no operator");
    }
    size_t later = rows < kernels ? ascend_count_kernels_after(capture, table) : 0;
    if (!later)
        return NULL;
    table->is_partial = true;
    return ascend_tolerate(capture,
                           error_new(EBADMSG,
                                     "%s is cut off, or a later slice is missing: %zu %s "
                                     "after its last row",
                                     capture->kernel_file, later,
                                     plural(later, "kernel comes", "kernels come")),
                           "their shapes and counters are missing, unless other files give them");
}

static opscope_error *reconcile_kernels(struct ascend *capture) {
    static const char *const names[] = {"op_summary", "kernel_details"};
    struct model *model = capture->model;
    size_t kernels = count_kernels(capture);
    bool has_details = model_vendor_table(model, names[1]) != NULL;
    RETURN_IF_ERROR(compare_ends(capture, names[has_details], kernels));
    if (!has_details && !is_whole(model, names[0]) && !capture->database &&
        (capture->has_export || model_vendor_table(model, names[0])) &&
        ascend_results_have(capture, "kernel_details.csv"))
        RETURN_IF_ERROR(ascend_load_table(capture, names[1]));
    bool has_whole = is_whole(model, names[0]) || is_whole(model, names[1]);
    bool uses_database = !has_whole && kernels && capture->database;
    for (size_t at = 0; at < COUNT_OF(names); at++)
        if ((has_whole || uses_database) && is_partial(model, names[at]))
            model_drop_vendor_table(model, names[at]);
    if (uses_database && !capture->has_stored_tasks)
        RETURN_IF_ERROR(ascend_describe_from_database(capture));
    ascend_join_kernels(capture);
    for (size_t at = 0; at < COUNT_OF(names); at++)
        if (is_partial(model, names[at]) &&
            model_vendor_table(model, names[at])->row_ends.count <= kernels)
            model_drop_vendor_table(model, names[at]);
    return NULL;
}

static bool has_usage(const struct ascend *capture, unsigned component) {
    for (size_t row = capture->first_usage; row < capture->model->usage.count; row++)
        if (capture->model->usage.items[row].component == component)
            return true;
    return false;
}

static opscope_error *reconcile_memory(struct ascend *capture) {
    struct model *model = capture->model;
    unsigned lacking = is_whole(model, "npu_module_mem") ? 0 : MEMORY_OF_MODULES;
    if (!has_usage(capture, COMPONENT_GRAPH_ENGINE) &&
        !(is_whole(model, "operator_memory") && is_whole(model, "memory_record")))
        lacking |= MEMORY_OF_ENGINE;
    if (!has_usage(capture, COMPONENT_PROCESS) && !is_whole(model, "npu_mem"))
        lacking |= MEMORY_OF_PROCESS;
    if (lacking && capture->database && !capture->has_stored_tasks)
        RETURN_IF_ERROR(ascend_read_cann_memory(capture, lacking));
    /* What a database has given is not taken twice. */
    if (capture->database && has_usage(capture, COMPONENT_GRAPH_ENGINE)) {
        model_drop_vendor_table(model, "operator_memory");
        model_drop_vendor_table(model, "memory_record");
    }
    if (capture->database && has_usage(capture, COMPONENT_PROCESS))
        model_drop_vendor_table(model, "npu_mem");
    ascend_take_cann_memory(capture);
    return NULL;
}

void ascend_drop_derivable_tables(struct model *model) {
    static const char *const names[] = {"op_summary", "kernel_details", "op_statistic", "task_time",
                                        "api_statistic"};
    for (size_t at = 0; at < COUNT_OF(names); at++)
        model_drop_vendor_table(model, names[at]);
}

opscope_error *ascend_reconcile_tables(struct ascend *capture) {
    struct model *model = capture->model;
    const struct {
        const char *name;
        size_t events;
    } derivable[] = {{"op_statistic", model->tasks.count},
                     {"task_time", model->tasks.count},
                     {"api_statistic", model->api_calls.count}};
    for (size_t at = 0; at < COUNT_OF(derivable); at++)
        if (derivable[at].events && is_partial(model, derivable[at].name))
            model_drop_vendor_table(model, derivable[at].name);
    const struct vendor_table *operators = model_vendor_table(model, "operator_details");
    if (operators && operators->row_ends.count - 1 <= model->ranges.count)
        model_drop_vendor_table(model, "operator_details");
    RETURN_IF_ERROR(reconcile_kernels(capture));
    if (capture->first_task)
        ascend_drop_derivable_tables(model);
    return reconcile_memory(capture);
}
