/* The graph engine's allocations and releases, from raw records or from CANN's database. */
#ifndef READ_CANN_ENGINE_MEMORY_H
#define READ_CANN_ENGINE_MEMORY_H

#include "model/model.h"

struct engine_event {
    int64_t time, bytes;
    int64_t allocated, reserved; /* the totals after it */
    uint64_t address;
    uint32_t name; /* its operator's, from engine_block_name() */
    struct opscope_device device;
    bool is_release;
};

uint32_t engine_block_name(struct model *model, struct text operator_name, struct buffer *scratch);
/* Adds a row of usage, and opens a block or closes the operator's latest at that address. `latest`
 * starts empty, and is kept from one event to the next. */
void engine_add_event(struct model *model, struct map *latest, const struct engine_event *event);

#endif
