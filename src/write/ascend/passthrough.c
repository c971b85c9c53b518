/* The tables that come from the input, cell for cell. */
#include "analyse/analyse.h"
#include "codec/csv.h"
#include "codec/number.h"
#include "write/ascend/kernels.h"
#include "write/text_file.h"
#include "write/write.h"

/* The columns of a table that are written, in their order. */
struct sheet {
    const struct model *model;
    const struct vendor_table *table;
    uint32_t columns[VENDOR_TABLE_MAX_COLUMNS];
    size_t count;
    bool is_kernels, for_details;
    uint32_t start_column; /* if the step is to be found from it */
};

static void add_step(const struct sheet *sheet, struct buffer *out, struct text start) {
    int64_t time;
    uint32_t step =
        number_read_microseconds(start, &time) ? step_window_at(sheet->model, time, true) : NO_ROW;
    if (step != NO_ROW)
        number_add_integer(out, sheet->model->steps.items[step].number);
}

static void add_row(const void *context, size_t row, struct buffer *out) {
    const struct sheet *sheet = context;
    struct text cells[VENDOR_TABLE_MAX_COLUMNS];
    size_t given = vendor_table_row(sheet->table, row, cells);
    if (sheet->start_column != NO_ROW) {
        if (!row)
            buffer_add_string(out, "Step Id");
        else if (sheet->start_column < given)
            add_step(sheet, out, cells[sheet->start_column]);
        buffer_add_char(out, ',');
    }
    for (size_t at = 0; at < sheet->count; at++) {
        struct text cell = sheet->columns[at] < given ? cells[sheet->columns[at]] : text_of("");
        buffer_add_string(out, at ? "," : "");
        csv_add_cell(out,
                     !row && sheet->is_kernels ? kernels_header(cell, sheet->for_details) : cell);
    }
    buffer_add_string(out, CSV_LINE_END);
}

static void choose_all_but(struct sheet *sheet, uint32_t left_out) {
    struct text headers[VENDOR_TABLE_MAX_COLUMNS];
    size_t count = vendor_table_row(sheet->table, 0, headers);
    for (uint32_t column = 0; column < count; column++)
        if (column != left_out)
            sheet->columns[sheet->count++] = column;
}

static void choose_short_columns(struct sheet *sheet) {
    static const char *const headers[] = {
        "Device_id",
        "Op Name",
        "OP Type",
        "Task Type",
        "Task Start Time(us)",
        "Task Duration(us)",
        "Task Wait Time(us)",
        "Block Num",
        "Block Dim",
        "Input Shapes",
        "Input Data Types",
        "Input Formats",
        "Output Shapes",
        "Output Data Types",
        "Output Formats",
    };
    for (size_t at = 0; at < COUNT_OF(headers); at++)
        if ((sheet->columns[sheet->count] = vendor_table_column(sheet->table, headers[at])) !=
            NO_ROW)
            sheet->count++;
}

static opscope_error *write_sheet(const struct sheet *sheet, const char *path,
                                  const struct opscope_progress *progress) {
    return text_file_write(path, &(struct section){sheet->table->row_ends.count, add_row}, 1, sheet,
                           progress);
}

opscope_error *write_passthrough_table(const struct vendor_table *table, const char *path,
                                       const struct opscope_export_options *options) {
    struct sheet sheet = {.table = table, .start_column = NO_ROW};
    choose_all_but(&sheet, NO_ROW);
    return write_sheet(&sheet, path, &options->progress);
}

opscope_error *kernels_write_passthrough(const struct model *model,
                                         const struct vendor_table *table, const char *path,
                                         bool for_details,
                                         const struct opscope_progress *progress) {
    struct sheet sheet = {.model = model,
                          .table = table,
                          .is_kernels = true,
                          .for_details = for_details,
                          .start_column = NO_ROW};
    uint32_t summary_start = vendor_table_column(table, "Task Start Time(us)"),
             step = vendor_table_column(table, "Step Id");
    /* Without operators there is nothing to tell the steps from, but the table's own column. */
    bool keeps_step = for_details && step != NO_ROW && !model->ranges.count;
    if (for_details && !keeps_step && model_has_device_steps(model))
        sheet.start_column =
            summary_start != NO_ROW ? summary_start : vendor_table_column(table, "Start Time(us)");
    if (for_details && summary_start != NO_ROW && model->run.level == LEVEL_0)
        choose_short_columns(&sheet);
    else
        choose_all_but(&sheet,
                       keeps_step || (for_details && sheet.start_column == NO_ROW) ? NO_ROW : step);
    return write_sheet(&sheet, path, progress);
}
