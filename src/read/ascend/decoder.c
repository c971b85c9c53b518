/* Getting the device's side out of a CANN folder: from its export, which msprof makes if need be.
 */
#include "read/ascend/ascend.h"

#include <stdlib.h>
#include <unistd.h>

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
    RETURN_IF_ERROR(ascend_find_exported(export->folder, "op_summary", ".csv", &export->summary));
    return ascend_find_exported(export->folder, "msprof", ".json", &export->timeline);
}

static void free_export(struct export *export) {
    free(export->folder);
    free(export->database);
    paths_free(&export->timeline);
    paths_free(&export->summary);
}

static opscope_error *read_found(struct ascend *capture, const struct export *export) {
    if (export->timeline.count) {
        RETURN_IF_ERROR(ascend_read_timeline(capture, &export->timeline, SIDE_DEVICE));
        RETURN_IF_ERROR(export->database ? ascend_keep_database(capture, export->database) : NULL);
    } else if (export->database) {
        RETURN_IF_ERROR(ascend_read_database(capture, export->database, SIDE_DEVICE));
    } else {
        model_warn(capture->model, "%s has no msprof_*.json; kernels are not linked to operators",
                   export->folder);
    }
    if (export->timeline.count || !export->database)
        RETURN_IF_ERROR(ascend_read_exported_tables(capture, export->folder));
    char *analysis = ascend_find_first(capture->cann, "analyze", "");
    opscope_error *error = ascend_read_communication(capture, analysis, false);
    free(analysis);
    return error;
}

static opscope_error *read_export(struct ascend *capture, bool *has_read) {
    struct export export;
    opscope_error *error = find_export(capture->cann, &export);
    *has_read = export.database || export.timeline.count || export.summary.count;
    if (!error && *has_read)
        error = read_found(capture, &export);
    free_export(&export);
    return error;
}

opscope_error *ascend_decode(struct ascend *capture, bool *has_read) {
    RETURN_IF_ERROR(read_export(capture, has_read));
    if (*has_read)
        return NULL;
    bool has_run = false;
    opscope_error *error =
        access(capture->cann, W_OK) == 0 ? ascend_run_msprof(capture, &has_run) : NULL;
    if (error)
        return ascend_tolerate(capture, error, "the device's data is missing");
    return has_run ? read_export(capture, has_read) : NULL;
}
