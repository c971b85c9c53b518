/* Writing and checking JSON. All text is valid UTF-8 by the time it gets here. */
#ifndef CODEC_JSON_H
#define CODEC_JSON_H

#include "base/buffer.h"
#include "base/error.h"

/* With its quotes. */
void json_add_string(struct buffer *out, struct text text);
/* Whether `text` is exactly one JSON value, nested no deeper than LIMIT_NESTING. */
bool json_is_valid(struct text text);
/* Takes `rest` up to and with its next bracket or brace outside a string, and returns that; or 0.
 * It checks nothing, and so serves for damaged text. */
char json_take_bracket(struct text *rest);
/* Tells a file that nests too deeply from one that is damaged. */
opscope_error *json_check_nesting(struct text text, const char *path);

#endif
