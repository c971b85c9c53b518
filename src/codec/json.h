/* Writing and checking JSON. All text is valid UTF-8 by the time it gets here. */
#ifndef CODEC_JSON_H
#define CODEC_JSON_H

#include "base/buffer.h"

/* With its quotes. */
void json_add_string(struct buffer *out, struct text text);
/* Whether `text` is exactly one JSON value, nested no deeper than 256. */
bool json_is_valid(struct text text);

#endif
