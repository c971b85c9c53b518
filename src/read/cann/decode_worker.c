#include "read/cann/decode_worker.h"

#include "base/out_of_memory.h"
#include "base/workers.h"

void decode_worker_open(struct decode_worker *worker, const struct cann *cann) {
    *worker = (struct decode_worker){
        .cann = {.model = &worker->model, .has_wide_streams = cann->has_wide_streams}};
    opscope_error *error = model_init(&worker->model);
    worker->model.out_of_memory = error;
    opscope_error_free(error);
}

static void *run_work(void *argument) {
    struct decode_worker *worker = argument;
    unsigned mark = out_of_memory_mark();
    worker->work(&worker->cann, worker->context);
    cann_allocated(&worker->cann, out_of_memory_mark() == mark);
    return NULL;
}

void decode_worker_start(struct decode_worker *worker, const struct cann *cann,
                         void (*work)(struct cann *cann, void *context), void *context) {
    decode_worker_open(worker, cann);
    worker->work = work;
    worker->context = context;
    worker->has_thread = decode_worker_is_worthwhile(cann) && workers_free_cores() > 1 &&
                         workers_start_thread(&worker->thread, run_work, worker);
}

void decode_worker_close(struct decode_worker *worker, struct cann *cann) {
    if (worker->has_thread)
        pthread_join(worker->thread, NULL);
    else if (worker->work && !cann_has_stopped(cann))
        run_work(worker);
    const struct model *own = &worker->model;
    for (size_t at = 0; at < HEALTH_COUNT; at++)
        cann->model->health[at] += own->health[at];
    for (size_t at = 0; at < own->warnings.count && !own->out_of_memory; at++)
        model_warn(cann->model, "%s", model_text(own, own->warnings.items[at]).bytes);
    cann->has_lost_tasks |= worker->cann.has_lost_tasks;
    cann->bytes_read += worker->cann.bytes_read;
    decode_worker_discard(worker, cann);
}

void decode_worker_discard(struct decode_worker *worker, struct cann *cann) {
    cann_allocated(cann, !worker->model.out_of_memory);
    buffer_free(&worker->cann.scratch);
    model_free(&worker->model);
}
