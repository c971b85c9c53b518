#include "write/sinks/result.h"

#include "base/parallel_for.h"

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
    if (LIKELY(value.type == VALUE_TEXT))
        buffer_add_text(&column->texts, value_text(value));
    else if (value.type)
        value_add(&column->texts, value);
    return (int64_t)start;
}

/* SQL tells a column's type only by its values. */
static void widen(struct result_column *column, enum value_type type, size_t count) {
    for (size_t row = 0; row < count; row++)
        column->words[row] = make_word(column, type, read_cell(column, row));
    column->type = type;
}

/* The first arrays are zeroed, which stands for the NULLs so far and touches no memory. */
static bool grow(struct result_column *column, size_t capacity) {
    column->capacity = capacity;
    if (column->words)
        return array_resize(&column->words, capacity + 1, sizeof *column->words) &&
               array_resize(&column->validity, capacity / 8 + 1, 1);
    column->words = array_new(capacity + 1, sizeof *column->words);
    column->validity = array_new(capacity / 8 + 1, 1);
    return column->words && column->validity;
}

static inline bool add_cell(struct result_column *column, struct value cell, size_t most) {
    size_t row = column->count++;
    bool is_known = cell.type != VALUE_NULL, is_first = !column->words;
    column->null_count += !is_known;
    if (is_first && !is_known)
        return true;
    if (UNLIKELY(is_first || row == column->capacity) && !grow(column, most ? most : row * 4 + 64))
        return false;
    if (UNLIKELY(is_first || cell.type > column->type))
        widen(column, cell.type, is_first ? 0 : row);
    column->validity[row / 8] =
        (uint8_t)((row % 8 ? column->validity[row / 8] : 0) | is_known << row % 8);
    column->words[row] = make_word(column, column->type, cell);
    return !column->texts.failed;
}

/* Closes the rows. */
static opscope_error *fill(struct result_column *columns, struct rows *rows) {
    bool has_memory = true;
    size_t width = rows->width;
    for (size_t at = 0; has_memory && at < width; at++) {
        columns[at].type = rows->fields[at].type;
        has_memory = (columns[at].name = strdup(rows->fields[at].name)) != NULL;
    }
    while (has_memory && rows->next(rows))
        for (size_t at = 0; has_memory && at < width; at++)
            has_memory = add_cell(&columns[at], rows->cells[at], rows->most);
    for (size_t at = 0; has_memory && at < width; at++)
        if ((has_memory = columns[at].words || grow(&columns[at], columns[at].count)))
            columns[at].words[columns[at].count] = (int64_t)columns[at].texts.length;
    return rows->close(rows, has_memory ? NULL : error_no_memory());
}

static opscope_result *new_result(size_t width) {
    opscope_result *result = calloc(1, sizeof *result + width * sizeof *result->columns);
    if (result) {
        result->references = 1;
        result->width = width;
    }
    return result;
}

static opscope_error *hand_over(opscope_result *result, opscope_error *error,
                                opscope_result **made) {
    if (error)
        opscope_result_close(result);
    else
        *made = result;
    return error;
}

opscope_error *sink_result(struct rows *rows, opscope_result **made) {
    opscope_result *result = new_result(rows->width);
    return hand_over(
        result, result ? fill(result->columns, rows) : rows->close(rows, error_no_memory()), made);
}

struct filling {
    opscope_result *result;
    struct rows **columns;
    _Atomic bool has_failed;
};

static void fill_column(void *context, size_t at, struct opscope_progress progress) {
    struct filling *filling = context;
    struct result_column own = {0}; /* neighbours share a cache line */
    opscope_error *error = fill(&own, filling->columns[at]);
    filling->result->columns[at] = own;
    filling->columns[at] = NULL;
    filling->has_failed |= error != NULL;
    opscope_error_free(error);
}

opscope_error *sink_columns(struct rows **columns, size_t width,
                            const struct opscope_progress *progress, opscope_result **made) {
    struct filling filling = {new_result(width), .columns = columns};
    for (size_t at = 0; at < width; at++)
        filling.has_failed |= !columns[at];
    struct jobs jobs = {.count = width,
                        .most_at_once = width,
                        .stage = "columns",
                        .run = fill_column,
                        .context = &filling};
    jobs.progress = progress ? *progress : jobs.progress;
    opscope_error *error =
        filling.result && !filling.has_failed ? parallel_for(&jobs) : error_no_memory();
    for (size_t at = 0; at < width; at++)
        error = columns[at] ? columns[at]->close(columns[at], error) : error;
    return hand_over(filling.result, !error && filling.has_failed ? error_no_memory() : error,
                     made);
}

size_t opscope_result_rows(const opscope_result *result) {
    return result->columns[0].count;
}

const char *opscope_result_column(const opscope_result *result, size_t column) {
    return column < result->width ? result->columns[column].name : NULL;
}

struct opscope_cell opscope_result_cell(const opscope_result *result, size_t row, size_t column) {
    bool is_inside = row < opscope_result_rows(result) && column < result->width;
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
