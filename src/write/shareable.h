/* What may go into files that people pass on. An exception's text can hold a password or a sample
 * of the data, so they get only its type. */
#ifndef WRITE_SHAREABLE_H
#define WRITE_SHAREABLE_H

#include "model/model.h"

/* The entry's JSON. If it is not the model's own text, it is in `scratch`, which is overwritten. */
struct text shareable_metadata(const struct model *model, struct metadata entry,
                               struct buffer *scratch);
/* The start of that one of the model's warnings, or all of it. */
struct text shareable_warning(const struct model *model, size_t index);

#endif
