#include "write/staging.h"
#include "base/signals.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define HIDDEN_PREFIX ".opscope-"
#define LOCK_FILE ".lock"
/* In the hidden folder. It is never cleared away, as after a kill it has the only copies. */
#define REPLACED_FOLDER "replaced"
#define EARLIER_FOLDER "earlier"

static bool take_lock(int fd) {
    return fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0;
}

/* The lock file gets its one byte once it is locked, so a run that is just starting is spared. */
static void remove_if_abandoned(int parent, const char *name) {
    int hidden = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (hidden < 0)
        return;
    int lock = openat(hidden, LOCK_FILE, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    struct stat status;
    bool is_abandoned = lock >= 0 && fstat(lock, &status) == 0 && status.st_uid == geteuid() &&
                        status.st_size == 1 && take_lock(lock);
    if (lock >= 0)
        close(lock);
    DIR *listing = is_abandoned ? fdopendir(hidden) : NULL;
    if (!listing) {
        close(hidden);
        return;
    }
    for (struct dirent *entry; (entry = readdir(listing));)
        unlinkat(hidden, entry->d_name, 0);
    closedir(listing);
    unlinkat(parent, name, AT_REMOVEDIR);
}

static void clear_abandoned(const char *folder) {
    DIR *listing = opendir(folder);
    if (!listing)
        return;
    for (struct dirent *entry; (entry = readdir(listing));)
        if (strncmp(entry->d_name, HIDDEN_PREFIX, strlen(HIDDEN_PREFIX)) == 0)
            remove_if_abandoned(dirfd(listing), entry->d_name);
    closedir(listing);
}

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
    *staging = (struct staging){.folder = folder, .lock = -1};
    RETURN_IF_ERROR(folder_create(folder));
    clear_abandoned(folder);
    char *hidden = path_join(folder, HIDDEN_PREFIX "XXXXXX");
    if (!hidden)
        return error_no_memory();
    if (!mkdtemp(hidden)) {
        int code = errno;
        free(hidden);
        return error_system(code, "cannot write in the folder %s", folder);
    }
    staging->hidden = hidden;
    /* Without the lock, the folder is only never cleared away. */
    staging->lock =
        open(place_of(hidden, "", LOCK_FILE).path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (staging->lock >= 0 && take_lock(staging->lock))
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

struct move {
    const char *name;
    bool is_staged;
    enum {
        NOT_MOVED,
        TO_REPLACED,
        TO_EARLIER
    } earlier_file;
    bool is_in;
};

static struct place place_aside(const struct staging *staging, bool in_earlier, const char *name) {
    return in_earlier ? place_of(staging->folder, EARLIER_FOLDER, name)
                      : place_of(staging->hidden, REPLACED_FOLDER, name);
}

static opscope_error *move_out(const struct staging *staging, struct move *move, unsigned flags) {
    struct place file = place_of(staging->folder, "", move->name);
    struct stat status;
    if (lstat(file.path, &status) != 0)
        return NULL;
    if (S_ISDIR(status.st_mode))
        return move->is_staged ? error_system(EISDIR, "cannot write %s", file.path) : NULL;
    bool is_kept = flags & STAGING_KEEPS_EARLIER &&
                   lstat(place_aside(staging, true, move->name).path, &status) != 0;
    RETURN_IF_ERROR(folder_create(place_aside(staging, is_kept, "").path));
    if (rename(file.path, place_aside(staging, is_kept, move->name).path) == 0)
        move->earlier_file = is_kept ? TO_EARLIER : TO_REPLACED;
    else if (errno != ENOENT) /* another run may be publishing too */
        return error_system(errno, "cannot replace %s", file.path);
    return NULL;
}

static opscope_error *move_in(const struct staging *staging, struct move *move) {
    struct place file = place_of(staging->folder, "", move->name);
    move->is_in = rename(place_of(staging->hidden, "", move->name).path, file.path) == 0;
    return move->is_in ? NULL : error_system(errno, "cannot write %s", file.path);
}

/* It stops at a file that will not go back, so that the last one never vouches for a part. */
static opscope_error *undo(const struct staging *staging, const struct move *moves, size_t count,
                           opscope_error *error) {
    for (const struct move *move = moves; move < moves + count; move++)
        if (move->is_in)
            unlink(place_of(staging->folder, "", move->name).path);
    for (const struct move *move = moves; move < moves + count; move++) {
        struct place aside = place_aside(staging, move->earlier_file == TO_EARLIER, move->name);
        if (move->earlier_file &&
            rename(aside.path, place_of(staging->folder, "", move->name).path) != 0) {
            opscope_error *both = error_new(
                opscope_error_code(error), "%s; move %s and the files beside it back into %s",
                opscope_error_message(error), aside.path, staging->folder);
            opscope_error_free(error);
            return both;
        }
    }
    return error;
}

static opscope_error *exchange(const struct staging *staging, struct move *moves, size_t count,
                               unsigned flags) {
    opscope_error *error = NULL;
    for (size_t left = count; !error && left; left--)
        error = move_out(staging, &moves[left - 1], flags);
    for (size_t at = 0; !error && at < count; at++)
        error = moves[at].is_staged ? move_in(staging, &moves[at]) : NULL;
    if (error)
        error = undo(staging, moves, count, error);
    for (size_t at = 0; !error && at < count; at++)
        if (moves[at].earlier_file == TO_REPLACED)
            unlink(place_aside(staging, false, moves[at].name).path);
    rmdir(place_aside(staging, false, "").path);
    if (error && flags & STAGING_KEEPS_EARLIER)
        rmdir(place_aside(staging, true, "").path);
    return error;
}

opscope_error *staging_publish(struct staging *staging, unsigned flags) {
    size_t absent = flags & STAGING_KEEPS_ABSENT ? 0 : staging->absent.count;
    size_t count = absent + staging->staged.count;
    struct move *moves = array_new(count, sizeof *moves);
    if (!moves)
        return error_no_memory();
    for (size_t at = 0; at < count; at++) {
        moves[at].is_staged = at >= absent;
        moves[at].name =
            at < absent ? staging->absent.items[at] : path_name(staging->staged.items[at - absent]);
    }
    /* A signal that would end the host waits for these few renames, unless another thread takes it.
     */
    sigset_t previous = signals_hold();
    opscope_error *error = exchange(staging, moves, count, flags);
    signals_release(&previous);
    free(moves);
    return error;
}

void staging_close(struct staging *staging) {
    for (size_t at = 0; at < staging->staged.count; at++)
        unlink(staging->staged.items[at]);
    if (staging->lock >= 0)
        close(staging->lock);
    if (staging->hidden) {
        unlink(place_of(staging->hidden, "", LOCK_FILE).path);
        rmdir(staging->hidden);
    }
    free(staging->hidden);
    paths_free(&staging->staged);
    paths_free(&staging->absent);
}
