/* What goes beside the table set: the log, and the file by which Ascend's tools know a rank. */
#include "base/file.h"
#include "write/ascend/ascend.h"
#include "write/shareable.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

/* The capture folder if `folder` is its ASCEND_PROFILER_OUTPUT, else `folder`. The caller frees it.
 */
static char *find_home(const char *folder) {
    char *home = realpath(folder, NULL);
    if (!home)
        return strdup(folder);
    struct text parent = {home, (size_t)(path_name(home) - home)};
    if (strcmp(path_name(home), OPSCOPE_TABLE_FOLDER) == 0 &&
        (text_ends_with(parent, "_ascend_pt/") || text_ends_with(parent, "_opscope/")))
        home[parent.length - 1] = 0;
    return home;
}

static void write_in(const char *folder, const char *name, struct buffer *text) {
    AUTO_FREE char *path = path_join(folder, name);
    text->failed |= !path;
    opscope_error_free(text_file_write_buffer(path, text));
}

static void write_log(const struct model *model, const char *home, const opscope_error *failure) {
    char moment[32] = {0};
    time_t now = time(NULL);
    strftime(moment, sizeof moment, "%Y%m%d%H%M%S", localtime_r(&now, &(struct tm){0}));
    struct buffer text = {0};
    /* A process may analyse twice in a second, and containers share their pids. */
    char file[96];
    snprintf(file, sizeof file, "logs/profiler_%s_%d_opscope.log", moment, getpid());
    for (unsigned number = 2; folder_has(home, file); number++)
        snprintf(file, sizeof file, "logs/profiler_%s_%d_%u_opscope.log", moment, getpid(), number);
    buffer_printf(
        &text,
        "opscope " OPSCOPE_VERSION
        " read %zu operators, %zu Python calls, %zu API calls, %zu tasks and %zu memory events\n",
        model_host_ranges(model), model->calls.count, model->api_calls.count, model->tasks.count,
        model->memory.count);
    if (model->run.decoder)
        buffer_printf(&text, "CANN decoder: %s\n", model_text(model, model->run.decoder).bytes);
    for (size_t at = 0; at < model->warnings.count; at++) {
        struct text warning = shareable_warning(model, at);
        buffer_printf(&text, "warning: %.*s\n", (int)warning.length, warning.bytes);
    }
    for (size_t at = 0; at < HEALTH_COUNT; at++)
        if (model->health[at])
            buffer_printf(&text, "warning: %" PRIu64 " %s\n", model->health[at],
                          health_meaning(at, model->health[at]));
    buffer_printf(&text, "%s%s\n", failure ? "failed: " : "done",
                  failure ? opscope_error_message(failure) : "");
    write_in(home, file, &text);
}

static bool has_profiler_info(const char *home) {
    CLEANUP(paths_free) struct paths entries = {0};
    opscope_error_free(folder_list(home, &entries));
    for (size_t at = 0; at < entries.count; at++)
        if (text_starts_with(text_of(path_name(entries.items[at])), "profiler_info"))
            return true;
    return false;
}

static void write_profiler_info(const struct model *model, const char *home) {
    struct buffer text = {0};
    int64_t rank = model->run.rank;
    char name[64];
    snprintf(name, sizeof name, rank < 0 ? "profiler_info.json" : "profiler_info_%" PRId64 ".json",
             rank);
    buffer_printf(
        &text,
        "{\"config\": {\"common_config\": {\"activities\": [\"ProfilerActivity.CPU\"%s]}, "
        "\"experimental_config\": {\"_profiler_level\": \"Level%d\", \"_export_type\": "
        "[\"text\"]}}",
        model->tasks.count ? ", \"ProfilerActivity.NPU\"" : "",
        model->run.level >= LEVEL_0 ? (int)(model->run.level - LEVEL_0) : 1);
    buffer_printf(&text, rank < 0 ? "}\n" : ", \"rank_id\": %" PRId64 "}\n", rank);
    write_in(home, name, &text);
}

void write_capture_notes(const struct model *model, const char *folder,
                         const opscope_error *failure) {
    AUTO_FREE char *home = find_home(folder);
    if (!home)
        return;
    write_log(model, home, failure);
    if (!failure && text_ends_with(text_of(home), "_ascend_pt") && !has_profiler_info(home))
        write_profiler_info(model, home);
}
