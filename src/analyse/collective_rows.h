/* A profile's collectives, from whichever of its parts tells most about them. */
#ifndef ANALYSE_COLLECTIVE_ROWS_H
#define ANALYSE_COLLECTIVE_ROWS_H

#include "model/model.h"

enum collective_source {
    FROM_TRANSFER, /* the vendor's analysis */
    FROM_KERNEL,
    FROM_HOST,
    FROM_CALL, /* it ran where nothing was recorded, and only its call is known */
};

struct collective_row {
    struct text operation;
    int64_t start, end;
    int64_t step, sequence;    /* numbers, or -1 */
    int64_t ordinal;           /* in its group, for a `sequence` that its backend did not give */
    int64_t bytes, group_size; /* 0 if not known */
    uint32_t group, pid;
    uint32_t task, range; /* its kernel and its operator, or NO_ROW */
    enum collective_source source;
};

struct collective_rows {
    struct collective_row *items; /* in order of start */
    size_t count, capacity;
    bool uses_device; /* the host handed some to a backend that does not work on the host */
};

/* It only reads the model. Free the items even if this fails for lack of memory. */
bool collective_rows_make(const struct model *model, struct collective_rows *rows);

/* One of allreduce, allgather, reducescatter, alltoall, barrier, broadcast, reduce, gather,
 * scatter, sendrecv, send and recv; or NULL. */
const char *operation_named(struct text name);
bool operation_is_point_to_point(struct text operation);
/* Whether no member can finish it before all have begun. */
bool operation_synchronises(struct text operation);

#endif
