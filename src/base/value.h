/* The content of one cell of a table. */
#ifndef BASE_VALUE_H
#define BASE_VALUE_H

#include "base/text.h"

#include <stdint.h>

enum value_type {
    VALUE_NULL,
    VALUE_INTEGER,
    VALUE_REAL,
    VALUE_TEXT,
};

struct value {
    enum value_type type;
    int length;
    union {
        int64_t integer;
        double real;
        const char *text; /* borrowed */
    } as;
};

/* As SQL has it. */
static inline const char *value_type_name(enum value_type type) {
    return type == VALUE_INTEGER ? "INTEGER" : type == VALUE_REAL ? "REAL" : "TEXT";
}

#define NULL_VALUE ((struct value){0})

static inline struct value integer_value(int64_t integer) {
    return (struct value){.type = VALUE_INTEGER, .as.integer = integer};
}

static inline struct value integer_if(bool is_known, int64_t integer) {
    return is_known ? integer_value(integer) : NULL_VALUE;
}

static inline struct value real_value(double real) {
    return (struct value){.type = VALUE_REAL, .as.real = real};
}

static inline struct value text_value(struct text text) {
    return (struct value){VALUE_TEXT, text.length < INT32_MAX ? (int)text.length : INT32_MAX,
                          .as.text = text.bytes};
}

static inline struct value text_unless_empty(struct text text) {
    return text.length ? text_value(text) : NULL_VALUE;
}

static inline struct text value_text(struct value value) {
    return (struct text){value.as.text, (size_t)value.length};
}

#endif
