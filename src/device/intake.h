/* The buffers that a vendor's library fills, and the gate between them and the capture.
 *
 * All of this may be called on any thread, and after the collector has stopped. */
#ifndef DEVICE_INTAKE_H
#define DEVICE_INTAKE_H

#include "record/device.h"

enum intake_state {
    INTAKE_CLOSED,  /* no buffers are lent */
    INTAKE_WARMING, /* they are lent, and what they bring is thrown away */
    INTAKE_OPEN,
};

/* Closing it frees the buffers, each as soon as it is back. */
void intake_set_state(enum intake_state state);
void intake_after_fork(void);

/* As CUPTI's and MSPTI's request callback. Each thread may fill a buffer, but none is given while
 * too many full ones are out. */
void intake_lend(uint8_t **buffer, size_t *size, size_t *record_limit);
/* The same for a library that cannot bear a refusal. It gets a surplus buffer instead. */
void intake_lend_always(uint8_t **buffer, size_t *size, size_t *record_limit);
/* Whether this lent buffer's records are to be thrown away, so that the backlog shrinks. */
bool intake_is_surplus(const uint8_t *buffer);

typedef void intake_decoder(struct device_stream *stream, uint8_t *buffer, size_t valid_bytes);
/* Has the records decoded if they are wanted, and takes the buffer back. It may be NULL. One that
 * an earlier user of the library lent is left alone. */
void intake_receive(uint8_t *buffer, size_t valid_bytes, intake_decoder *decode);
/* Does not wait, so it may be called under the vendor's locks. */
void intake_count_lost(uint64_t records);
/* Writes that count to the capture, as receiving a buffer also does. */
void intake_write_lost(void);

#endif
