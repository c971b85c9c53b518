#include "read/cann/aside.h"

#include "base/shortage.h"
#include "base/workers.h"

void aside_open(struct aside *aside, const struct cann *cann) {
    *aside = (struct aside){
        .cann = {.model = &aside->model, .has_wide_streams = cann->has_wide_streams}};
    opscope_error *error = model_init(&aside->model);
    aside->model.out_of_memory = error;
    opscope_error_free(error);
}

static void *run_work(void *argument) {
    struct aside *aside = argument;
    unsigned mark = shortage_mark();
    aside->work(&aside->cann, aside->context);
    cann_allocated(&aside->cann, shortage_mark() == mark);
    return NULL;
}

void aside_start(struct aside *aside, const struct cann *cann,
                 void (*work)(struct cann *cann, void *context), void *context) {
    aside_open(aside, cann);
    aside->work = work;
    aside->context = context;
    aside->has_thread = aside_is_worthwhile(cann) && workers_free_cores() > 1 &&
                        workers_start_thread(&aside->thread, run_work, aside);
}

void aside_close(struct aside *aside, struct cann *cann) {
    if (aside->has_thread)
        pthread_join(aside->thread, NULL);
    else if (aside->work && !cann_has_stopped(cann))
        run_work(aside);
    const struct model *own = &aside->model;
    for (size_t at = 0; at < HEALTH_COUNT; at++)
        cann->model->health[at] += own->health[at];
    for (size_t at = 0; at < own->warnings.count && !own->out_of_memory; at++)
        model_warn(cann->model, "%s", model_text(own, own->warnings.items[at]).bytes);
    cann->has_lost_tasks |= aside->cann.has_lost_tasks;
    cann->bytes_read += aside->cann.bytes_read;
    aside_discard(aside, cann);
}

void aside_discard(struct aside *aside, struct cann *cann) {
    cann_allocated(cann, !aside->model.out_of_memory);
    buffer_free(&aside->cann.scratch);
    model_free(&aside->model);
}
