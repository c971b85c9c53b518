/* Turning arbitrary bytes into valid UTF-8. */
#ifndef BASE_UTF8_H
#define BASE_UTF8_H

#include "base/buffer.h"

bool utf8_is_valid(struct text text);
/* Appends `text` with U+FFFD in place of each byte that is not part of a valid sequence. */
void utf8_add_repaired(struct buffer *out, struct text text);

#endif
