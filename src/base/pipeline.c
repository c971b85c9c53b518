#include "base/pipeline.h"

#include "base/workers.h"

#include <sched.h>

enum {
    YIELDS_BEFORE_SLEEP = 1000 /* about the time that a slot takes */
};

/* Two threads that wake each other for every slot end up taking turns on one core. */
static void await_change(struct pipeline *pipeline, int *yields) {
    if (++*yields > YIELDS_BEFORE_SLEEP) {
        pthread_cond_wait(&pipeline->change, &pipeline->lock);
        return;
    }
    pthread_mutex_unlock(&pipeline->lock);
    sched_yield();
    pthread_mutex_lock(&pipeline->lock);
}

static void *run_producer(void *argument) {
    struct pipeline *pipeline = argument;
    pipeline->fill(pipeline->context);
    pthread_mutex_lock(&pipeline->lock);
    pipeline->is_finished = true;
    pthread_cond_signal(&pipeline->change);
    pthread_mutex_unlock(&pipeline->lock);
    return NULL;
}

static void consume_all(struct pipeline *pipeline) {
    int yields = 0;
    pthread_mutex_lock(&pipeline->lock);
    while (!pipeline->is_stopped &&
           (pipeline->emptied < pipeline->filled || !pipeline->is_finished)) {
        if (pipeline->emptied == pipeline->filled) {
            await_change(pipeline, &yields);
            continue;
        }
        yields = 0;
        pthread_mutex_unlock(&pipeline->lock);
        bool continues = pipeline->empty(pipeline->context, pipeline->emptied % PIPELINE_SLOTS);
        pthread_mutex_lock(&pipeline->lock);
        pipeline->emptied++;
        pipeline->is_stopped = !continues;
        pthread_cond_signal(&pipeline->change);
    }
    pthread_mutex_unlock(&pipeline->lock);
}

void pipeline_run(struct pipeline *pipeline, bool is_worthwhile) {
    pthread_t producer;
    pthread_mutex_init(&pipeline->lock, NULL);
    pthread_cond_init(&pipeline->change, NULL);
    pipeline->has_thread = is_worthwhile && workers_free_cores() > 1;
    if (pipeline->has_thread && workers_start_thread(&producer, run_producer, pipeline)) {
        consume_all(pipeline);
        pthread_join(producer, NULL);
    } else {
        pipeline->has_thread = false;
        pipeline->fill(pipeline->context);
    }
    pthread_cond_destroy(&pipeline->change);
    pthread_mutex_destroy(&pipeline->lock);
}

bool pipeline_pass(struct pipeline *pipeline) {
    if (!pipeline->has_thread) {
        pipeline->is_stopped = pipeline->is_stopped || !pipeline->empty(pipeline->context, 0);
        return !pipeline->is_stopped;
    }
    pthread_mutex_lock(&pipeline->lock);
    pipeline->filled++;
    pthread_cond_signal(&pipeline->change);
    for (int yields = 0;
         !pipeline->is_stopped && pipeline->filled - pipeline->emptied >= PIPELINE_SLOTS;)
        await_change(pipeline, &yields);
    bool continues = !pipeline->is_stopped;
    pthread_mutex_unlock(&pipeline->lock);
    return continues;
}
