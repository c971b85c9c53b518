/* One CSV file as a table, with its numbers as they were before a spreadsheet showed them. */
#include "codec/csv_read.h"
#include "codec/input.h"
#include "read/ascend/ascend.h"

enum column_kind {
    COLUMN_TEXT,
    COLUMN_FIGURE,
    COLUMN_TIME, /* a figure in microseconds */
    COLUMN_KEY,  /* a row with a word here is somebody's total or remark */
};

struct sheet {
    struct csv_reader reader;
    struct vendor_table *table;
    struct buffer *cell, *digits;
    uint8_t kinds[VENDOR_TABLE_MAX_COLUMNS];
    bool needs_number[VENDOR_TABLE_MAX_COLUMNS];
    struct rounding roundings[VENDOR_TABLE_MAX_COLUMNS];
    size_t longest_cell;
    size_t width, row; /* the header is row 1 */
    /* The first cell that should be a number and is not: */
    size_t bad_row, bad_column, bad_count;
    char bad_text[32];
};

static struct text trim(struct text text) {
    while (text.length && *text.bytes == ' ')
        text = text_after(text, 1);
    while (text.length && text.bytes[text.length - 1] == ' ')
        text.length--;
    return text;
}

static enum column_kind kind_of(const struct vendor_table *table, struct text header) {
    if (text_is(header, "Step") || text_is(header, "Step Id") || text_is(header, "Device_id"))
        return strstr("step_trace_time kernel_details op_summary op_statistic", table->name)
                   ? COLUMN_KEY
                   : COLUMN_TEXT;
    if (text_ends_with(header, "(us)"))
        return COLUMN_TIME;
    return text_ends_with_one_of(header, "(KB) (MB) (%) _cycles") ||
                   strcmp(table->name, "step_trace_time") == 0
               ? COLUMN_FIGURE
               : COLUMN_TEXT;
}

/* The vendor leaves other cells empty, such as the release of a block that is still held. */
static bool needs_number(const struct vendor_table *table, struct text header) {
    static const char *const headers[] = {"Start Time(us)",    "Task Start Time(us)",
                                          "Task Duration(us)", "Timestamp(us)",
                                          "timestamp(us)",     "Size(KB)"};
    for (size_t at = 0; at < COUNT_OF(headers); at++)
        if (text_is(header, headers[at]))
            return true;
    if (strcmp(table->name, "step_trace_time") == 0)
        return header.length && !text_is(header, "Step");
    return text_is(header, "Duration(us)") && strcmp(table->name, "kernel_details") == 0;
}

static void count_bad_cell(struct sheet *sheet, size_t column, struct text text) {
    if (sheet->bad_count++)
        return;
    sheet->bad_row = sheet->row;
    sheet->bad_column = column + 1;
    memcpy(sheet->bad_text, text.bytes,
           text.length < sizeof sheet->bad_text ? text.length : sizeof sheet->bad_text - 1);
}

/* Takes out what separates thousands, and a closing '%'. A comma is the decimal point only where
 * it does not separate cells and no point follows it. */
static struct text plain_number(struct sheet *sheet, struct text text) {
    const char *comma = memrchr(text.bytes, ',', text.length);
    bool is_decimal = comma && sheet->reader.separator != ',' &&
                      !memchr(comma, '.', (size_t)(text.bytes + text.length - comma));
    sheet->digits->length = 0;
    while (text.length) {
        size_t gap = text_starts_with(text, "\xc2\xa0")       ? 2
                     : text_starts_with(text, "\xe2\x80\xaf") ? 3
                                                              : 0;
        char byte = *text.bytes;
        bool is_grouping = byte == (is_decimal ? '.' : ',') || byte == ' ';
        bool has_three =
            text.length > 3 &&
            strspn((char[]){text.bytes[1], text.bytes[2], text.bytes[3], 0}, "0123456789") == 3;
        if (!gap && !(is_grouping && has_three) && !text_is(text, "%"))
            buffer_add_char(sheet->digits, (char)(is_decimal && byte == ',' ? '.' : byte));
        text = text_after(text, gap ? gap : 1);
    }
    return buffer_text(sheet->digits);
}

/* False if the cell should be a number and is not. */
static bool normalise_number(struct sheet *sheet, size_t column, struct text *text) {
    double number;
    if (sheet->kinds[column] == COLUMN_TEXT || !text->length || text_starts_with(*text, "N/A") ||
        text_is(*text, "\t") || number_read_real(*text, &number))
        return true;
    struct text plain = plain_number(sheet, *text);
    if (number_read_real(plain, &number)) {
        *text = plain;
        return true;
    }
    count_bad_cell(sheet, column, *text);
    return false;
}

/* A quick test: it is long, or ends in an exponent such as E+15. */
static bool may_be_moment(struct text cell) {
    return cell.length >= 16 || (cell.length >= 4 && ((cell.bytes[cell.length - 4] | ' ') == 'e' ||
                                                      (cell.bytes[cell.length - 3] | ' ') == 'e'));
}

/* Adds up to `width` cells, and returns how many the row has: none if it is to be left out. */
static size_t read_row(struct sheet *sheet, size_t width) {
    size_t count = 0;
    bool has_text = false, has_keys = true, is_filled[VENDOR_TABLE_MAX_COLUMNS] = {0};
    sheet->row++;
    for (bool has_more = true; has_more; count++) {
        has_more = csv_read_cell(&sheet->reader, sheet->cell);
        struct text text = trim(buffer_text(sheet->cell));
        has_text |= text.length > 0;
        sheet->longest_cell = text.length > sheet->longest_cell ? text.length : sheet->longest_cell;
        if (count >= width)
            continue;
        is_filled[count] = text.length && !text_is(text, "\t");
        if (!sheet->width) {
            sheet->kinds[count] = (uint8_t)kind_of(sheet->table, text);
            sheet->needs_number[count] = needs_number(sheet->table, text);
        } else if (!normalise_number(sheet, count, &text)) {
            has_keys &= sheet->kinds[count] != COLUMN_KEY;
        } else if (sheet->kinds[count] == COLUMN_TIME && may_be_moment(text)) {
            rounding_observe(&sheet->roundings[count], text, sheet->table->row_ends.count);
        }
        vendor_table_add_cell(sheet->table, text);
    }
    for (size_t column = 0; has_text && has_keys && column < sheet->width; column++)
        if (sheet->needs_number[column] && !is_filled[column])
            count_bad_cell(sheet, column, text_of(""));
    return has_text && has_keys ? count : 0;
}

/* A spreadsheet may leave empty cells at its end. That of a later slice is not kept. */
static void read_header(struct sheet *sheet) {
    struct vendor_table *table = sheet->table;
    size_t before = table->cells.length, width = 0;
    while (!width && sheet->reader.rest.length) {
        table->cells.length = before;
        width = read_row(sheet, VENDOR_TABLE_MAX_COLUMNS);
    }
    width = table->cells.failed                ? 0
            : width < VENDOR_TABLE_MAX_COLUMNS ? width
                                               : VENDOR_TABLE_MAX_COLUMNS;
    for (; width > 1 && !table->cells.bytes[table->cells.length - 2]; width--)
        table->cells.length--;
    if (table->row_ends.count || width < 2)
        table->cells.length = before;
    else
        vendor_table_end_row(table);
    sheet->width = width;
}

/* A column without which the table cannot be understood, if it lacks one. */
static const char *find_missing_column(const struct vendor_table *table) {
    static const char *const needed[][2] = {
        {"step_trace_time", "Step"},     {"step_trace_time", "Computing"},
        {"kernel_details", "Name"},      {"kernel_details", "Duration(us)"},
        {"op_summary", "Op Name"},       {"op_summary", "Task Duration(us)"},
        {"operator_memory", "Size(KB)"}, {"memory_record", "Timestamp(us)"},
    };
    for (size_t at = 0; at < COUNT_OF(needed); at++)
        if (strcmp(table->name, needed[at][0]) == 0 &&
            vendor_table_column(table, needed[at][1]) == NO_ROW)
            return needed[at][1];
    return NULL;
}

static opscope_error *read_rows(struct sheet *sheet, const char *path, struct text text) {
    struct vendor_table *table = sheet->table;
    const struct csv_reader *reader = &sheet->reader;
    read_header(sheet);
    table->is_partial |= sheet->width < 2;
    if (sheet->width < 2)
        return error_new(EBADMSG, "%s %s", path,
                         sheet->width ? "does not start with its row of headers" : "is empty");
    if (!table->cells.failed && find_missing_column(table))
        return error_new(EBADMSG, "%s has no column '%s' in its first row", path,
                         find_missing_column(table));
    while (reader->rest.length) {
        size_t before = table->cells.length, count = read_row(sheet, sheet->width);
        bool is_cut_off =
            reader->is_cut_off ||
            (count && count < sheet->width && !reader->rest.length && !text_ends_with(text, "\n"));
        if (count && !is_cut_off)
            vendor_table_end_row(table);
        else
            table->cells.length = before;
        table->is_partial |= is_cut_off;
        if (is_cut_off)
            return error_new(EBADMSG, "%s is cut off after %zu rows", path,
                             table->row_ends.count - 1);
    }
    /* The vendor ends every row. Some spreadsheets do not, so the last one is kept. */
    if (!text_ends_with(text, "\n") && !text_ends_with(text, "\r")) {
        table->is_partial = true;
        return error_new(EBADMSG, "%s is cut off after %zu rows, or lacks its last line end", path,
                         table->row_ends.count - 1);
    }
    return !sheet->bad_count
               ? NULL
               : error_new(EBADMSG, "%s has %zu %s '%s' in row %zu, column %zu", path,
                           sheet->bad_count,
                           plural(sheet->bad_count,
                                  "cell that is no number:", "cells that are no numbers, such as"),
                           sheet->bad_text, sheet->bad_row, sheet->bad_column);
}

/* No row of a file with rounded times is kept, whatever else is wrong with it. */
static opscope_error *refuse_if_rounded(struct sheet *sheet, size_t first_row, const char *path,
                                        opscope_error *error) {
    struct vendor_table *table = sheet->table;
    opscope_error *refusal =
        table->cells.failed ? NULL : rounding_check(sheet->roundings, table, first_row, path);
    if (!refusal)
        return error;
    opscope_error_free(error);
    table->row_ends.count = first_row;
    table->cells.length = table->row_ends.items[first_row - 1];
    table->is_partial = true;
    return refusal;
}

opscope_error *ascend_read_csv(struct ascend *capture, const char *path,
                               struct vendor_table *table) {
    CLEANUP(buffer_free) struct buffer text = {0};
    opscope_error *error = input_read_file(path, &text);
    struct sheet sheet = {.reader = csv_read_start(buffer_text(&text)),
                          .table = table,
                          .cell = &capture->scratch[0],
                          .digits = &capture->scratch[1]};
    table->is_partial |= error != NULL;
    size_t first_row = table->row_ends.count ? table->row_ends.count : 1;
    if (!error)
        error =
            refuse_if_rounded(&sheet, first_row, path, read_rows(&sheet, path, buffer_text(&text)));
    model_is_within(capture->model, LIMIT_STRING, sheet.longest_cell);
    capture->model->out_of_memory |= table->cells.failed || capture->scratch[0].failed;
    return ascend_tolerate(capture, error,
                           "figures of that table are missing, unless other files give them");
}
