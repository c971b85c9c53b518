/* Sorting what a builder has added into the model's order. False if there is no memory. */
#ifndef MODEL_ORDER_H
#define MODEL_ORDER_H

#include "model/build.h"

bool order_ranges(const struct builder *builder);
bool order_calls(const struct builder *builder);

#endif
