/* Work in two stages that run side by side: one fills slots, and the other empties them in order.
 */
#ifndef BASE_PIPELINE_H
#define BASE_PIPELINE_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

enum {
    PIPELINE_SLOTS = 4
};

/* Set the first three members, and zero the rest. */
struct pipeline {
    void (*fill)(void *context);               /* calls pipeline_pass() after each slot */
    bool (*empty)(void *context, size_t slot); /* on the caller's thread; false ends the work */
    void *context;
    bool has_thread; /* else pipeline_pass() empties the slot itself, and it is always slot 0 */
    /* Private: */
    pthread_mutex_t lock;
    pthread_cond_t change;
    size_t filled, emptied;
    bool is_finished, is_stopped;
};

/* `fill` gets a thread of its own if that `is_worthwhile` and a core is free. */
void pipeline_run(struct pipeline *pipeline, bool is_worthwhile);
/* Hands the current slot over, and waits for a free one. False if the work has been ended. */
bool pipeline_pass(struct pipeline *pipeline);

/* The one to fill. */
static inline size_t pipeline_slot(const struct pipeline *pipeline) {
    return pipeline->filled % PIPELINE_SLOTS;
}

#endif
