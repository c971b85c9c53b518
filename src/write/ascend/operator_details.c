/* operator_details.csv: a row for each range that is not a step. */
#include "codec/csv.h"
#include "codec/number.h"
#include "write/rendered.h"
#include "write/text_file.h"
#include "write/write.h"

#include <stdlib.h>

struct sheet {
    const struct ranges *ranges;
    struct rendered names, shapes, stacks;
    struct sort_key *order; /* by start, over all threads */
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

static void add_row(const void *context, size_t place, struct buffer *out) {
    const struct sheet *sheet = context;
    size_t row = sheet->order[place].row;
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
    struct range_device_time device =
        ranges->device ? ranges->device[row] : (struct range_device_time){0};
    csv_add_sum(out, device.self, device.has_terms & SUM_SELF);
    csv_add_sum(out, device.total, device.has_terms & SUM_TOTAL);
    csv_add_sum(out, device.self_core, device.has_terms & SUM_SELF_CORE);
    csv_add_sum(out, device.total_core, device.has_terms & SUM_TOTAL_CORE);
    buffer_add_string(out, CSV_LINE_END);
}

static bool order_by_start(struct sheet *sheet) {
    const struct ranges *ranges = sheet->ranges;
    sheet->order = array_new(ranges->count, sizeof *sheet->order);
    for (uint32_t row = 0; sheet->order && row < ranges->count; row++)
        sheet->order[row] = (struct sort_key){ranges->start[row], row, 0};
    return sheet->order && sort_keys(sheet->order, ranges->count);
}

opscope_error *write_operator_details(const struct model *model, const char *path,
                                      const struct opscope_export_options *options) {
    const struct ranges *ranges = &model->ranges;
    struct sheet sheet = {.ranges = ranges};
    const struct section sections[] = {{1, add_header}, {ranges->count, add_row}};
    bool is_ready =
        order_by_start(&sheet) &&
        rendered_make(&sheet.names, model, model->texts.texts.count, NULL, render_csv_text) &&
        rendered_make(&sheet.shapes, model, model->input_lists.count, NULL, render_shapes) &&
        rendered_make(&sheet.stacks, model, model->stacks.count, ranges->stack, render_stack);
    opscope_error *error =
        is_ready ? text_file_write(path, sections, COUNT_OF(sections), &sheet, &options->progress)
                 : error_no_memory();
    free(sheet.order);
    rendered_free(&sheet.names);
    rendered_free(&sheet.shapes);
    rendered_free(&sheet.stacks);
    return error;
}
