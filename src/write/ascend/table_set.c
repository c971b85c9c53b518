/* The table set: the files of Ascend's ASCEND_PROFILER_OUTPUT, from any profile. */
#include "base/hash.h"
#include "base/out_of_memory.h"
#include "base/progress.h"
#include "codec/json.h"
#include "write/ascend/kernels.h"
#include "write/ascend/memory_rows.h"
#include "write/ascend/side_by_side.h"
#include "write/staging.h"
#include "write/text_file.h"
#include "write/write.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define DONE_FILE "analyse.done"
#define MAIN_DATABASE "ascend_pytorch_profiler"

static bool always(const struct model *model) {
    return true;
}

static bool never(const struct model *model) {
    return false;
}

/* A capture that has only tables left gets no empty timeline in place of its lost one. */
static bool has_timeline(const struct model *model) {
    return !model->run.has_only_tables;
}

static bool has_operators(const struct model *model) {
    return model->ranges.count || (!model->tasks.count && has_timeline(model));
}

static bool has_tasks(const struct model *model) {
    return model->tasks.count && model->run.level != LEVEL_NONE && has_timeline(model);
}

static bool has_kernels(const struct model *model) {
    for (size_t row = 0; row < model->tasks.count; row++)
        if (task_is_kernel(&model->tasks.items[row]))
            return true;
    return false;
}

static bool wants_kernels(const struct model *model) {
    return has_kernels(model) ||
           (model->run.wants_device && model->run.level != LEVEL_NONE && has_timeline(model));
}

static bool wants_step_times(const struct model *model) {
    return model->step_times.count || wants_kernels(model);
}

static bool has_library_calls(const struct model *model) {
    if (model->run.level == LEVEL_NONE || model->run.level == LEVEL_0)
        return false;
    for (size_t row = 0; row < model->api_calls.count; row++)
        if (api_call_is_to_library(&model->api_calls.items[row]))
            return true;
    return false;
}

static bool has_transfers(const struct model *model) {
    return model->transfers.count > 0;
}

static bool has_links(const struct model *model) {
    return model->link_summaries.count > 0;
}

static const struct output {
    const char *name;
    bool (*applies)(const struct model *model);
    model_writer *write;
    const char *carried; /* the table that is written in its place, if the model has it */
} text_outputs[] = {
    {"trace_view.json", has_timeline, write_trace_view, NULL},
    {"operator_details.csv", has_operators, write_operator_details, "operator_details"},
    {"kernel_details.csv", wants_kernels, write_kernel_details, NULL},
    {"op_summary.csv", has_kernels, write_op_summary, NULL},
    {"step_trace_time.csv", wants_step_times, write_step_trace_time, NULL},
    {"op_statistic.csv", has_kernels, write_op_statistic, "op_statistic"},
    {"api_statistic.csv", has_library_calls, write_api_statistic, "api_statistic"},
    {"task_time.csv", has_tasks, write_task_time, "task_time"},
    {"operator_memory.csv", memory_rows_have_blocks, write_operator_memory, NULL},
    {"memory_record.csv", memory_rows_have_usage, write_memory_record, NULL},
    {"communication.json", has_transfers, write_communication, NULL},
    {"communication_matrix.json", has_links, write_communication_matrix, NULL},
#define ONLY_CARRIED(stem)                                                                         \
    { stem ".csv", never, NULL, stem }
    ONLY_CARRIED("npu_module_mem"),
    ONLY_CARRIED("data_preprocess"),
    ONLY_CARRIED("l2_cache"),
    ONLY_CARRIED("soc_pmu"),
    ONLY_CARRIED("nic"),
    ONLY_CARRIED("roce"),
    ONLY_CARRIED("pcie"),
    ONLY_CARRIED("hccs"),
};

void health_add_json(struct buffer *out, const struct model *model) {
    for (size_t at = 0; at < HEALTH_COUNT; at++)
        buffer_printf(out, "%s\"%s\": %" PRIu64, at ? ", " : "{", health_descriptions[at].name,
                      model->health[at]);
    if (model->run.decoder) {
        buffer_add_string(out, ", \"" HEALTH_DECODER_KEY "\": ");
        json_add_string(out, model_text(model, model->run.decoder));
    }
    if (model->run.unconfirmed) {
        buffer_add_string(out, ", \"unconfirmed\": ");
        json_add_string(out, model_text(model, model->run.unconfirmed));
    }
    buffer_add_char(out, '}');
}

static opscope_error *write_health(const struct model *model, const char *path,
                                   const struct opscope_export_options *options) {
    struct buffer text = {0};
    health_add_json(&text, model);
    buffer_add_char(&text, '\n');
    return text_file_write_buffer(path, &text);
}

static const struct vendor_table *passthrough_table(const struct model *model,
                                                    const struct output *output) {
    return output->carried ? model_vendor_table(model, output->carried) : NULL;
}

/* Leaves `path` alone if the output does not apply. */
static opscope_error *find_path(struct staging *staging, const struct model *model,
                                const struct output *output, const char **path) {
    if (!passthrough_table(model, output) && !output->applies(model))
        return NULL;
    return staging_add(staging, output->name, path);
}

static opscope_error *write_output(const struct model *model, const struct output *output,
                                   const char *path, const struct opscope_export_options *options) {
    const struct vendor_table *carried = passthrough_table(model, output);
    return !path     ? NULL
           : carried ? write_passthrough_table(carried, path, options)
                     : output->write(model, path, options);
}

static opscope_error *stage(struct staging *staging, const struct model *model,
                            const struct output *output,
                            const struct opscope_export_options *options) {
    const char *path = NULL;
    RETURN_IF_ERROR(find_path(staging, model, output, &path));
    return write_output(model, output, path, options);
}

struct staged_texts {
    const struct model *model;
    const char *paths[COUNT_OF(text_outputs)]; /* NULL for those that do not apply */
};

static opscope_error *write_text(const void *context, size_t index,
                                 const struct opscope_export_options *options) {
    const struct staged_texts *texts = context;
    return write_output(texts->model, &text_outputs[index], texts->paths[index], options);
}

static opscope_error *stage_texts(struct staging *staging, const struct model *model,
                                  const struct opscope_export_options *options) {
    enum {
        MANY_ROWS = 20000
    };
    struct staged_texts texts = {.model = model};
    for (size_t at = 0; at < COUNT_OF(text_outputs); at++)
        RETURN_IF_ERROR(find_path(staging, model, &text_outputs[at], &texts.paths[at]));
    return write_side_by_side(&(struct file_list){COUNT_OF(text_outputs), write_text, &texts},
                              options, model->ranges.count + model->tasks.count >= MANY_ROWS);
}

/* A capture that asked for text gets the databases too, as it does from current CANN. */
static unsigned wanted_exports(const struct model *model,
                               const struct opscope_export_options *options) {
    if (options->tables)
        return options->tables;
    return OPSCOPE_TABLES_DATABASE |
           (model->run.exports == OPSCOPE_TABLES_DATABASE ? 0 : OPSCOPE_TABLES_TEXT);
}

static opscope_error *stage_all(struct staging *staging, const struct model *model,
                                const struct opscope_export_options *options) {
    unsigned wanted = wanted_exports(model, options);
    if (wanted & OPSCOPE_TABLES_TEXT)
        RETURN_IF_ERROR(stage_texts(staging, model, options));
    char name[64];
    snprintf(name, sizeof name,
             model->run.rank < 0 ? MAIN_DATABASE ".db" : MAIN_DATABASE "_%" PRId64 ".db",
             model->run.rank);
    const struct output databases[] = {
        {name, has_timeline, write_main_database, NULL},
        {"analysis.db", wants_step_times, write_analysis_database, NULL},
    };
    for (size_t at = 0; wanted & OPSCOPE_TABLES_DATABASE && at < COUNT_OF(databases); at++)
        RETURN_IF_ERROR(stage(staging, model, &databases[at], options));
    return stage(staging, model, &(struct output){HEALTH_FILE, always, write_health, NULL},
                 options);
}

static bool is_table(struct text name, unsigned kinds) {
    for (size_t at = 0; kinds & OPSCOPE_TABLES_TEXT && at < COUNT_OF(text_outputs); at++)
        if (text_is(name, text_outputs[at].name))
            return true;
    if (!(kinds & OPSCOPE_TABLES_DATABASE) || !text_ends_with(name, ".db"))
        return false;
    if (!text_starts_with(name, MAIN_DATABASE))
        return text_is(name, "analysis.db");
    const char *rank = name.bytes + strlen(MAIN_DATABASE);
    return strcmp(rank + strspn(rank, "_0123456789"), ".db") == 0;
}

static bool has_usual_name(const char *folder) {
    struct text path = text_of(folder);
    while (text_ends_with(path, "/"))
        path.length--;
    return text_is(path, OPSCOPE_TABLE_FOLDER) || text_ends_with(path, "/" OPSCOPE_TABLE_FOLDER);
}

static bool is_partial(const struct model *model) {
    return health_shows_damage(model->health) || model->warnings.count > 0;
}

/* Damage may be in the results that were read, and then they are no longer the same input. */
static uint64_t input_id(const struct model *model, const char *folder) {
    return hash_word(origin_id(&model->origin, folder)) + is_partial(model) +
           health_shows_damage(model->health);
}

/* By the vendor or by a release that kept no manifest. */
static bool has_unlisted_set(const struct staging *staging) {
    static const char *const signs[] = {DONE_FILE, HEALTH_FILE, "trace_view.json",
                                        "kernel_details.csv"};
    for (size_t at = 0; at < COUNT_OF(signs); at++)
        if (folder_has(staging->folder, signs[at]))
            return !manifest_find(&staging->manifest, DONE_FILE);
    return false;
}

/* Finds the tables that this run does not write, and that would pass for a part of its results.
 * Those that were read belong to the profile, and may be all that is left of it. A lone file that
 * only has a table's name is not in the way. */
static opscope_error *note_outdated_tables(struct staging *staging, const struct model *model,
                                           unsigned wanted, uint64_t input) {
    bool were_read = origin_has_results_in(&model->origin, staging->folder);
    bool is_other_set = !were_read && has_unlisted_set(staging);
    struct paths entries = {0};
    opscope_error *error = folder_list(staging->folder, &entries);
    for (size_t at = 0; !error && at < entries.count; at++) {
        struct text name = text_of(path_name(entries.items[at]));
        if (!is_table(name, OPSCOPE_TABLES_TEXT | OPSCOPE_TABLES_DATABASE))
            continue;
        const struct manifest_entry *entry = manifest_find(&staging->manifest, name.bytes);
        bool is_outdated = !entry      ? is_other_set
                           : were_read ? is_table(name, wanted) && !is_partial(model)
                                       : is_table(name, wanted) || entry->input != input ||
                                             !has_usual_name(staging->folder);
        if (is_outdated)
            error = staging_note_absent(staging, name.bytes);
    }
    paths_free(&entries);
    return error;
}

static opscope_error *stage_done(struct staging *staging) {
    const char *path;
    RETURN_IF_ERROR(staging_add(staging, DONE_FILE, &path));
    return text_file_write_buffer(path, &(struct buffer){0});
}

opscope_error *write_table_set(const struct model *model, const char *folder,
                               const struct opscope_export_options *options) {
    unsigned mark = out_of_memory_mark();
    uint64_t input = input_id(model, folder);
    struct staging staging;
    opscope_error *error = staging_open(&staging, folder);
    if (!error)
        error = stage_all(&staging, model, options);
    if (!error)
        error = stage_done(&staging);
    if (!error)
        error = staging_lock(&staging, &options->progress);
    if (!error)
        error = note_outdated_tables(&staging, model, wanted_exports(model, options), input);
    if (!error)
        error = progress_report(&options->progress, DONE_FILE, 0, 0);
    error = out_of_memory_check(mark, error, "write the tables in", folder);
    if (!error)
        error = staging_publish(&staging, input);
    if (!error && staging.notice && options->notify)
        options->notify(options->context, staging.notice);
    bool was_open = staging.hidden != NULL;
    staging_close(&staging);
    if (was_open)
        write_capture_notes(model, folder, error);
    return error;
}
