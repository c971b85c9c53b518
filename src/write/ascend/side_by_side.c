#include "write/ascend/side_by_side.h"

#include "base/workers.h"

#include <time.h>

enum {
    WAIT_NS = 1000 * 1000
};

struct job {
    const struct file_list *files;
    const struct opscope_export_options *options;
    size_t cores;

    pthread_mutex_t lock;
    size_t next;
    opscope_error *error; /* the first */
    /* What the second thread last reported: */
    const char *stage;
    uint64_t done, total;
    bool is_finished;
};

/* Returns whether the job goes on. */
static bool note_result(struct job *job, opscope_error *error) {
    pthread_mutex_lock(&job->lock);
    if (job->error)
        opscope_error_free(error);
    else
        job->error = error;
    bool goes_on = !job->error;
    pthread_mutex_unlock(&job->lock);
    return goes_on;
}

static size_t take_file(struct job *job) {
    pthread_mutex_lock(&job->lock);
    size_t index = job->next++;
    pthread_mutex_unlock(&job->lock);
    return index;
}

static void write_from(struct job *job, size_t index,
                       const struct opscope_export_options *options) {
    const struct file_list *files = job->files;
    while (index < files->count && note_result(job, files->write(files->context, index, options)))
        index = take_file(job);
}

static bool note_progress(void *context, const char *stage, uint64_t done, uint64_t total) {
    struct job *job = context;
    pthread_mutex_lock(&job->lock);
    job->stage = stage;
    job->done = done;
    job->total = total;
    bool goes_on = !job->error;
    pthread_mutex_unlock(&job->lock);
    return goes_on;
}

static void *write_beside(void *argument) {
    struct job *job = argument;
    struct opscope_export_options options = *job->options;
    options.progress = (struct opscope_progress){note_progress, job};
    workers_share_cores(job->cores);
    write_from(job, take_file(job), &options);
    pthread_mutex_lock(&job->lock);
    job->is_finished = true;
    pthread_mutex_unlock(&job->lock);
    return NULL;
}

/* The caller can still interrupt the last file. */
static void pipeline_progress(struct job *job) {
    for (uint64_t reported = UINT64_MAX;; nanosleep(&(struct timespec){0, WAIT_NS}, NULL)) {
        pthread_mutex_lock(&job->lock);
        const char *stage = job->stage;
        uint64_t done = job->done, total = job->total;
        bool is_over = job->is_finished || job->error;
        pthread_mutex_unlock(&job->lock);
        if (is_over)
            return;
        if (stage && done != reported)
            note_result(job,
                        progress_report(&job->options->progress, stage, reported = done, total));
    }
}

opscope_error *write_side_by_side(const struct file_list *files,
                                  const struct opscope_export_options *options,
                                  bool is_worthwhile) {
    struct job job = {.files = files,
                      .options = options,
                      .cores = workers_free_cores(),
                      .lock = PTHREAD_MUTEX_INITIALIZER,
                      .next = 1};
    pthread_t thread;
    bool has_thread =
        is_worthwhile && job.cores > 1 && workers_start_thread(&thread, write_beside, &job);
    write_from(&job, 0, options);
    if (has_thread) {
        pipeline_progress(&job);
        pthread_join(thread, NULL);
    }
    pthread_mutex_destroy(&job.lock);
    return job.error;
}
