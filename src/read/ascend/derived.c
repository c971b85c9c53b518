#include "read/ascend/derived.h"

#include "base/lock.h"
#include "base/manifest.h"
#include "read/ascend/ascend.h"

#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MOST_DEPTH = 5
};

bool derived_has_name(const char *name) {
    static const char *const patterns[] = {
        "sqlite",           "summary",
        "timeline",         "analyze",
        "msprof_*.db",      "mindstudio_profiler_log",
        CANN_EXPORT_FOLDER, "msprof_analysis_*.log",
    };
    for (size_t at = 0; at < COUNT_OF(patterns); at++)
        if (fnmatch(patterns[at], name, 0) == 0)
            return true;
    return false;
}

static bool is_side(const char *name) {
    return strcmp(name, "host") == 0 || text_starts_with(text_of(name), "device_");
}

/* `folders`, unless NULL, gets the derived folders, each after those inside it. */
static opscope_error *list(const char *folder, int depth, bool is_derived, struct paths *files,
                           struct paths *folders) {
    CLEANUP(paths_free) struct paths entries = {0};
    opscope_error_free(folder_list(folder, &entries));
    for (size_t at = 0; at < entries.count; at++) {
        const char *path = entries.items[at], *name = path_name(path);
        bool counts = is_derived || derived_has_name(name);
        struct stat status;
        if ((!counts && (depth || !is_side(name))) || lstat(path, &status) != 0)
            continue;
        if (S_ISDIR(status.st_mode) && depth < MOST_DEPTH)
            RETURN_IF_ERROR(list(path, depth + 1, counts, files, folders));
        else if (counts)
            RETURN_IF_ERROR(paths_take(files, strdup(path)));
    }
    return is_derived && folders ? paths_take(folders, strdup(folder)) : NULL;
}

static const char *below(const char *folder, const char *path) {
    path += strlen(folder);
    return path + (*path == '/');
}

bool derived_has_foreign_files(const char *cann) {
    CLEANUP(paths_free) struct paths files = {0};
    CLEANUP(manifest_free) struct manifest manifest = {0};
    opscope_error *error = manifest_read(&manifest, cann);
    error = error ? error : list(cann, 0, false, &files, NULL);
    bool has_one = error != NULL;
    for (size_t at = 0; !has_one && at < files.count; at++)
        has_one = !manifest_is_unchanged(manifest_find(&manifest, below(cann, files.items[at])),
                                         files.items[at]);
    opscope_error_free(error);
    return has_one;
}

/* A file of that name that is no manifest stays, and then nothing is registered. */
static opscope_error *save(const struct manifest *manifest, const char *cann) {
    AUTO_FREE char *path = path_join(cann, MANIFEST_FILE);
    struct stat status;
    if (!path)
        return error_no_memory();
    if (manifest->entries.count && (manifest->exists || lstat(path, &status) != 0))
        return manifest_write(manifest, path);
    if (manifest->exists)
        unlink(path);
    return NULL;
}

opscope_error *derived_register(const char *cann) {
    CLEANUP(manifest_free) struct manifest manifest = {0};
    CLEANUP(paths_free) struct paths files = {0};
    RETURN_IF_ERROR(manifest_read(&manifest, cann));
    RETURN_IF_ERROR(list(cann, 0, false, &files, NULL));
    for (size_t at = 0; at < files.count; at++)
        RETURN_IF_ERROR(manifest_add(&manifest, below(cann, files.items[at]), files.items[at], 0));
    return save(&manifest, cann);
}

/* On the host's side and on every device's. Without it, an export is the only copy. */
static bool has_all_raw_data(const char *cann) {
    CLEANUP(paths_free) struct paths sides = {0};
    opscope_error_free(ascend_find(cann, "device_", "", &sides));
    bool has_all = sides.count > 0;
    opscope_error_free(paths_take(&sides, path_join(cann, "host")));
    for (size_t at = 0; has_all && at < sides.count; at++) {
        AUTO_FREE char *data = path_join(sides.items[at], "data");
        has_all = ascend_has_entry(data, "", "");
    }
    return has_all;
}

static opscope_error *remove_registered(const char *cann, bool keeps_database) {
    CLEANUP(manifest_free) struct manifest manifest = {0};
    CLEANUP(paths_free) struct paths files = {0}, folders = {0};
    RETURN_IF_ERROR(manifest_read(&manifest, cann));
    opscope_error *error = manifest.exists ? list(cann, 0, false, &files, &folders) : NULL;
    for (size_t at = 0; !error && at < files.count; at++) {
        const char *path = files.items[at], *name = below(cann, path);
        if (keeps_database && fnmatch("msprof_*.db", name, FNM_PATHNAME) == 0)
            continue;
        if (manifest_is_unchanged(manifest_find(&manifest, name), path) && unlink(path) != 0)
            error = error_system(errno, "cannot remove %s", path);
        else
            manifest_remove(&manifest, name);
    }
    for (size_t at = 0; at < folders.count; at++)
        rmdir(folders.items[at]);
    return error ? error : save(&manifest, cann);
}

opscope_error *derived_remove(const char *capture, const struct opscope_progress *progress) {
    AUTO_FREE char *results = path_join(capture, OPSCOPE_TABLE_FOLDER);
    if (!results)
        return error_no_memory();
    /* The results' database has all of CANN's, which would be taken for a whole export. */
    bool has_database = ascend_has_entry(results, "ascend_pytorch_profiler", ".db");
    CLEANUP(paths_free) struct paths folders = {0};
    opscope_error *error =
        folder_has(results, "analyse.done") ? ascend_find(capture, "PROF_", "", &folders) : NULL;
    for (size_t at = 0; !error && at < folders.count; at++) {
        const char *cann = folders.items[at];
        int lock = NO_LOCK;
        struct stat status;
        if (lstat(cann, &status) != 0 || !S_ISDIR(status.st_mode) || !has_all_raw_data(cann))
            continue;
        error = folder_lock(cann, LOCK_TO_WRITE, progress, &lock);
        if (!error)
            error = remove_registered(cann, !has_database);
        folder_unlock(lock);
    }
    return error;
}
