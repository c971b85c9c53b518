/* Finding and reading the files that msprof has exported. */
#include "read/ascend/decoder.h"

#include <stdlib.h>

struct export {
    char *folder; /* of the text files */
    char *database;
    struct paths timeline, summary;
};

static opscope_error *find_export(const char *cann, struct export *export) {
    *export = (struct export){.folder = ascend_find_first(cann, CANN_EXPORT_FOLDER, "")};
    if (!export->folder && !(export->folder = strdup(cann)))
        return error_no_memory();
    export->database = ascend_find_first(cann, "msprof_", ".db");
    if (!export->database)
        export->database = ascend_find_first(export->folder, "msprof_", ".db");
    struct paths summary = {0}, timeline = {0};
    opscope_error *error = ascend_find_exported(export->folder, "op_summary", ".csv", &summary);
    if (!error)
        error = ascend_find_exported(export->folder, "msprof", ".json", &timeline);
    export->summary = summary;
    export->timeline = timeline;
    return error;
}

static void free_export(struct export *export) {
    free(export->folder);
    free(export->database);
    paths_free(&export->timeline);
    paths_free(&export->summary);
}

static opscope_error *read_found(struct ascend *capture, const char *cann,
                                 const struct export *export) {
    struct model *model = capture->model;
    capture->has_export = true;
    RETURN_IF_ERROR(ascend_read_events(capture, &export->timeline, export->database, SIDE_DEVICE));
    if (!export->timeline.count && !export->database)
        model_warn(model, "%s has no msprof_*.json; kernels are not linked to operators",
                   export->folder);
    if (!export->summary.count && !export->database && ascend_has_task(capture, TASK_COMPUTE))
        model_warn(model,
                   "%s has no op_summary_*.csv; kernels' shapes and counters are missing, "
                   "unless earlier results have them",
                   export->folder);
    RETURN_IF_ERROR(ascend_read_exported_tables(capture, export->folder));
    char *analysis = ascend_find_first(cann, "analyze", "");
    opscope_error *error = ascend_read_communication(capture, analysis, false);
    free(analysis);
    return error;
}

bool export_exists(const char *cann) {
    struct export export;
    opscope_error_free(find_export(cann, &export));
    bool exists = export.database || export.timeline.count || export.summary.count;
    free_export(&export);
    return exists;
}

opscope_error *export_check_events(const char *cann) {
    struct export export;
    opscope_error *error = find_export(cann, &export);
    if (!error && !export.database && !export.timeline.count)
        error = error_new(ENOENT, "%s has no msprof_*.json", export.folder);
    for (size_t at = 0; !error && !export.database && at < export.timeline.count; at++)
        if (ascend_is_cut_off(export.timeline.items[at]))
            error = error_new(EBADMSG, "%s is cut off", export.timeline.items[at]);
    free_export(&export);
    return error;
}

opscope_error *export_read(struct ascend *capture, const char *cann) {
    struct export export;
    opscope_error *error = find_export(cann, &export);
    if (!error)
        error = read_found(capture, cann, &export);
    free_export(&export);
    return error;
}
