/* Sharing out captures among threads, and choosing where their tables go. */
#include "api/profile.h"
#include "base/file.h"
#include "base/sized.h"
#include "base/workers.h"
#include "read/read.h"

#include <opscope/analyse.h>

#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum {
    DEFAULT_JOBS = 8,
    POLL_NS = 2000000,
};

struct batch {
    const char *path;
    struct opscope_analyse_options options;
    struct opscope_open_options open;
    struct paths captures;
    atomic_size_t next, done;
    atomic_bool is_cancelled;
    pthread_mutex_t reporting;
};

/* Also through a link of another name. */
static bool is_cann_folder(const char *capture) {
    char real[PATH_MAX];
    return text_starts_with(text_of(path_name(capture)), "PROF_") ||
           (realpath(capture, real) && text_starts_with(text_of(path_name(real)), "PROF_"));
}

/* The caller frees it. NULL if there is no memory. */
static char *find_folder(const struct batch *batch, const char *capture) {
    const char *output = batch->options.output, *name = path_name(capture);
    bool has_several = batch->captures.count > 1;
    if (output && !has_several)
        return strdup(output);
    if (output) {
        const char *below = capture + strlen(batch->path);
        return path_join(output, below + (*below == '/'));
    }
    /* CANN's folder is never written into, and files in one folder must not share their tables. */
    bool is_cann = is_cann_folder(capture);
    if (path_is_folder(capture) && !is_cann)
        return strcmp(name, OPSCOPE_TABLE_FOLDER) == 0 ? strdup(capture)
                                                       : path_join(capture, OPSCOPE_TABLE_FOLDER);
    bool is_apart = has_several || is_cann;
    char *folder;
    return asprintf(&folder, "%.*s" OPSCOPE_TABLE_FOLDER "%s%s", (int)(name - capture), capture,
                    is_apart ? "/" : "", is_apart ? name : "") < 0
               ? NULL
               : folder;
}

static bool goes_on(void *context, const char *stage, uint64_t done, uint64_t total) {
    return !((struct batch *)context)->is_cancelled;
}

static bool tell_caller(void *context, const char *stage, uint64_t done, uint64_t total) {
    struct batch *batch = context;
    const struct opscope_progress *progress = &batch->open.progress;
    if (!progress->report || batch->is_cancelled)
        return !batch->is_cancelled;
    pthread_mutex_lock(&batch->reporting);
    batch->is_cancelled =
        !(batch->captures.count > 1
              ? progress->report(progress->context, "captures", batch->done, batch->captures.count)
              : progress->report(progress->context, stage, done, total));
    pthread_mutex_unlock(&batch->reporting);
    return !batch->is_cancelled;
}

static void analyse_one(struct batch *batch, const char *capture,
                        struct opscope_progress progress) {
    struct opscope_open_options open = batch->open;
    struct opscope_export_options export = {
        .size = sizeof export, .progress = progress, .tables = batch->options.tables};
    open.size = sizeof open;
    open.progress = progress;
    char *folder = find_folder(batch, capture);
    opscope_profile *profile = NULL;
    opscope_error *error =
        folder ? profile_open_for_tables(capture, &open, &profile) : error_no_memory();
    if (!error)
        error = opscope_profile_write_tables(profile, folder, &export);
    pthread_mutex_lock(&batch->reporting);
    if (batch->options.report && !(error && batch->is_cancelled))
        batch->options.report(batch->options.context,
                              &(struct opscope_outcome){sizeof(struct opscope_outcome), capture,
                                                        folder, profile, error});
    pthread_mutex_unlock(&batch->reporting);
    opscope_error_free(error);
    opscope_profile_close(profile);
    free(folder);
}

static void work(void *context, bool is_caller) {
    struct batch *batch = context;
    struct opscope_progress progress = {is_caller ? tell_caller : goes_on, batch};
    for (size_t at; !batch->is_cancelled && (at = batch->next++) < batch->captures.count;
         batch->done++)
        analyse_one(batch, batch->captures.items[at], progress);
    /* Only the caller's thread hears of a cancellation, so it listens until the others are done. */
    while (is_caller && batch->done < batch->captures.count && tell_caller(batch, "", 0, 0))
        nanosleep(&(struct timespec){.tv_nsec = POLL_NS}, NULL);
}

/* With a last part that names it, which "." and a closing slash do not. The caller frees it. */
static char *named_path(const char *path) {
    size_t length = strlen(path);
    while (length > 1 && path[length - 1] == '/')
        length--;
    char *named = strndup(path, length);
    if (!named || (strcmp(path_name(named), ".") != 0 && strcmp(path_name(named), "..") != 0))
        return named;
    free(named);
    return realpath(path, NULL);
}

opscope_error *opscope_analyse(const char *path, const struct opscope_analyse_options *given) {
    struct batch batch = {.reporting = PTHREAD_MUTEX_INITIALIZER};
    RETURN_IF_ERROR(sized_read_options(&batch.options, sizeof batch.options, given));
    RETURN_IF_ERROR(sized_read_options(&batch.open, sizeof batch.open, batch.options.open));
    char *named = named_path(path);
    if (!named)
        return error_system(errno, "cannot read %s", path);
    batch.path = named;
    opscope_error *error = read_find_profiles(named, &batch.captures);
    size_t jobs = batch.options.jobs ? batch.options.jobs : DEFAULT_JOBS;
    if (!error)
        workers_run(jobs < batch.captures.count ? jobs : batch.captures.count, work, &batch);
    paths_free(&batch.captures);
    free(named);
    return !error && batch.is_cancelled ? error_new(ECANCELED, "interrupted") : error;
}
