#include "write/staging.h"
#include "base/buffer.h"
#include "base/drafts.h"
#include "base/out_of_memory.h"
#include "base/signals.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* In the hidden folder. It is never cleared away, as after a kill it has the only copies. */
#define REPLACED_FOLDER "replaced"

/* Undoing and cleaning up must work with no memory left, so their paths are on the stack. */
struct place {
    char path[PATH_MAX];
};

/* A path that is too long becomes one that names nothing. */
static struct place place_of(const char *folder, const char *below, const char *name) {
    struct place place;
    if (snprintf(place.path, sizeof place.path, "%s/%s%s%s", folder, below,
                 *below && *name ? "/" : "", name) >= (int)sizeof place.path)
        place.path[0] = 0;
    return place;
}

opscope_error *staging_open(struct staging *staging, const char *folder) {
    *staging = STAGING_CLOSED;
    staging->folder = folder;
    RETURN_IF_ERROR(folder_create(folder));
    drafts_remove_abandoned(folder);
    char *hidden = path_join(folder, DRAFT_PREFIX "XXXXXX");
    if (!hidden)
        return error_no_memory();
    if (!mkdtemp(hidden)) {
        int code = errno;
        free(hidden);
        return error_system(code, "cannot write in the folder %s", folder);
    }
    staging->hidden = hidden;
    /* Without the lock, the folder is only never cleared away. */
    staging->lock = open(place_of(hidden, "", DRAFT_LOCK_FILE).path,
                         O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (staging->lock >= 0 && draft_lock(staging->lock))
        file_write_at(staging->lock, "\n", 1, 0);
    return NULL;
}

opscope_error *staging_add(struct staging *staging, const char *name, const char **path) {
    RETURN_IF_ERROR(paths_take(&staging->staged, path_join(staging->hidden, name)));
    *path = staging->staged.items[staging->staged.count - 1];
    return NULL;
}

opscope_error *staging_note_absent(struct staging *staging, const char *name) {
    return paths_take(&staging->absent, strdup(name));
}

opscope_error *staging_lock(struct staging *staging, const struct opscope_progress *progress) {
    RETURN_IF_ERROR(folder_lock(staging->folder, LOCK_TO_WRITE, progress, &staging->folder_lock));
    return manifest_read(&staging->manifest, staging->folder);
}

struct move {
    const char *name;
    bool is_staged;
    enum {
        NO_FILE,
        OWN_FILE,
        FOREIGN_FILE
    } in_the_way;
    bool is_out, is_in;
};

struct plan {
    const struct staging *staging;
    ARRAY(struct move) moves;
    char earlier[PATH_MAX]; /* the folder for foreign files; empty if none has to be kept */
};

static struct place place_aside(const struct plan *plan, const struct move *move) {
    return move->in_the_way == FOREIGN_FILE && *plan->earlier
               ? place_of(plan->earlier, "", move->name)
               : place_of(plan->staging->hidden, REPLACED_FOLDER, move->name);
}

static opscope_error *move_out(const struct plan *plan, struct move *move) {
    struct place file = place_of(plan->staging->folder, "", move->name);
    if (!move->in_the_way)
        return NULL;
    move->is_out = rename(file.path, place_aside(plan, move).path) == 0;
    /* Where locks do not reach, another run may be publishing too. */
    return move->is_out || errno == ENOENT ? NULL
                                           : error_system(errno, "cannot replace %s", file.path);
}

static opscope_error *move_in(const struct staging *staging, struct move *move) {
    struct place file = place_of(staging->folder, "", move->name);
    move->is_in = rename(place_of(staging->hidden, "", move->name).path, file.path) == 0;
    return move->is_in ? NULL : error_system(errno, "cannot write %s", file.path);
}

/* It stops at a file that will not go back, so that the last one never vouches for a part. */
static opscope_error *undo(const struct plan *plan, opscope_error *error) {
    const char *folder = plan->staging->folder;
    const struct move *end = plan->moves.items + plan->moves.count;
    for (const struct move *move = plan->moves.items; move < end; move++)
        if (move->is_in)
            unlink(place_of(folder, "", move->name).path);
    for (const struct move *move = plan->moves.items; move < end; move++) {
        struct place aside = place_aside(plan, move);
        if (move->is_out && rename(aside.path, place_of(folder, "", move->name).path) != 0) {
            opscope_error *both = error_new(opscope_error_code(error),
                                            "%s; move %s and the files beside it back into %s",
                                            opscope_error_message(error), aside.path, folder);
            opscope_error_free(error);
            return both;
        }
    }
    return error;
}

static opscope_error *exchange(struct plan *plan) {
    struct move *moves = plan->moves.items;
    size_t count = plan->moves.count;
    struct place replaced = place_of(plan->staging->hidden, REPLACED_FOLDER, "");
    opscope_error *error = folder_create(replaced.path);
    for (size_t left = count; !error && left; left--)
        error = move_out(plan, &moves[left - 1]);
    for (size_t at = 0; !error && at < count; at++)
        error = moves[at].is_staged ? move_in(plan->staging, &moves[at]) : NULL;
    if (error)
        error = undo(plan, error);
    for (size_t at = 0; !error && at < count; at++)
        if (moves[at].is_out)
            unlink(place_of(replaced.path, "", moves[at].name).path);
    rmdir(replaced.path);
    return error;
}

static opscope_error *add_move(struct plan *plan, const char *name, bool is_staged,
                               uint64_t input) {
    const struct manifest *manifest = &plan->staging->manifest;
    const struct manifest_entry *entry = manifest_find(manifest, name);
    struct place file = place_of(plan->staging->folder, "", name);
    struct move move = {.name = name, .is_staged = is_staged};
    struct stat status;
    if (lstat(file.path, &status) == 0) {
        bool is_own =
            strcmp(name, MANIFEST_FILE) == 0
                ? manifest->exists
                : entry && entry->input == input && manifest_is_unchanged(entry, file.path);
        move.in_the_way = is_own ? OWN_FILE : FOREIGN_FILE;
    }
    return ARRAY_PUSH(plan->moves, move) ? NULL : error_no_memory();
}

static bool is_staged(const struct staging *staging, const char *name) {
    for (size_t at = 0; at < staging->staged.count; at++)
        if (strcmp(path_name(staging->staged.items[at]), name) == 0)
            return true;
    return false;
}

/* The manifest is the first to come and the last to go. */
static opscope_error *plan_moves(struct plan *plan, uint64_t input) {
    const struct staging *staging = plan->staging;
    RETURN_IF_ERROR(add_move(plan, MANIFEST_FILE, true, input));
    for (size_t at = 0; at < staging->absent.count; at++)
        if (!is_staged(staging, staging->absent.items[at]))
            RETURN_IF_ERROR(add_move(plan, staging->absent.items[at], false, input));
    for (size_t at = 0; at < staging->staged.count; at++)
        RETURN_IF_ERROR(add_move(plan, path_name(staging->staged.items[at]), true, input));
    return NULL;
}

static opscope_error *stage_manifest(struct staging *staging, const struct plan *plan,
                                     uint64_t input) {
    for (size_t at = 1; at < plan->moves.count; at++) {
        const char *name = plan->moves.items[at].name;
        if (plan->moves.items[at].is_staged)
            RETURN_IF_ERROR(manifest_add(&staging->manifest, name,
                                         place_of(staging->hidden, "", name).path, input));
        else
            manifest_remove(&staging->manifest, name);
    }
    const char *path;
    RETURN_IF_ERROR(staging_add(staging, MANIFEST_FILE, &path));
    return manifest_write(&staging->manifest, path);
}

/* Foreign files are kept together, unless the new ones have the very same bytes. */
static opscope_error *make_room_to_keep(struct staging *staging, struct plan *plan) {
    const char *example = NULL;
    size_t count = 0;
    FOR_EACH (move, plan->moves) {
        if (move->in_the_way != FOREIGN_FILE)
            continue;
        count++;
        if (!example && !files_have_same_bytes(place_of(staging->folder, "", move->name).path,
                                               place_of(staging->hidden, "", move->name).path))
            example = move->name;
    }
    if (!example)
        return NULL;
    RETURN_IF_ERROR(earlier_folder_create(staging->folder, plan->earlier));
    staging->notice = string_printf("%zu %s %s, %s moved to %s, as %s not what opscope wrote "
                                    "from this input",
                                    count, plural(count, "file,", "files, such as"), example,
                                    plural(count, "was", "were"), plan->earlier,
                                    plural(count, "it is", "they are"));
    if (staging->notice)
        return NULL;
    rmdir(plan->earlier);
    return error_no_memory();
}

static opscope_error *publish(struct staging *staging, struct plan *plan, uint64_t input) {
    unsigned mark = out_of_memory_mark();
    RETURN_IF_ERROR(plan_moves(plan, input));
    RETURN_IF_ERROR(stage_manifest(staging, plan, input));
    RETURN_IF_ERROR(out_of_memory_check(mark, NULL, "write in", staging->folder));
    RETURN_IF_ERROR(make_room_to_keep(staging, plan));
    FOR_EACH (move, plan->moves)
        if (move->is_staged && move->in_the_way)
            path_copy_mode(place_of(staging->hidden, "", move->name).path,
                           place_of(staging->folder, "", move->name).path);
    /* A signal that would end the host waits for these few renames, unless another thread takes it.
     */
    sigset_t previous = signals_hold();
    opscope_error *error = exchange(plan);
    if (error && *plan->earlier)
        rmdir(plan->earlier);
    signals_release(&previous);
    return error;
}

opscope_error *staging_publish(struct staging *staging, uint64_t input) {
    struct plan plan = {.staging = staging};
    opscope_error *error = publish(staging, &plan, input);
    free(plan.moves.items);
    folder_unlock(staging->folder_lock);
    staging->folder_lock = NO_LOCK;
    return error;
}

void staging_close(struct staging *staging) {
    folder_unlock(staging->folder_lock);
    for (size_t at = 0; at < staging->staged.count; at++)
        unlink(staging->staged.items[at]);
    if (staging->lock >= 0)
        close(staging->lock);
    if (staging->hidden) {
        unlink(place_of(staging->hidden, "", DRAFT_LOCK_FILE).path);
        rmdir(staging->hidden);
    }
    free(staging->hidden);
    free(staging->notice);
    manifest_free(&staging->manifest);
    paths_free(&staging->staged);
    paths_free(&staging->absent);
}
