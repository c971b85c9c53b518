/* The CSV files of CANN's export and of earlier results. */
#include "read/ascend/database.h"

#include <stdio.h>
#include <stdlib.h>

static opscope_error *read_files(struct ascend *capture, struct paths *files, opscope_error *error,
                                 struct vendor_table *table) {
    for (size_t at = 0; !error && at < files->count; at++)
        error = ascend_read_csv(capture, files->items[at], table);
    if (files->count &&
        (strcmp(table->name, "op_summary") == 0 || strcmp(table->name, "kernel_details") == 0)) {
        free(capture->kernel_file);
        capture->kernel_file = files->items[--files->count];
    }
    paths_free(files);
    return error;
}

static void keep_if_filled(struct model *model, struct vendor_table *table) {
    if (table->row_ends.count > 1)
        model_take_vendor_table(model, table);
    else
        vendor_table_free(table);
}

/* These have the same name and content in CANN's export and in the results. The first few can also
 * be derived from events. */
static const char *const copied_tables[] = {
    "op_summary", "op_statistic", "api_statistic", "task_time", "l2_cache",      "soc_pmu",
    "nic",        "roce",         "pcie",          "hccs",      "npu_module_mem"};
enum {
    DERIVABLE_TABLES = 4
};

static opscope_error *carry_exported(struct ascend *capture, const char *folder, const char *stem,
                                     const char *name) {
    struct paths files = {0};
    struct vendor_table table = {.name = name};
    opscope_error *error = ascend_find_exported(folder, stem, ".csv", &files);
    if (!error)
        error = ascend_check_slices(capture, &files, &table.is_partial);
    error = read_files(capture, &files, error, &table);
    if (table.is_partial && model_vendor_table(capture->model, name))
        vendor_table_free(&table); /* the database has given it */
    else
        keep_if_filled(capture->model, &table);
    return error;
}

opscope_error *ascend_read_exported_tables(struct ascend *capture, const char *folder) {
    static const struct {
        const char *stem, *name;
    } others[] = {{"aicpu", "data_preprocess"},           {"npu_mem", "npu_mem"},
                  {"operator_memory", "operator_memory"}, {"ge_operator_memory", "operator_memory"},
                  {"memory_record", "memory_record"},     {"ge_memory_record", "memory_record"}};
    for (size_t at = 0; at < COUNT_OF(copied_tables); at++)
        RETURN_IF_ERROR(carry_exported(capture, folder, copied_tables[at], copied_tables[at]));
    for (size_t at = 0; at < COUNT_OF(others); at++)
        RETURN_IF_ERROR(carry_exported(capture, folder, others[at].stem, others[at].name));
    return NULL;
}

static opscope_error *read_result(struct ascend *capture, struct vendor_table *table) {
    char name[64];
    snprintf(name, sizeof name, "%s.csv", table->name);
    struct paths files = {0};
    return read_files(capture, &files,
                      folder_has(capture->results, name)
                          ? paths_take(&files, path_join(capture->results, name))
                          : NULL,
                      table);
}

opscope_error *ascend_carry_result(struct ascend *capture, const char *name) {
    struct vendor_table table = {.name = name};
    opscope_error *error =
        model_vendor_table(capture->model, name) ? NULL : read_result(capture, &table);
    keep_if_filled(capture->model, &table);
    return error;
}

/* With the headers of step_trace_time.csv. */
static opscope_error *query_step_times(struct ascend *capture, struct vendor_table *table) {
    char *path = ascend_find_first(capture->results, "analysis.db", "");
    if (!path)
        return NULL;
    struct database database = database_open(path);
    if (database_has_table(&database, "StepTraceTime"))
        FOR_EACH_ROW (
            row, &database,
            "SELECT 'Device_id', 'Step', 'Computing', 'Communication', 'Communication(Not "
            "Overlapped)', 'Free', 'Stage', 'Bubble', 'Preparing' UNION ALL "
            "SELECT %s, step, computing, communication, communication_not_overlapped, free, stage, "
            "bubble, preparing FROM StepTraceTime",
            database_has_column(&database, "StepTraceTime", "deviceId") ? "deviceId" : "0")
            copy_query_row(table, row);
    opscope_error *error = database_close(&database);
    free(path);
    return ascend_tolerate(capture, error, "its step times are missing");
}

/* The two files define the times a little differently, and each stands in for the other. */
static opscope_error *carry_step_times(struct ascend *capture) {
    struct vendor_table text = {.name = "step_trace_time"}, stored = text;
    opscope_error *error = read_result(capture, &text);
    if (!error)
        error = query_step_times(capture, &stored);
    capture->model->out_of_memory |= stored.cells.failed;
    if (!error && !capture->model->out_of_memory) {
        ascend_take_step_times(capture, text.row_ends.count > 1 ? &text : &stored,
                               &capture->model->step_times);
        ascend_take_step_times(capture, stored.row_ends.count > 1 ? &stored : &text,
                               &capture->model->kernel_step_times);
    }
    vendor_table_free(&text);
    vendor_table_free(&stored);
    return error;
}

opscope_error *ascend_read_result_memory(struct ascend *capture, unsigned sides) {
    struct vendor_table blocks = {.name = "operator_memory"}, usage = {.name = "memory_record"};
    opscope_error *error = read_result(capture, &blocks);
    if (!error)
        error = read_result(capture, &usage);
    if (!error && !capture->model->out_of_memory)
        ascend_take_result_memory(capture, &blocks, &usage, sides);
    vendor_table_free(&blocks);
    vendor_table_free(&usage);
    return error;
}

opscope_error *ascend_read_system_tables(struct ascend *capture) {
    for (size_t at = DERIVABLE_TABLES; at < COUNT_OF(copied_tables); at++)
        RETURN_IF_ERROR(ascend_carry_result(capture, copied_tables[at]));
    return ascend_carry_result(capture, "data_preprocess");
}

opscope_error *ascend_read_result_tables(struct ascend *capture, unsigned sides) {
    for (size_t at = 0; sides & SIDE_DEVICE && at < DERIVABLE_TABLES; at++)
        RETURN_IF_ERROR(ascend_carry_result(capture, copied_tables[at]));
    if (sides & SIDE_DEVICE)
        RETURN_IF_ERROR(ascend_read_system_tables(capture));
    const struct vendor_table *summary = model_vendor_table(capture->model, "op_summary");
    if (sides & SIDE_DEVICE &&
        (!summary || summary->is_partial || capture->model->run.has_only_tables))
        RETURN_IF_ERROR(ascend_carry_result(capture, "kernel_details"));
    if (!capture->model->ranges.count || (sides & SIDE_HOST && capture->has_partial_timeline))
        RETURN_IF_ERROR(ascend_carry_result(capture, "operator_details"));
    if (capture->model->run.has_only_tables)
        RETURN_IF_ERROR(carry_step_times(capture));
    return ascend_read_result_memory(capture, sides);
}
