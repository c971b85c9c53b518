/* operator_memory.csv, with a row for each block, and memory_record.csv, with one for each change.
 *
 * PyTorch reports no streams and no blocks held for a stream, so "active" equals "allocated". */
#include "analyse/memory.h"
#include "codec/csv.h"
#include "codec/number.h"
#include "model/device.h"
#include "write/rendered.h"
#include "write/text_file.h"
#include "write/write.h"

enum {
    KB_SHIFT = 10,
    MB_SHIFT = 20,
};

struct sheet {
    const struct model *model;
    struct rendered names, devices;
};

static void render_device(const struct model *model, uint32_t heap, struct buffer *scratch,
                          struct buffer *out) {
    struct device_name name = device_name(model->heaps.items[heap].device);
    for (const char *letter = name.text; *letter; letter++)
        buffer_add_char(out, (char)(*letter >= 'a' && *letter <= 'z' ? *letter - 32 : *letter));
}

/* The tab keeps a spreadsheet from rounding the digits away. */
static void add_time(struct buffer *out, int64_t ns) {
    buffer_add_char(out, ',');
    number_add_microseconds(out, ns);
    buffer_add_char(out, '\t');
}

static void add_totals(struct buffer *out, const struct memory_event *event) {
    const int64_t totals[] = {event->total_allocated, event->total_reserved,
                              event->total_allocated};
    for (size_t at = 0; at < COUNT_OF(totals); at++) {
        buffer_add_char(out, ',');
        number_add_binary_fraction(out, totals[at], MB_SHIFT);
    }
}

static void end_row(const struct sheet *sheet, struct buffer *out,
                    const struct memory_event *event) {
    buffer_add_string(out, ",,");
    buffer_add_text(out, sheet->devices.by_id[event->heap]);
    buffer_add_string(out, CSV_LINE_END);
}

static void add_block_header(const void *context, size_t row, struct buffer *out) {
    buffer_add_string(out,
                      "Name,Size(KB),Allocation Time(us),Release Time(us),Active Release Time(us),"
                      "Duration(us),Active Duration(us),Allocation Total Allocated(MB),"
                      "Allocation Total Reserved(MB),Allocation Total Active(MB),"
                      "Release Total Allocated(MB),Release Total Reserved(MB),"
                      "Release Total Active(MB),Stream Ptr,Device Type" CSV_LINE_END);
}

static void add_block(const void *context, size_t row, struct buffer *out) {
    const struct sheet *sheet = context;
    const struct memory_event *events = sheet->model->memory.items, *event = &events[row];
    if (!memory_is_allocation(event))
        return;
    if (event->owner != NO_ROW)
        buffer_add_text(out, sheet->names.by_id[sheet->model->ranges.name[event->owner]]);
    buffer_add_char(out, ',');
    number_add_binary_fraction(out, event->bytes, KB_SHIFT);
    add_time(out, event->time);
    if (event->released_by == NO_ROW) {
        buffer_add_string(out, ",,,,");
        add_totals(out, event);
        buffer_add_string(out, ",,,");
    } else {
        const struct memory_event *release = &events[event->released_by];
        add_time(out, release->time);
        add_time(out, release->time);
        add_time(out, release->time - event->time);
        add_time(out, release->time - event->time);
        add_totals(out, event);
        add_totals(out, release);
    }
    end_row(sheet, out, event);
}

static void add_change_header(const void *context, size_t row, struct buffer *out) {
    buffer_add_string(out, "Component,Timestamp(us),Total Allocated(MB),Total Reserved(MB),"
                           "Total Active(MB),Stream Ptr,Device Type" CSV_LINE_END);
}

static void add_change(const void *context, size_t row, struct buffer *out) {
    const struct sheet *sheet = context;
    const struct memory_event *event = &sheet->model->memory.items[row];
    if (event->failed)
        return;
    buffer_add_string(out, "PTA"); /* the table set's name for PyTorch's allocator */
    add_time(out, event->time);
    add_totals(out, event);
    end_row(sheet, out, event);
}

static opscope_error *write_table(const struct model *model, const char *path,
                                  const struct section sections[2],
                                  const struct opscope_export_options *options) {
    struct sheet sheet = {.model = model};
    bool is_ready =
        rendered_make(&sheet.names, model, model->texts.texts.count, NULL, render_csv_text) &&
        rendered_make(&sheet.devices, model, model->heaps.count, NULL, render_device);
    opscope_error *error = is_ready ? text_file_write(path, sections, 2, &sheet, &options->progress)
                                    : error_no_memory();
    rendered_free(&sheet.names);
    rendered_free(&sheet.devices);
    return error;
}

opscope_error *write_operator_memory(const struct model *model, const char *path,
                                     const struct opscope_export_options *options) {
    const struct section sections[] = {{1, add_block_header}, {model->memory.count, add_block}};
    return write_table(model, path, sections, options);
}

opscope_error *write_memory_record(const struct model *model, const char *path,
                                   const struct opscope_export_options *options) {
    const struct section sections[] = {{1, add_change_header}, {model->memory.count, add_change}};
    return write_table(model, path, sections, options);
}
