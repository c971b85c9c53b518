/* Lists of tensors. They are interned as numbers, so that each becomes text only once. */
#include "codec/number.h"
#include "read/cann/host.h"

enum {
    MAX_DIMENSIONS = 8,
    MAX_LIST_BYTES = 1 << 20,
};

/* A list holds these words for each tensor, and then its dimensions. */
struct tensor_head {
    uint32_t role, format, type, rank;
};

/* What follows the first zero of a shape may be garbage. */
uint32_t tensors_read(struct cann *cann, const uint8_t *tensors, size_t count) {
    struct buffer *list = cann_fresh_scratch(cann);
    char *room = buffer_room(list, count * (TENSOR_SIZE + sizeof(uint32_t)));
    if (!cann_allocated(cann, room))
        return 0;
    for (const uint8_t *tensor = tensors; count--; tensor += TENSOR_SIZE) {
        struct tensor_head head = {u32_at(tensor), u32_at(tensor + 4), u32_at(tensor + 8), 0};
        const uint8_t *dimensions = tensor + 12;
        while (head.rank < MAX_DIMENSIONS && u32_at(dimensions + 4 * head.rank))
            head.rank++;
        memcpy(room, &head, sizeof head);
        memcpy(room + sizeof head, dimensions, MAX_DIMENSIONS * sizeof(uint32_t));
        room += sizeof head + head.rank * sizeof(uint32_t);
    }
    return cann_intern(cann, &cann->tensor_lists, list->bytes, (size_t)(room - list->bytes));
}

uint32_t tensors_join(struct cann *cann, uint32_t earlier, uint32_t later) {
    struct buffer *list = cann_fresh_scratch(cann);
    buffer_add_text(list, cann->tensor_lists.texts.items[earlier]);
    buffer_add_text(list, cann->tensor_lists.texts.items[later]);
    if (!cann_allocated(cann, !list->failed) || list->length > MAX_LIST_BYTES)
        return earlier;
    return cann_intern(cann, &cann->tensor_lists, list->bytes, list->length);
}

enum tensor_field {
    FIELD_SHAPE,
    FIELD_TYPE,
    FIELD_FORMAT,
};

static void add_format(struct buffer *out, uint32_t format) {
    bool is_undefined = format == UINT32_MAX;
    cann_add_name(out, NAMES_FORMAT, is_undefined ? format : format & 0xFF);
    if (!is_undefined && format >> 8 & 0xFFFF) {
        buffer_add_char(out, ':');
        number_add_unsigned(out, format >> 8 & 0xFFFF);
    }
}

static void add_field(struct buffer *out, struct tensor_head head, const uint8_t *dimensions,
                      enum tensor_field field) {
    if (field == FIELD_TYPE)
        cann_add_name(out, NAMES_DATA_TYPE, head.type);
    if (field == FIELD_FORMAT)
        add_format(out, head.format);
    for (size_t at = 0; field == FIELD_SHAPE && at < head.rank; at++) {
        if (at)
            buffer_add_char(out, ',');
        number_add_unsigned(out, u32_at(dimensions + 4 * at));
    }
}

static uint32_t join_field(struct cann *cann, struct text list, uint32_t role,
                           enum tensor_field field) {
    struct buffer *out = cann_fresh_scratch(cann);
    for (size_t found = 0; list.length;) {
        struct tensor_head head;
        memcpy(&head, list.bytes, sizeof head);
        if (head.role == role && found++)
            buffer_add_char(out, ';');
        if (head.role == role)
            add_field(out, head, (const uint8_t *)list.bytes + sizeof head, field);
        list = text_after(list, sizeof head + head.rank * sizeof(uint32_t));
    }
    return cann_scratch_text(cann);
}

void tensors_describe(struct cann *cann, uint32_t list, struct task_detail *detail) {
    enum {
        INPUT,
        OUTPUT
    };
    struct text tensors = cann->tensor_lists.texts.items[list];
    detail->input_shapes = join_field(cann, tensors, INPUT, FIELD_SHAPE);
    detail->input_types = join_field(cann, tensors, INPUT, FIELD_TYPE);
    detail->input_formats = join_field(cann, tensors, INPUT, FIELD_FORMAT);
    detail->output_shapes = join_field(cann, tensors, OUTPUT, FIELD_SHAPE);
    detail->output_types = join_field(cann, tensors, OUTPUT, FIELD_TYPE);
    detail->output_formats = join_field(cann, tensors, OUTPUT, FIELD_FORMAT);
}
