/* The rows of a table or of a query, one after another. Every sink takes them in this form. */
#ifndef MODEL_ROWS_H
#define MODEL_ROWS_H

#include "base/error.h"
#include "base/value.h"

struct field {
    const char *name;
    enum value_type type; /* VALUE_NULL if its cells may have any */
};

struct rows {
    size_t width;
    struct field *fields;
    struct value *cells; /* of the current row; texts are valid UTF-8, and last until the next */
    /* False after the last row, or after a failure. */
    bool (*next)(struct rows *rows);
    /* Frees all of it. Returns `error`, or if that is NULL what has failed. */
    opscope_error *(*close)(struct rows *rows, opscope_error *error);
    size_t most; /* there are no more rows than this; 0 if that is not known */
};

#endif
