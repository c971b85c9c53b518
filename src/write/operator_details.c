/* operator_details.csv: a row for each range that is not a step. */
#include "codec/csv.h"
#include "codec/number.h"
#include "write/rendered.h"
#include "write/text_file.h"
#include "write/write.h"

struct sheet {
    const struct ranges *ranges;
    struct rendered names, shapes, stacks;
};

static void render_shapes(const struct model *model, uint32_t id, struct buffer *scratch,
                          struct buffer *out) {
    describe_input_shapes(scratch, model->input_lists.items[id]);
    csv_add_text(out, buffer_text(scratch));
}

static void render_stack(const struct model *model, uint32_t id, struct buffer *scratch,
                         struct buffer *out) {
    describe_stack(scratch, model, id, TABLE_LIST_SEPARATOR);
    csv_add_text(out, buffer_text(scratch));
}

static void add_header(const void *context, size_t row, struct buffer *out) {
    buffer_add_string(out, "Name,Input Shapes,Call Stack,Host Self Duration(us),"
                           "Host Total Duration(us),Device Self Duration(us),"
                           "Device Total Duration(us),Device Self Duration With AICore(us),"
                           "Device Total Duration With AICore(us)" CSV_LINE_END);
}

static void add_row(const void *context, size_t row, struct buffer *out) {
    const struct sheet *sheet = context;
    const struct ranges *ranges = sheet->ranges;
    if (ranges->flags[row] & RANGE_STEP)
        return;
    buffer_add_text(out, sheet->names.by_id[ranges->name[row]]);
    buffer_add_char(out, ',');
    buffer_add_text(out, sheet->shapes.by_id[ranges->inputs[row]]);
    buffer_add_char(out, ',');
    buffer_add_text(out, sheet->stacks.by_id[ranges->stack[row]]);
    buffer_add_char(out, ',');
    number_add_short_microseconds(out, ranges->self[row]);
    buffer_add_char(out, ',');
    number_add_short_microseconds(out, ranges->end[row] - ranges->start[row]);
    /* The model has no kernels, and a sum of none is written as 0. */
    buffer_add_string(out, ",0,0,0,0" CSV_LINE_END);
}

opscope_error *write_operator_details(const struct model *model, const char *path,
                                      const struct opscope_export_options *options) {
    const struct ranges *ranges = &model->ranges;
    struct sheet sheet = {.ranges = ranges};
    const struct section sections[] = {{1, add_header}, {ranges->count, add_row}};
    bool is_ready =
        rendered_make(&sheet.names, model, model->texts.texts.count, NULL, render_csv_text) &&
        rendered_make(&sheet.shapes, model, model->input_lists.count, NULL, render_shapes) &&
        rendered_make(&sheet.stacks, model, model->stacks.count, ranges->stack, render_stack);
    opscope_error *error =
        is_ready ? text_file_write(path, sections, COUNT_OF(sections), &sheet, &options->progress)
                 : error_no_memory();
    rendered_free(&sheet.names);
    rendered_free(&sheet.shapes);
    rendered_free(&sheet.stacks);
    return error;
}
