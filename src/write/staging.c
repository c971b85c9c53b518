#include "write/staging.h"

#include "model/health.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DONE_FILE "analyse.done"

opscope_error *staging_open(struct staging *staging, const char *folder) {
    *staging = (struct staging){.folder = folder};
    RETURN_IF_ERROR(folder_create(folder));
    char *hidden = path_join(folder, ".opscope-XXXXXX");
    if (!hidden)
        return error_no_memory();
    if (mkdtemp(hidden)) {
        staging->hidden = hidden;
        return NULL;
    }
    int code = errno;
    free(hidden);
    return error_system(code, "cannot write in the folder %s", folder);
}

opscope_error *staging_add(struct staging *staging, const char *name, const char **path) {
    RETURN_IF_ERROR(paths_take(&staging->staged, path_join(staging->hidden, name)));
    *path = staging->staged.items[staging->staged.count - 1];
    return NULL;
}

opscope_error *staging_note_absent(struct staging *staging, const char *name) {
    return paths_take(&staging->absent, path_join(staging->folder, name));
}

static opscope_error *move_into(const char *path, const char *folder) {
    RETURN_IF_ERROR(folder_create(folder));
    char *target = path_join(folder, path_name(path));
    if (!target)
        return error_no_memory();
    opscope_error *error =
        rename(path, target) == 0 ? NULL : error_system(errno, "cannot write %s", target);
    free(target);
    return error;
}

static opscope_error *keep_earlier(const struct staging *staging, const char *name) {
    char *path = path_join(staging->folder, name), *earlier = path_join(staging->folder, "earlier");
    opscope_error *error = !path || !earlier ? error_no_memory()
                           : access(path, F_OK) == 0 && !folder_has(earlier, name)
                               ? move_into(path, earlier)
                               : NULL;
    free(path);
    free(earlier);
    return error;
}

opscope_error *staging_publish(struct staging *staging, bool partial, bool is_damaged) {
    const char *done;
    struct output_file file;
    RETURN_IF_ERROR(staging_add(staging, DONE_FILE, &done));
    RETURN_IF_ERROR(output_open(&file, done));
    RETURN_IF_ERROR(output_close(&file, NULL));
    char *old_done = path_join(staging->folder, DONE_FILE);
    if (!old_done)
        return error_no_memory();
    unlink(old_done);
    free(old_done);

    bool is_ours = folder_has(staging->folder, HEALTH_FILE);
    bool keeps_earlier = is_ours ? is_damaged && !health_shows_damage(staging->folder) : partial;
    for (size_t at = 0; is_ours && !partial && at < staging->absent.count; at++)
        unlink(staging->absent.items[at]);
    for (size_t at = 0; at < staging->staged.count; at++) {
        if (keeps_earlier)
            RETURN_IF_ERROR(keep_earlier(staging, path_name(staging->staged.items[at])));
        RETURN_IF_ERROR(move_into(staging->staged.items[at], staging->folder));
    }
    return NULL;
}

void staging_close(struct staging *staging) {
    for (size_t at = 0; at < staging->staged.count; at++)
        unlink(staging->staged.items[at]);
    if (staging->hidden)
        rmdir(staging->hidden);
    free(staging->hidden);
    paths_free(&staging->staged);
    paths_free(&staging->absent);
}
