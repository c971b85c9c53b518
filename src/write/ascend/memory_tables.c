/* operator_memory.csv, with a row for each block, and memory_record.csv, with one for each change.
 */
#include "codec/number.h"
#include "model/device.h"
#include "write/ascend/memory_rows.h"

enum {
    KB_SHIFT = 10,
    MB_SHIFT = 20,
};

static void add_moment(struct buffer *out, int64_t ns) {
    char *to = buffer_room(out, 2 * NUMBER_ROOM);
    if (to)
        put_finish(out, ns == NO_FIGURE ? put_string(to, ",") : csv_put_moment(to, ns));
}

static void add_size(struct buffer *out, int64_t bytes, unsigned shift) {
    buffer_add_char(out, ',');
    if (bytes != NO_FIGURE)
        number_add_binary_fraction(out, bytes, shift);
}

static void add_totals(struct buffer *out, const int64_t totals[TOTAL_COUNT]) {
    for (size_t at = 0; at < TOTAL_COUNT; at++)
        add_size(out, totals[at], MB_SHIFT);
}

static void end_row(const struct model *model, struct buffer *out, int64_t stream,
                    struct opscope_device device) {
    buffer_add_char(out, ',');
    if (stream != NO_FIGURE)
        number_add_integer(out, stream);
    buffer_add_char(out, ',');
    struct device_name name = model_device_name(model, device);
    for (const char *letter = name.text; *letter; letter++)
        buffer_add_char(out, (char)(*letter >= 'a' && *letter <= 'z' ? *letter - 32 : *letter));
    buffer_add_string(out, CSV_LINE_END);
}

static void add_block(const void *context, size_t place, struct buffer *out) {
    const struct sheet *sheet = context;
    struct block_row row;
    if (!block_rows_get(sheet->model, place, &row))
        return;
    buffer_add_text(out, sheet->texts.by_id[row.name]);
    add_size(out, row.bytes, KB_SHIFT);
    add_moment(out, row.allocated);
    add_moment(out, row.released);
    add_moment(out, row.reusable);
    add_moment(out, figure_since(row.allocated, row.released));
    add_moment(out, figure_since(row.allocated, row.reusable));
    add_totals(out, row.at_allocation);
    add_totals(out, row.at_release);
    end_row(sheet->model, out, row.stream, row.device);
}

bool make_operator_memory(struct sheet *sheet) {
    buffer_add_string(&sheet->text,
                      "Name,Size(KB),Allocation Time(us),Release Time(us),Active Release Time(us),"
                      "Duration(us),Active Duration(us),Allocation Total Allocated(MB),"
                      "Allocation Total Reserved(MB),Allocation Total Active(MB),"
                      "Release Total Allocated(MB),Release Total Reserved(MB),"
                      "Release Total Active(MB),Stream Ptr,Device Type" CSV_LINE_END);
    sheet->rows = (struct section){block_rows_places(sheet->model), add_block};
    return sheet_render_texts(sheet, render_csv_text);
}

static void add_usage(const void *context, size_t place, struct buffer *out) {
    const struct sheet *sheet = context;
    struct usage_row found[2];
    for (size_t at = 0, count = usage_rows_get(sheet, place, found); at < count; at++) {
        buffer_add_string(out, memory_component_names[found[at].component]);
        add_moment(out, found[at].time);
        add_totals(out, found[at].totals);
        end_row(sheet->model, out, found[at].stream, found[at].device);
    }
}

bool make_memory_record(struct sheet *sheet) {
    buffer_add_string(&sheet->text,
                      "Component,Timestamp(us),Total Allocated(MB),Total Reserved(MB),"
                      "Total Active(MB),Stream Ptr,Device Type" CSV_LINE_END);
    bool has_memory = usage_rows_list(sheet);
    sheet->rows = (struct section){sheet->order.count, add_usage};
    return has_memory;
}
