/* operator_details.csv: a row for each range that is not a step. */
#include "analyse/analyse.h"
#include "codec/number.h"
#include "write/ascend/ascend.h"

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

static void add_device_time(struct buffer *out, const struct range_device_time *times, size_t row) {
    csv_add_sum(out, times ? times[row].self : 0, times && times[row].has_self);
    csv_add_sum(out, times ? times[row].total : 0, times && times[row].has_total);
}

static void add_row(const void *context, size_t place, struct buffer *out) {
    const struct sheet *sheet = context;
    size_t row = sheet->order.items[place].row;
    const struct ranges *ranges = &sheet->model->ranges;
    if (ranges->flags[row] & RANGE_STEP)
        return;
    buffer_add_text(out, sheet->texts.by_id[ranges->name[row]]);
    buffer_add_char(out, ',');
    buffer_add_text(out, sheet->details.by_id[ranges->inputs[row]]);
    buffer_add_char(out, ',');
    buffer_add_text(out, sheet->stacks.by_id[ranges->stack[row]]);
    buffer_add_char(out, ',');
    number_add_short_microseconds(out, ranges->self[row]);
    buffer_add_char(out, ',');
    number_add_short_microseconds(out, ranges->end[row] - ranges->start[row]);
    add_device_time(out, ranges->device, row);
    add_device_time(out, sheet->core_times, row);
    buffer_add_string(out, CSV_LINE_END);
}

/* The rows are by start, over all threads. */
bool make_operator_details(struct sheet *sheet) {
    const struct model *model = sheet->model;
    const struct ranges *ranges = &model->ranges;
    buffer_add_string(&sheet->text,
                      "Name,Input Shapes,Call Stack,Host Self Duration(us),"
                      "Host Total Duration(us),Device Self Duration(us),"
                      "Device Total Duration(us),Device Self Duration With AICore(us),"
                      "Device Total Duration With AICore(us)" CSV_LINE_END);
    sheet->rows = (struct section){ranges->count, add_row};
    if (!ARRAY_RESERVE(sheet->order, ranges->count))
        return false;
    for (uint32_t row = 0; row < ranges->count; row++)
        sheet->order.items[row] = (struct sort_key){ranges->start[row], row, 0};
    uint32_t core = model_find_text(model, text_of("AI_CORE"));
    return sort_keys(sheet->order.items, ranges->count) &&
           (core == NO_ROW || (sheet->core_times = launches_time_by_range(model, core))) &&
           sheet_render_texts(sheet, render_csv_text) &&
           rendered_make(&sheet->details, model, model->input_lists.count, NULL, render_shapes) &&
           rendered_make(&sheet->stacks, model, model->stacks.count, ranges->stack, render_stack);
}
