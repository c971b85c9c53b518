/* torch.op_range: the operators, in any of the three layouts; and torch.gc_record. */
#include "codec/json.h"
#include "read/ascend/records.h"

enum {
    START = 0,
    END = 8,
    SEQUENCE = 16,
    PID = 24,
    TID = 32,
    END_TID = 40,
    FORWARD_THREAD = 48,
    SCOPE = 56, /* not in the first layout */
    SHORTEST = 57,
};

static const struct layout {
    uint8_t fixed_size;                                /* the async flag is its last byte */
    uint8_t name, types, shapes, stack, module, extra; /* tags */
} layouts[] = {
    {57, 3, 4, 5, 6, 7, 8},  /* until 6.0.rc2 */
    {58, 3, 4, 5, 8, 9, 10}, /* 6.0.rc3 */
    {58, 2, 3, 4, 8, 9, 10},
};

/* The name is the first field, and its tag cannot be mistaken for a flag. */
static const struct layout *find_layout(struct text payload) {
    for (const struct layout *layout = layouts; layout < layouts + COUNT_OF(layouts); layout++)
        if (payload.length >= (size_t)layout->fixed_size + FRAME_BYTES &&
            frame_at(payload.bytes + layout->fixed_size).type == layout->name)
            return layout;
    return NULL;
}

static uint32_t pack_extra(struct ascend *capture, struct text arguments) {
    struct buffer *members = &capture->scratch[0];
    members->length = 0;
    buffer_add_string(members, "\"flops\":");
    json_add_string(members, model_text(capture->model, model_intern(capture->model, arguments)));
    capture->model->out_of_memory |= members->failed;
    return members->failed ? 0 : model_pack(capture->model, buffer_text(members));
}

static void add_range(struct records *records, const struct record *record,
                      const struct layout *layout) {
    struct ascend *capture = records->capture;
    struct text fields[FIELD_TAGS];
    record_fields(records, record, layout->fixed_size, fields);
    bool is_async = record->payload.bytes[layout->fixed_size - 1] ||
                    record_integer(record, TID) != record_integer(record, END_TID);
    struct new_range range = {
        .start = ascend_time(&capture->clock, record_integer(record, START)),
        .end = ascend_time(&capture->clock, record_integer(record, END)),
        .sequence = record_integer(record, SEQUENCE),
        .thread = builder_thread(&capture->builder, (uint32_t)record_integer(record, PID),
                                 (uint32_t)record_integer(record, TID)),
        .forward_thread = (uint32_t)record_integer(record, FORWARD_THREAD),
        .name =
            fields[layout->name].length ? model_intern(capture->model, fields[layout->name]) : 0,
        .inputs = ascend_inputs(capture, fields[layout->types], fields[layout->shapes]),
        .stack = ascend_stack(capture, fields[layout->stack], fields[layout->module]),
        .extra = fields[layout->extra].length ? pack_extra(capture, fields[layout->extra]) : 0,
        .flags = is_async ? RANGE_ASYNC : 0,
    };
    range.scope = layout->fixed_size > SHORTEST ? (uint8_t)record->payload.bytes[SCOPE]
                                                : ascend_guess_scope(capture->model, &range);
    builder_add_range(&capture->builder, &range);
}

opscope_error *ascend_read_ranges(struct ascend *capture, const char *path) {
    struct records records = records_open(capture, path, 0);
    for (struct record record; records_next(&records, SHORTEST, &record);) {
        const struct layout *layout = find_layout(record.payload);
        if (layout)
            add_range(&records, &record, layout);
        else
            records.malformed++;
    }
    return records_close(&records);
}

opscope_error *ascend_read_collections(struct ascend *capture, const char *path) {
    struct records records = records_open(capture, path, 3 * sizeof(int64_t));
    uint32_t thread = NO_ROW;
    for (struct record record; records_next(&records, 0, &record);)
        ascend_add_collection(capture, &thread, (uint32_t)record_integer(&record, 0),
                              ascend_time(&capture->clock, record_integer(&record, 8)),
                              ascend_time(&capture->clock, record_integer(&record, 16)));
    return records_close(&records);
}
