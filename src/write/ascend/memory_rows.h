/* Making the rows of the memory tables from memory events and from the rows that were supplied. */
#ifndef WRITE_ASCEND_MEMORY_ROWS_H
#define WRITE_ASCEND_MEMORY_ROWS_H

#include "write/ascend/ascend.h"

static inline size_t block_rows_places(const struct model *model) {
    return model->memory.count + model->blocks.count;
}

/* False if the place has no row. */
bool block_rows_get(const struct model *model, size_t place, struct block_row *row);

/* Fills the sheet's `order` with the places of the process's rows, and then of all others in order
 * of time. False if there is no memory. */
bool usage_rows_list(struct sheet *sheet);
/* Returns how many rows the place has: on Ascend, a row is followed by that of both allocators. */
size_t usage_rows_get(const struct sheet *sheet, size_t place, struct usage_row found[2]);

bool memory_rows_have_blocks(const struct model *model);
bool memory_rows_have_usage(const struct model *model);

#endif
