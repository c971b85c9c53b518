/* Making the rows of the memory tables from memory events and from the rows that were supplied. */
#ifndef WRITE_ASCEND_MEMORY_ROWS_H
#define WRITE_ASCEND_MEMORY_ROWS_H

#include "model/model.h"

static inline size_t block_rows_places(const struct model *model) {
    return model->memory.count + model->blocks.count;
}

/* False if the place has no row. */
bool block_rows_get(const struct model *model, size_t place, struct block_row *row);

/* The process's rows, then all others in order of time. */
struct usage_rows {
    const struct model *model;
    /* An index counts the memory events first, then the supplied rows. */
    ARRAY(struct usage_place {
        uint32_t index;
        uint32_t other; /* the latest row of the allocator that is added to this one, or NO_ROW */
    })
    places;
};

/* Free `places.items` even if this fails for lack of memory. */
bool usage_rows_make(struct usage_rows *rows, const struct model *model);
/* Returns how many rows the place has: on Ascend, a row is followed by that of both allocators. */
size_t usage_rows_get(const struct usage_rows *rows, size_t place, struct usage_row found[2]);

bool memory_rows_have_blocks(const struct model *model);
bool memory_rows_have_usage(const struct model *model);

#endif
