/* operator_memory.csv, with a row for each block, and memory_record.csv, with one for each change.
 */
#include "codec/csv.h"
#include "codec/number.h"
#include "model/device.h"
#include "write/ascend/memory_rows.h"
#include "write/rendered.h"
#include "write/text_file.h"
#include "write/write.h"

#include <stdlib.h>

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

struct block_sheet {
    const struct model *model;
    struct rendered names;
};

static void add_block_header(const void *context, size_t row, struct buffer *out) {
    buffer_add_string(out,
                      "Name,Size(KB),Allocation Time(us),Release Time(us),Active Release Time(us),"
                      "Duration(us),Active Duration(us),Allocation Total Allocated(MB),"
                      "Allocation Total Reserved(MB),Allocation Total Active(MB),"
                      "Release Total Allocated(MB),Release Total Reserved(MB),"
                      "Release Total Active(MB),Stream Ptr,Device Type" CSV_LINE_END);
}

static void add_block(const void *context, size_t place, struct buffer *out) {
    const struct block_sheet *sheet = context;
    struct block_row row;
    if (!block_rows_get(sheet->model, place, &row))
        return;
    buffer_add_text(out, sheet->names.by_id[row.name]);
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

opscope_error *write_operator_memory(const struct model *model, const char *path,
                                     const struct opscope_export_options *options) {
    struct block_sheet sheet = {.model = model};
    const struct section sections[] = {{1, add_block_header},
                                       {block_rows_places(model), add_block}};
    opscope_error *error =
        rendered_make(&sheet.names, model, model->texts.texts.count, NULL, render_csv_text)
            ? text_file_write(path, sections, COUNT_OF(sections), &sheet, &options->progress)
            : error_no_memory();
    rendered_free(&sheet.names);
    return error;
}

static void add_usage_header(const void *context, size_t row, struct buffer *out) {
    buffer_add_string(out, "Component,Timestamp(us),Total Allocated(MB),Total Reserved(MB),"
                           "Total Active(MB),Stream Ptr,Device Type" CSV_LINE_END);
}

static void add_usage(const void *context, size_t place, struct buffer *out) {
    const struct usage_rows *rows = context;
    struct usage_row found[2];
    for (size_t at = 0, count = usage_rows_get(rows, place, found); at < count; at++) {
        buffer_add_string(out, memory_component_names[found[at].component]);
        add_moment(out, found[at].time);
        add_totals(out, found[at].totals);
        end_row(rows->model, out, found[at].stream, found[at].device);
    }
}

opscope_error *write_memory_record(const struct model *model, const char *path,
                                   const struct opscope_export_options *options) {
    struct usage_rows rows;
    bool is_ready = usage_rows_make(&rows, model);
    const struct section sections[] = {{1, add_usage_header}, {rows.places.count, add_usage}};
    opscope_error *error =
        is_ready ? text_file_write(path, sections, COUNT_OF(sections), &rows, &options->progress)
                 : error_no_memory();
    free(rows.places.items);
    return error;
}
