/* CANN's small text files, which may have been through an editor. */
#ifndef READ_CANN_LINES_H
#define READ_CANN_LINES_H

#include "codec/number.h"

/* Takes a line off `rest`, without the blanks at its ends. An empty one follows a CR LF. */
static inline struct text lines_take(struct text *rest) {
    struct text line = {rest->bytes, 0};
    while (line.length < rest->length && line.bytes[line.length] != '\n' &&
           line.bytes[line.length] != '\r')
        line.length++;
    *rest = text_after(*rest, line.length + (line.length < rest->length));
    return text_trim(line);
}

/* From the first line "key: value" of a log. */
static inline bool lines_find_number(struct text log, const char *key, int64_t *number) {
    while (log.length) {
        struct text line = lines_take(&log);
        if (text_is(text_take_item(&line, ':'), key))
            return line.bytes && number_read_integer(line, number);
    }
    return false;
}

#endif
