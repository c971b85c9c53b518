/* The memory of the graph engine and of the process, from raw records or from CANN's database. */
#ifndef READ_CANN_ENGINE_MEMORY_H
#define READ_CANN_ENGINE_MEMORY_H

#include "model/model.h"

#define MODULE_MEMORY_HEADERS "Device_id,Component,Timestamp(us),Total Reserved(MB),Device"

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
void process_add_usage(struct model *model, int64_t time, int64_t bytes,
                       struct opscope_device device);

#endif
