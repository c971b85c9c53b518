#include "write/sinks/result.h"

#include <stdlib.h>

static struct value read_cell(const struct result_column *column, size_t row) {
    const int64_t *word = &column->words[row];
    if (!(column->validity[row / 8] >> row % 8 & 1))
        return NULL_VALUE;
    if (column->type != VALUE_TEXT)
        return (struct value){column->type, .as.integer = *word};
    return text_value(
        (struct text){buffer_text(&column->texts).bytes + *word, (size_t)(word[1] - *word)});
}

/* Takes a value of the column's type, or of a narrower one. */
static inline int64_t make_word(struct result_column *column, enum value_type type,
                                struct value value) {
    if (type == VALUE_REAL && value.type == VALUE_INTEGER)
        value = real_value((double)value.as.integer);
    if (type != VALUE_TEXT)
        return value.type ? value.as.integer : 0;
    size_t start = column->texts.length;
    if (value.type)
        value_add(&column->texts, value);
    return (int64_t)start;
}

/* SQL tells a column's type only by its values. */
static void widen(struct result_column *column, enum value_type type, size_t count) {
    for (size_t row = 0; column->has_values && row < count; row++)
        column->words[row] = make_word(column, type, read_cell(column, row));
    column->type = type;
}

static bool grow(opscope_result *result) {
    size_t capacity = result->capacity ? result->capacity * 4 : 64;
    for (size_t at = 0; at < result->width; at++) {
        struct result_column *column = &result->columns[at];
        if (!array_resize(&column->words, capacity + 1, sizeof *column->words) ||
            !array_resize(&column->validity, capacity / 8, 1))
            return false;
    }
    result->capacity = capacity;
    return true;
}

static bool add_row(opscope_result *result, const struct value *cells) {
    if (result->count == result->capacity && !grow(result))
        return false;
    size_t row = result->count++;
    bool has_failed = false;
    for (size_t at = 0; at < result->width; at++) {
        struct result_column *column = &result->columns[at];
        bool is_known = cells[at].type != VALUE_NULL;
        if (UNLIKELY(cells[at].type > column->type || (is_known && !column->has_values)))
            widen(column, cells[at].type, row);
        column->has_values |= is_known;
        column->null_count += !is_known;
        column->validity[row / 8] =
            (uint8_t)((row % 8 ? column->validity[row / 8] : 0) | is_known << row % 8);
        column->words[row] = make_word(column, column->type, cells[at]);
        has_failed |= column->texts.failed;
    }
    return !has_failed;
}

opscope_error *sink_result(struct rows *rows, opscope_result **made) {
    opscope_result *result = calloc(1, sizeof *result + rows->width * sizeof *result->columns);
    if (!result)
        return rows->close(rows, error_no_memory());
    result->references = 1;
    result->width = rows->width;
    bool has_memory = grow(result);
    for (size_t at = 0; at < rows->width; at++) {
        result->columns[at].type = rows->fields[at].type;
        has_memory &= (result->columns[at].name = strdup(rows->fields[at].name)) != NULL;
    }
    while (has_memory && rows->next(rows))
        has_memory = add_row(result, rows->cells);
    for (size_t at = 0; has_memory && at < result->width; at++)
        result->columns[at].words[result->count] = (int64_t)result->columns[at].texts.length;
    opscope_error *error = rows->close(rows, has_memory ? NULL : error_no_memory());
    if (error)
        opscope_result_close(result);
    else
        *made = result;
    return error;
}

size_t opscope_result_rows(const opscope_result *result) {
    return result->count;
}

const char *opscope_result_column(const opscope_result *result, size_t column) {
    return column < result->width ? result->columns[column].name : NULL;
}

struct opscope_cell opscope_result_cell(const opscope_result *result, size_t row, size_t column) {
    bool is_inside = row < result->count && column < result->width;
    struct value value = is_inside ? read_cell(&result->columns[column], row) : NULL_VALUE;
    return (struct opscope_cell){value.type, value.type == VALUE_INTEGER ? value.as.integer : 0,
                                 value.type == VALUE_REAL ? value.as.real : 0,
                                 value.type == VALUE_TEXT ? value.as.text : NULL,
                                 (size_t)value.length};
}

void opscope_result_close(opscope_result *result) {
    if (!result || --result->references)
        return;
    for (size_t at = 0; at < result->width; at++) {
        struct result_column *column = &result->columns[at];
        free(column->name);
        free(column->validity);
        free(column->words);
        buffer_free(&column->texts);
    }
    free(result);
}
