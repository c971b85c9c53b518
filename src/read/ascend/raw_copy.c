/* A copy of raw data for msprof, which writes beside its input and follows no links. */
#include "base/descriptor.h"
#include "base/progress.h"
#include "read/ascend/decoder.h"

#include <stdlib.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

enum {
    COPY_BYTES = 1 << 30,
};

static opscope_error *copy_file(const char *from, const char *to) {
    AUTO_CLOSE int source = open(from, O_RDONLY | O_CLOEXEC);
    if (source < 0)
        return error_system(errno, "cannot read %s", from);
    AUTO_CLOSE int target = open(to, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    ssize_t sent = target < 0 ? -1 : 1;
    while (sent > 0 || (target >= 0 && sent < 0 && errno == EINTR))
        sent = sendfile(target, source, NULL, COPY_BYTES);
    if (sent < 0)
        return error_system(errno, "cannot copy %s to %s, which TMPDIR chose", from, to);
    return NULL;
}

/* Of the folders, only the parts and their data/ are input. A .complete file would make msprof skip
 * its slice. */
static bool is_input(const char *path, int depth) {
    struct text name = text_of(path_name(path));
    struct stat status;
    if (stat(path, &status) != 0)
        return false;
    if (S_ISREG(status.st_mode))
        return depth > 0 && !text_ends_with(name, ".complete");
    return S_ISDIR(status.st_mode) &&
           (depth == 0 ? text_is(name, "host") || text_starts_with(name, "device_")
                       : depth == 1 && text_is(name, "data"));
}

static opscope_error *copy_folder(const char *from, const char *to, int depth,
                                  const struct opscope_progress *progress) {
    if (mkdir(to, S_IRWXU) != 0)
        return error_system(errno, "cannot create %s", to);
    CLEANUP(paths_free) struct paths entries = {0};
    RETURN_IF_ERROR(folder_list(from, &entries));
    for (size_t at = 0; at < entries.count; at++) {
        const char *entry = entries.items[at];
        if (!is_input(entry, depth))
            continue;
        AUTO_FREE char *target = path_join(to, path_name(entry));
        RETURN_IF_ERROR(!target                 ? error_no_memory()
                        : path_is_folder(entry) ? copy_folder(entry, target, depth + 1, progress)
                                                : copy_file(entry, target));
        RETURN_IF_ERROR(progress_report(progress, "copying", at, entries.count));
    }
    return NULL;
}

opscope_error *raw_copy_make(struct raw_copy *copy, const char *cann,
                             const struct opscope_progress *progress) {
    RETURN_IF_ERROR(temporary_folder_create("opscope-msprof-XXXXXX", &copy->parent));
    bool has_usual_name = text_starts_with(text_of(path_name(cann)), "PROF_");
    copy->folder = path_join(copy->parent, has_usual_name ? path_name(cann) : "PROF_0");
    return copy->folder ? copy_folder(cann, copy->folder, 0, progress) : error_no_memory();
}

void raw_copy_free(struct raw_copy *copy) {
    temporary_folder_remove(&copy->parent);
    free(copy->folder);
}
