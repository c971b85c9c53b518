/* Getting each profile's summary, on as many threads as the cores and the memory allow. */
#include "base/manifest.h"
#include "base/out_of_memory.h"
#include "base/parallel_for.h"
#include "cluster/cluster.h"
#include "codec/input.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum {
    POLL_NS = 1000000
};

struct outcome {
    struct buffer summary;
    opscope_error *error;
};

struct gathering {
    const opscope_cluster *cluster;
    struct outcome *outcomes;
    uint64_t max_memory;
    atomic_uint_least64_t memory_in_flight;
    _Atomic(opscope_error *) write_error; /* the first */
    pthread_mutex_t moving;               /* held for the next two */
    size_t moved;                         /* files that were in the summaries' way */
    char earlier[PATH_MAX];
};

char *cluster_summary_path(const char *folder, const char *profile) {
    /* Ranks' files may have the same name in different folders. */
    char whole[PATH_MAX];
    struct text known = text_of(realpath(profile, whole) ? whole : profile);
    return string_printf("%s/%.100s.%016" PRIx64 ".summary", folder, path_name(known.bytes),
                         hash_bytes(known.bytes, known.length));
}

enum summary_state cluster_read_summary(const char *path, struct fingerprint fingerprint,
                                        struct buffer *text) {
    struct stat status;
    if (lstat(path, &status) != 0)
        return SUMMARY_OUTDATED;
    opscope_error *error = input_read_file(path, text);
    enum summary_state state =
        error                                                                   ? SUMMARY_FOREIGN
        : rank_file_is_current(buffer_text(text), fingerprint)                  ? SUMMARY_CURRENT
        : S_ISREG(status.st_mode) && rank_file_is_as_written(buffer_text(text)) ? SUMMARY_OUTDATED
                                                                                : SUMMARY_FOREIGN;
    opscope_error_free(error);
    text->length = state == SUMMARY_CURRENT ? text->length : 0;
    return state;
}

/* One profile is always let in, however large it is. False if the work was cancelled. */
static bool reserve(struct gathering *gathering, uint64_t memory,
                    const struct opscope_progress *progress) {
    for (;;) {
        uint64_t taken = gathering->memory_in_flight;
        if (taken && taken + memory > gathering->max_memory) {
            nanosleep(&(struct timespec){.tv_nsec = POLL_NS}, NULL);
            if (!progress->report(progress->context, "", 0, 0))
                return false;
        } else if (atomic_compare_exchange_weak(&gathering->memory_in_flight, &taken,
                                                taken + memory)) {
            return true;
        }
    }
}

static opscope_error *move_to_earlier(struct gathering *gathering, const char *path) {
    pthread_mutex_lock(&gathering->moving);
    opscope_error *error =
        gathering->moved
            ? NULL
            : earlier_folder_create(gathering->cluster->options.summaries, gathering->earlier);
    char *target = error ? NULL : path_join(gathering->earlier, path_name(path));
    if (!error && (!target || rename(path, target) != 0))
        error = target ? error_system(errno, "cannot move %s", path) : error_no_memory();
    gathering->moved += !error;
    pthread_mutex_unlock(&gathering->moving);
    free(target);
    return error;
}

static void keep(struct gathering *gathering, const char *path, enum summary_state state,
                 struct text summary) {
    struct output_file file;
    opscope_error *error = state == SUMMARY_FOREIGN ? move_to_earlier(gathering, path) : NULL;
    opscope_error *none = NULL;
    if (!error)
        error = output_open(&file, path);
    if (!error)
        error = output_close(&file, output_write(&file, summary.bytes, summary.length));
    if (error && !atomic_compare_exchange_strong(&gathering->write_error, &none, error))
        opscope_error_free(error);
}

static void gather_one(void *context, size_t at, struct opscope_progress progress) {
    struct gathering *gathering = context;
    const struct opscope_cluster_options *options = &gathering->cluster->options;
    const char *profile = gathering->cluster->profiles.items[at];
    struct outcome *outcome = &gathering->outcomes[at];
    struct opscope_open_options open = gathering->cluster->open;
    open.progress = progress;
    struct fingerprint fingerprint = rank_fingerprint(profile, &open);
    char *kept = options->summaries ? cluster_summary_path(options->summaries, profile) : NULL;
    unsigned mark = out_of_memory_mark();
    enum summary_state state =
        kept ? cluster_read_summary(kept, fingerprint, &outcome->summary) : SUMMARY_OUTDATED;
    if (state != SUMMARY_CURRENT && reserve(gathering, fingerprint.memory, &progress)) {
        outcome->error = out_of_memory_check(
            mark,
            rank_summarise(profile, &open, gathering->cluster->chosen_steps, &outcome->summary),
            "read", profile);
        gathering->memory_in_flight -= fingerprint.memory;
        if (kept && !outcome->error)
            keep(gathering, kept, state, buffer_text(&outcome->summary));
    }
    /* All summaries are held at once, so none keeps spare room. */
    if (array_resize(&outcome->summary.bytes, outcome->summary.length, 1))
        outcome->summary.capacity = outcome->summary.length;
    free(kept);
}

static void take_outcome(opscope_cluster *cluster, const char *path,
                         const struct outcome *outcome) {
    if (outcome->error) {
        uint32_t reason = cluster_say(cluster, "%s", opscope_error_message(outcome->error));
        CLUSTER_PUSH(cluster, skipped, (struct skipped){path, reason});
        return;
    }
    size_t first = cluster->ranks.count;
    cluster->out_of_memory |=
        !rank_file_read(buffer_text(&outcome->summary), &cluster->texts, &cluster->ranks);
    for (size_t row = first; row < cluster->ranks.count; row++)
        cluster->ranks.items[row].path = path;
}

opscope_error *cluster_gather(opscope_cluster *cluster) {
    const struct opscope_cluster_options *options = &cluster->options;
    size_t count = cluster->profiles.count;
    if (options->summaries)
        RETURN_IF_ERROR(folder_create_writable(options->summaries));
    uint64_t machine = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    struct gathering gathering = {.cluster = cluster,
                                  .moving = PTHREAD_MUTEX_INITIALIZER,
                                  .outcomes = array_new(count, sizeof(struct outcome)),
                                  .max_memory =
                                      options->max_memory ? options->max_memory : machine / 2};
    if (!gathering.outcomes)
        return error_no_memory();
    opscope_error *cancellation = parallel_for(&(struct jobs){
        .count = count,
        .most_at_once = options->jobs ? options->jobs : count,
        .progress = cluster->open.progress,
        .stage = "ranks",
        .run = gather_one,
        .context = &gathering,
    });
    for (size_t at = 0; at < count; at++) {
        if (!cancellation)
            take_outcome(cluster, cluster->profiles.items[at], &gathering.outcomes[at]);
        buffer_free(&gathering.outcomes[at].summary);
        opscope_error_free(gathering.outcomes[at].error);
    }
    free(gathering.outcomes);
    if (gathering.moved)
        CLUSTER_WARN(cluster, "%zu %s moved to %s, as opscope did not write %s", gathering.moved,
                     plural(gathering.moved, "file was", "files were"), gathering.earlier,
                     plural(gathering.moved, "it as a summary", "them as summaries"));
    if (gathering.write_error)
        CLUSTER_WARN(cluster, "not all summaries were kept: %s",
                     opscope_error_message(gathering.write_error));
    opscope_error_free(gathering.write_error);
    return cancellation;
}
