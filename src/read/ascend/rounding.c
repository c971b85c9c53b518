/* Finding the moments that a spreadsheet has rounded. A Unix time in microseconds has 16 digits
 * before its point. A spreadsheet keeps 15, and by default saves only the 6 that it shows. */
#include "base/hash.h"
#include "read/ascend/ascend.h"
#include "read/ascend/row.h"

#include <stdlib.h>

enum {
    LAST_KEPT_NS = 10000, /* the worth of the fifteenth digit */
    SIGNIFICANT_ROWS = 8, /* fewer may all end in 0 by chance */
    SHOWN_DIGITS = 11,    /* a longer number is shown with an exponent */
};

#define LEAST_WITH_16_DIGITS_NS INT64_C(1000000000000000000)

/* The power of ten that the last digit of a large number stands for; -1 without an exponent. */
static long last_place(struct text cell) {
    const char *exponent = strpbrk(cell.bytes, "eE"), *point = strchr(cell.bytes, '.');
    long power = exponent ? strtol(exponent + 1, NULL, 10) : 0;
    if (power < SHOWN_DIGITS)
        return -1;
    power -= point && point < exponent ? exponent - point - 1 : 0;
    return power > 0 ? power : 0;
}

void rounding_observe(struct rounding *column, struct text cell, size_t row) {
    char copy[64];
    int64_t time;
    if (cell.length >= sizeof copy || cell.bytes[cell.length - 1] == '\t')
        return; /* the tab has kept it a text */
    memcpy(copy, cell.bytes, cell.length);
    copy[cell.length] = 0;
    long place = last_place((struct text){copy, cell.length});
    if (place >= 0) {
        column->has_exact_exponent |= place == 0;
        column->exponent_row = column->exponent_row ? column->exponent_row : row;
    } else if (!column->has_last_digit && number_read_microseconds(cell, &time) &&
               time >= LEAST_WITH_16_DIGITS_NS) {
        column->has_last_digit = time % LAST_KEPT_NS != 0;
        if (!column->zeroed_row && time / LAST_KEPT_NS % 10)
            column->zeroed_row = row;
    }
}

/* Rows that agree in these cells ran one after the other. */
static uint64_t lane_of(const struct row *row) {
    static const char *const headers[] = {"Device_id",        "Stream ID", "stream_id",
                                          "Accelerator Core", "Task Type", "kernel_type"};
    uint64_t lane = 0;
    for (size_t at = 0; at < COUNT_OF(headers); at++) {
        struct text cell = row_text(row, headers[at]);
        lane = hash_word(lane) ^ hash_bytes(cell.bytes, cell.length);
    }
    return lane;
}

/* Moments that all end in 0 may be true. They are not if they make a task start just before the one
 * ahead of it has ended, or if they come at uneven times while the durations are finer. */
static bool has_lost_digits(const struct vendor_table *table, size_t first_row, size_t column) {
    static const char *const lengths[] = {"Duration(us)", "Task Duration(us)", "task_time(us)"};
    struct row row = {.table = table};
    size_t count = 0;
    int64_t last = 0, last_gap = 0, last_length = 0;
    uint64_t last_lane = 0;
    bool is_uneven = false, is_finer = false,
         is_task = vendor_table_column(table, "Size(KB)") == NO_ROW;
    while (row_next(&row)) {
        int64_t time, length = NO_FIGURE;
        if (row.index < first_row || !number_read_microseconds(row_cell(&row, column), &time) ||
            time < LEAST_WITH_16_DIGITS_NS)
            continue;
        for (size_t at = 0; at < COUNT_OF(lengths) && length == NO_FIGURE; at++)
            length = row_scaled(&row, lengths[at], 3);
        uint64_t lane = lane_of(&row);
        int64_t gap = time - last;
        if (is_task && count && lane == last_lane && gap >= 0 && last_length > gap &&
            last_length - gap < LAST_KEPT_NS)
            return true;
        is_uneven |= count > 1 && gap != last_gap;
        is_finer |= length == NO_FIGURE || length % LAST_KEPT_NS;
        last = time, last_gap = gap, last_length = length, last_lane = lane;
        count++;
    }
    return count >= SIGNIFICANT_ROWS && is_uneven && is_finer;
}

opscope_error *rounding_check(const struct rounding *columns, const struct vendor_table *table,
                              size_t first_row, const char *path) {
    struct text headers[VENDOR_TABLE_MAX_COLUMNS], cells[VENDOR_TABLE_MAX_COLUMNS];
    size_t width = table->row_ends.count ? vendor_table_row(table, 0, headers) : 0;
    for (size_t at = 0; at < width; at++) {
        const struct rounding *column = &columns[at];
        size_t row = column->has_exact_exponent ? 0 : column->exponent_row;
        if (!row && column->zeroed_row && !column->has_last_digit &&
            has_lost_digits(table, first_row, at))
            row = column->zeroed_row;
        if (row && row < table->row_ends.count && vendor_table_row(table, row, cells) > at)
            return error_new(EBADMSG,
                             "%s has times that a spreadsheet has rounded, such as %s in the "
                             "column '%s'; use the original file, or import that column as text "
                             "before you save it",
                             path, cells[at].bytes, headers[at].bytes);
    }
    return NULL;
}
