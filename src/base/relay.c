#include "base/relay.h"

#include "base/workers.h"

#include <sched.h>

enum {
    YIELDS_BEFORE_SLEEP = 1000 /* about the time that a slot takes */
};

/* Two threads that wake each other for every slot end up taking turns on one core. */
static void await_change(struct relay *relay, int *yields) {
    if (++*yields > YIELDS_BEFORE_SLEEP) {
        pthread_cond_wait(&relay->change, &relay->lock);
        return;
    }
    pthread_mutex_unlock(&relay->lock);
    sched_yield();
    pthread_mutex_lock(&relay->lock);
}

static void *run_filler(void *argument) {
    struct relay *relay = argument;
    relay->fill(relay->context);
    pthread_mutex_lock(&relay->lock);
    relay->is_finished = true;
    pthread_cond_signal(&relay->change);
    pthread_mutex_unlock(&relay->lock);
    return NULL;
}

static void empty_all(struct relay *relay) {
    int yields = 0;
    pthread_mutex_lock(&relay->lock);
    while (!relay->is_stopped && (relay->emptied < relay->filled || !relay->is_finished)) {
        if (relay->emptied == relay->filled) {
            await_change(relay, &yields);
            continue;
        }
        yields = 0;
        pthread_mutex_unlock(&relay->lock);
        bool goes_on = relay->empty(relay->context, relay->emptied % RELAY_SLOTS);
        pthread_mutex_lock(&relay->lock);
        relay->emptied++;
        relay->is_stopped = !goes_on;
        pthread_cond_signal(&relay->change);
    }
    pthread_mutex_unlock(&relay->lock);
}

void relay_run(struct relay *relay, bool is_worthwhile) {
    pthread_t filler;
    pthread_mutex_init(&relay->lock, NULL);
    pthread_cond_init(&relay->change, NULL);
    relay->has_thread = is_worthwhile && workers_free_cores() > 1;
    if (relay->has_thread && workers_start_thread(&filler, run_filler, relay)) {
        empty_all(relay);
        pthread_join(filler, NULL);
    } else {
        relay->has_thread = false;
        relay->fill(relay->context);
    }
    pthread_cond_destroy(&relay->change);
    pthread_mutex_destroy(&relay->lock);
}

bool relay_pass(struct relay *relay) {
    if (!relay->has_thread) {
        relay->is_stopped = relay->is_stopped || !relay->empty(relay->context, 0);
        return !relay->is_stopped;
    }
    pthread_mutex_lock(&relay->lock);
    relay->filled++;
    pthread_cond_signal(&relay->change);
    for (int yields = 0; !relay->is_stopped && relay->filled - relay->emptied >= RELAY_SLOTS;)
        await_change(relay, &yields);
    bool goes_on = !relay->is_stopped;
    pthread_mutex_unlock(&relay->lock);
    return goes_on;
}
