/* Decoding the inputs of a stream's ranges. */
#ifndef READ_CAPTURE_INPUTS_H
#define READ_CAPTURE_INPUTS_H

#include "capture/payload.h"
#include "model/model.h"

/* One for each stream. Zero-initialise it. */
struct input_decoder {
    ARRAY(const char *) types;
    /* Most operators repeat earlier inputs, so each run of bytes is decoded only once. */
    struct pool encodings;
    ARRAY(uint32_t) lists; /* the model's id for each encoding */
};

/* Consumes the rest of the payload, and returns the id of the input list. */
uint32_t inputs_decode(struct input_decoder *decoder, struct payload *payload, struct model *model);
void input_decoder_free(struct input_decoder *decoder);

#endif
