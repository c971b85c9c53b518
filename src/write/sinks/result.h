/* Rows that are kept in memory, in Arrow's layout. */
#ifndef WRITE_SINKS_RESULT_H
#define WRITE_SINKS_RESULT_H

#include "write/sinks/sinks.h"

#include <stdatomic.h>

struct result_column {
    char *name;
    enum value_type type;
    size_t count, capacity, null_count;
    uint8_t *validity; /* a bit for each row */
    /* By row: the integer, the bits of the real, or where the text starts in `texts`. Texts have
     * one more, for the end of the last. */
    int64_t *words;
    struct buffer texts;
};

struct opscope_result {
    atomic_size_t references; /* the caller's, and one for each Arrow object */
    size_t width;             /* at least 1 */
    struct result_column columns[];
};

#endif
