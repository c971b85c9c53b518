/* kernel_details.csv, op_summary.csv and task_time.csv, from the model's tasks. */
#include "write/ascend/kernels.h"
#include "model/counters.h"

#include "codec/csv.h"
#include "write/rendered.h"
#include "write/text_file.h"
#include "write/write.h"

#include <stdlib.h>

struct text kernels_core(const struct model *model, const struct task *task) {
    static const char *const by_kind[] = {
        [TASK_COMPUTE] = NOT_AVAILABLE, [TASK_COMMUNICATION] = "COMMUNICATION",
        [TASK_COPY] = "MEMCPY_ASYNC",   [TASK_FILL] = "MEMSET",
        [TASK_OTHER] = NOT_AVAILABLE,
    };
    uint32_t core = model_detail(model, task)->core;
    return core ? model_text(model, core) : text_of(by_kind[task->kind]);
}

struct text kernels_task_type(const struct model *model, const struct task *task) {
    struct text core = kernels_core(model, task);
    return task->kind == TASK_COMPUTE && text_is(core, NOT_AVAILABLE) ? text_of("KERNEL") : core;
}

struct text kernels_api_level(const struct model *model, const struct api_call *call) {
    return call->level ? model_text(model, call->level)
                       : text_of(call->kind == API_DRIVER ? "driver" : "runtime");
}

struct text kernels_header(struct text header, bool for_details) {
    static const char *const pairs[][2] = {
        {"Op Name", "Name"},
        {"OP Type", "Type"},
        {"Task Type", "Accelerator Core"},
        {"Task Start Time(us)", "Start Time(us)"},
        {"Task Duration(us)", "Duration(us)"},
        {"Task Wait Time(us)", "Wait Time(us)"},
    };
    for (size_t at = 0; at < COUNT_OF(pairs); at++)
        if (text_is(header, pairs[at][!for_details]))
            return text_of(pairs[at][for_details]);
    return header;
}

struct sheet {
    const struct model *model;
    struct rendered texts;
    struct rendered descriptions; /* by detail: the cells between the times and the counters */
    struct sort_key *rows;        /* by device, then start */
    size_t count;
    bool for_details, has_steps;
    bool is_short; /* Level0 */
    bool has_shapes;
};

enum {
    ROW_ROOM = 16 * NUMBER_ROOM /* for all of a row but its texts and counters */
};

static void add_headers(const struct sheet *sheet, struct buffer *out, const char *list) {
    for (struct text rest = text_of(list); rest.bytes;) {
        buffer_add_char(out, ',');
        buffer_add_text(out, kernels_header(text_take_item(&rest, ','), sheet->for_details));
    }
}

static void add_kernel_header(const void *context, size_t row, struct buffer *out) {
    const struct sheet *sheet = context;
    const struct model *model = sheet->model;
    buffer_add_string(out, sheet->has_steps ? "Step Id,Device_id" : "Device_id");
    add_headers(sheet, out,
                sheet->is_short ? "Op Name,OP Type"
                                : "Model ID,Task ID,Stream ID,Op Name,OP Type,OP State");
    add_headers(sheet, out,
                "Task Type,Task Start Time(us),Task Duration(us),Task Wait Time(us),Block Num");
    if (!sheet->is_short)
        add_headers(sheet, out, "Mix Block Num,HF32 Eligible");
    if (sheet->has_shapes)
        add_headers(sheet, out,
                    "Input Shapes,Input Data Types,Input Formats,Output Shapes,Output Data "
                    "Types,Output Formats");
    if (!sheet->is_short)
        add_headers(sheet, out, "Context ID");
    for (size_t at = 0; !sheet->is_short && at < model->counter_names.count; at++) {
        buffer_add_char(out, ',');
        csv_add_text(out, model_text(model, model->counter_names.items[at]));
    }
    buffer_add_string(out, CSV_LINE_END);
}

static struct text known(const struct sheet *sheet, uint32_t text) {
    return text ? sheet->texts.by_id[text] : text_of(NOT_AVAILABLE);
}

/* Each of these opens with a comma. */

PUT_INLINE char *put_cell(char *to, struct text cell) {
    return put_text(put_string(to, ","), cell);
}

PUT_INLINE char *put_id(char *to, int64_t id, bool is_known) {
    return is_known ? put_integer(put_string(to, ","), id) : put_string(to, "," NOT_AVAILABLE);
}

static char *put_times(char *to, const struct sheet *sheet, size_t row) {
    const struct task *tasks = sheet->model->tasks.items, *task = &tasks[sheet->rows[row].row];
    bool has_previous = row && sheet->rows[row - 1].key == sheet->rows[row].key;
    int64_t wait = has_previous ? task->start - tasks[sheet->rows[row - 1].row].end : 0;
    to = put_duration(put_string(csv_put_moment(to, task->start), ","), task->end - task->start);
    return wait > 0 ? put_duration(put_string(to, ","), wait) : put_string(to, ",0");
}

static void add_known(const struct model *model, struct buffer *out, uint32_t text) {
    buffer_add_char(out, ',');
    csv_add_cell(out, text ? model_text(model, text) : text_of(NOT_AVAILABLE));
}

/* The quotes are part of the cell, and keep a spreadsheet from reading "1,024" as a number. A lone
 * scalar has a type and no shape. */
static void add_tensors(const struct model *model, struct buffer *scratch, struct buffer *out,
                        uint32_t shapes, uint32_t types, uint32_t formats) {
    scratch->length = 0;
    buffer_printf(scratch, "\"%s\"", model_text(model, shapes).bytes);
    const struct text cells[] = {shapes || types ? buffer_text(scratch) : text_of(""),
                                 model_text(model, types), model_text(model, formats)};
    for (size_t at = 0; at < COUNT_OF(cells); at++) {
        buffer_add_char(out, ',');
        csv_add_cell(out, cells[at].length ? cells[at] : text_of(NOT_AVAILABLE));
    }
}

static void describe(const struct model *model, uint32_t id, struct buffer *scratch,
                     struct buffer *out, bool is_short, bool has_shapes) {
    const struct task_detail *detail = model_detail_of_id(model, id);
    add_known(model, out, detail->blocks);
    if (!is_short) {
        add_known(model, out, detail->mix_blocks);
        add_known(model, out, detail->hf32);
    }
    if (has_shapes) {
        add_tensors(model, scratch, out, detail->input_shapes, detail->input_types,
                    detail->input_formats);
        add_tensors(model, scratch, out, detail->output_shapes, detail->output_types,
                    detail->output_formats);
    }
    if (!is_short)
        add_known(model, out, detail->context);
}

static void render_whole(const struct model *model, uint32_t id, struct buffer *scratch,
                         struct buffer *out) {
    describe(model, id, scratch, out, false, true);
}

static void render_short(const struct model *model, uint32_t id, struct buffer *scratch,
                         struct buffer *out) {
    describe(model, id, scratch, out, true, false);
}

static void render_short_with_shapes(const struct model *model, uint32_t id, struct buffer *scratch,
                                     struct buffer *out) {
    describe(model, id, scratch, out, true, true);
}

static void add_counters(const struct sheet *sheet, struct buffer *out, const struct task *task) {
    const struct model *model = sheet->model;
    size_t count = model->counter_names.count;
    const uint32_t *values =
        task->counters == NO_ROW ? NULL : model->counter_values.items + task->counters;
    for (size_t at = 0; at < count;) {
        char *to = buffer_room(out, count * (1 + COUNTER_ROOM));
        if (!to)
            return;
        for (; values && at < count && values[at] & COUNTER_IS_NUMBER; at++)
            to = counter_print(values[at], put_string(to, ","));
        put_finish(out, to);
        if (at < count) {
            buffer_add_char(out, ',');
            buffer_add_text(out, known(sheet, values ? values[at] : 0));
        }
        at++;
    }
}

static void add_kernel(const void *context, size_t row, struct buffer *out) {
    const struct sheet *sheet = context;
    const struct model *model = sheet->model;
    const struct task *task = &model->tasks.items[sheet->rows[row].row];
    const struct task_detail *detail = model_detail(model, task);
    const struct track *track = &model->tracks.items[task->track];
    struct text graph = known(sheet, detail->model), name = known(sheet, task->name);
    struct text type = known(sheet, detail->type), state = known(sheet, detail->state);
    struct text core = detail->core ? known(sheet, detail->core) : kernels_core(model, task);
    struct text description = sheet->descriptions.by_id[task->detail];
    char *to = buffer_room(out, ROW_ROOM + graph.length + name.length + type.length + state.length +
                                    core.length + description.length);
    if (!to)
        return;
    if (sheet->has_steps && task->step != NO_ROW)
        to = put_integer(to, model->steps.items[task->step].number);
    to = put_integer(sheet->has_steps ? put_string(to, ",") : to, track->device);
    if (!sheet->is_short) {
        to = put_id(put_cell(to, graph), task->number, task->number != NO_ROW);
        to = put_id(to, track->stream, kernels_is_on_stream(model, task));
    }
    to = put_cell(put_cell(to, name), type);
    if (!sheet->is_short)
        to = put_cell(to, state);
    to = put_times(put_cell(to, core), sheet, row);
    put_finish(out, put_text(to, description));
    if (!sheet->is_short)
        add_counters(sheet, out, task);
    buffer_add_string(out, CSV_LINE_END);
}

static void render_cell(const struct model *model, uint32_t id, struct buffer *scratch,
                        struct buffer *out) {
    csv_add_cell(out, model_text(model, id));
}

static bool list_kernels(struct sheet *sheet) {
    const struct model *model = sheet->model;
    sheet->rows = array_new(model->tasks.count, sizeof *sheet->rows);
    bool has_several_devices = false;
    for (uint32_t row = 0; sheet->rows && row < model->tasks.count; row++) {
        const struct task *task = &model->tasks.items[row];
        if (!task_is_kernel(task) && !task->is_listed)
            continue;
        sheet->rows[sheet->count++] =
            (struct sort_key){model->tracks.items[task->track].device, row, 0};
        has_several_devices |= sheet->rows[sheet->count - 1].key != sheet->rows[0].key;
        sheet->has_shapes = sheet->has_shapes || model_detail(model, task)->input_shapes;
    }
    return sheet->rows && (!has_several_devices || sort_keys(sheet->rows, sheet->count));
}

static opscope_error *write_kernels(const struct model *model, const char *path, bool for_details,
                                    const struct opscope_progress *progress) {
    const struct vendor_table *carried = model_vendor_table(model, "op_summary");
    if (carried || (carried = model_vendor_table(model, "kernel_details")))
        return kernels_write_passthrough(model, carried, path, for_details, progress);
    bool is_short = for_details && model->run.level == LEVEL_0;
    struct sheet sheet = {.model = model,
                          .for_details = for_details,
                          .has_steps = for_details && model_has_device_steps(model),
                          .is_short = is_short,
                          .has_shapes = !is_short};
    bool is_ready = list_kernels(&sheet) &&
                    rendered_make(&sheet.descriptions, model, model->task_details.texts.count, NULL,
                                  !is_short          ? render_whole
                                  : sheet.has_shapes ? render_short_with_shapes
                                                     : render_short) &&
                    rendered_make(&sheet.texts, model, model->texts.texts.count, NULL, render_cell);
    const struct section sections[] = {{1, add_kernel_header}, {sheet.count, add_kernel}};
    opscope_error *error =
        is_ready ? text_file_write(path, sections, COUNT_OF(sections), &sheet, progress)
                 : error_no_memory();
    rendered_free(&sheet.texts);
    rendered_free(&sheet.descriptions);
    free(sheet.rows);
    return error;
}

opscope_error *write_kernel_details(const struct model *model, const char *path,
                                    const struct opscope_export_options *options) {
    return write_kernels(model, path, true, &options->progress);
}

opscope_error *write_op_summary(const struct model *model, const char *path,
                                const struct opscope_export_options *options) {
    return write_kernels(model, path, false, &options->progress);
}

static void add_task_header(const void *context, size_t row, struct buffer *out) {
    buffer_add_string(out, "Device_id,kernel_name,kernel_type,stream_id,task_id,task_time(us),"
                           "task_start(us),task_stop(us)" CSV_LINE_END);
}

static void add_task(const void *context, size_t row, struct buffer *out) {
    const struct sheet *sheet = context;
    const struct model *model = sheet->model;
    const struct task *task = &model->tasks.items[row];
    const struct task_detail *detail = model_detail(model, task);
    if (!kernels_is_on_stream(model, task))
        return;
    const struct track *track = &model->tracks.items[task->track];
    bool has_name = task->name != detail->core; /* else it is only called by its type */
    struct text name = known(sheet, detail->binary ? detail->binary : has_name ? task->name : 0);
    struct text type = detail->core ? known(sheet, detail->core) : kernels_task_type(model, task);
    char *to = buffer_room(out, ROW_ROOM + name.length + type.length);
    if (!to)
        return;
    to = put_cell(put_cell(put_integer(to, track->device), name), type);
    to = put_id(put_id(to, track->stream, true), task->number, task->number != NO_ROW);
    to = put_duration(put_string(to, ","), task->end - task->start);
    to = csv_put_moment(csv_put_moment(to, task->start), task->end);
    put_finish(out, put_string(to, CSV_LINE_END));
}

opscope_error *write_task_time(const struct model *model, const char *path,
                               const struct opscope_export_options *options) {
    struct sheet sheet = {.model = model};
    const struct section sections[] = {{1, add_task_header}, {model->tasks.count, add_task}};
    opscope_error *error =
        rendered_make(&sheet.texts, model, model->texts.texts.count, NULL, render_cell)
            ? text_file_write(path, sections, COUNT_OF(sections), &sheet, &options->progress)
            : error_no_memory();
    rendered_free(&sheet.texts);
    return error;
}
