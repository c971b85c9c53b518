/* Decoding a stream on a second core. It gets a decoder and a model of its own, in which it may
 * warn and count, so that the two threads share nothing that either of them changes. */
#ifndef READ_CANN_DECODE_WORKER_H
#define READ_CANN_DECODE_WORKER_H

#include "read/cann/decoder.h"

#include <pthread.h>

struct decode_worker {
    struct cann cann; /* it has no dictionaries, lanes or pools, but those that its work makes */
    struct model model;
    /* Private: */
    void (*work)(struct cann *cann, void *context);
    void *context;
    pthread_t thread;
    bool has_thread;
};

static inline bool decode_worker_is_worthwhile(const struct cann *cann) {
    return cann->bytes_in_all > 1 << 20;
}

void decode_worker_open(struct decode_worker *worker, const struct cann *cann);
/* Opens it and starts the work, which is left for decode_worker_close() if no core is free. */
void decode_worker_start(struct decode_worker *worker, const struct cann *cann,
                         void (*work)(struct cann *cann, void *context), void *context);
/* Waits for the work, and passes its warnings and counts on. What it built stays in `worker->cann`
 * for the caller to take. */
void decode_worker_close(struct decode_worker *worker, struct cann *cann);

/* Closes one that has no work, and forgets its warnings and counts. */
void decode_worker_discard(struct decode_worker *worker, struct cann *cann);

#endif
