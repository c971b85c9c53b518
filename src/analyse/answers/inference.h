/* The iterations that generate tokens, by their kind and batch size. */
#ifndef ANALYSE_ANSWERS_INFERENCE_H
#define ANALYSE_ANSWERS_INFERENCE_H

#include "analyse/tables.h"

struct summary;

struct timed_iteration {
    const struct iteration *iteration;
    /* From when both it had begun and the one before it was finished, to when it was finished, on
     * the host and on the device. */
    int64_t duration;
    int64_t gap_work; /* the time of the gap after it, less its waits for the device; or -1 */
    int64_t device;   /* the summed time of its tasks */
};

struct iteration_group {
    uint8_t kind;
    bool is_total;              /* of all of its kind */
    int64_t batch_size, tokens; /* 0 if not known */
    int64_t count, sum, device;
    int64_t median, p90, p99;
    int64_t gap; /* the median, or -1 */
};

struct inference {
    ARRAY(struct timed_iteration) iterations; /* of one process, in the steps that count */
    ARRAY(struct iteration_group) groups;     /* each kind's total, and then its batch sizes */
    /* The host's, from the end of an iteration's model to an iteration that follows at once. */
    struct intervals gaps;
};

extern const struct listing inference_listing;

bool summarise_inference(struct summary *summary);
void inference_free(struct inference *inference);

#endif
