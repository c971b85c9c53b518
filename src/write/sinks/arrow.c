/* A result as an Arrow stream of one batch, which shares the result's memory. */
#include "base/arrow.h"
#include "write/sinks/result.h"

#include <stdlib.h>

/* What one schema or batch points to. A consumer may move a child out and release it later, on any
 * thread, so the parent and each child count as a user. */
struct export {
    atomic_size_t users;
    opscope_result *result;
    void **children;
    const void *no_validity;
    struct exported_column {
        struct ArrowSchema schema;
        struct ArrowArray array;
        const void *buffers[3];
    } columns[];
};

static struct export *begin_export(opscope_result *result) {
    size_t width = result->width;
    struct export *export =
        calloc(1, sizeof *export + width * (sizeof *export->columns + sizeof(void *)));
    if (!export)
        return NULL;
    export->users = width + 1;
    export->result = result;
    export->children = (void **)(export->columns + width);
    result->references++;
    return export;
}

static void leave(struct export *export) {
    if (--export->users)
        return;
    opscope_result_close(export->result);
    free(export);
}

static void release_schema(struct ArrowSchema *schema) {
    for (int64_t at = 0; at < schema->n_children; at++)
        if (schema->children[at]->release)
            release_schema(schema->children[at]);
    schema->release = NULL;
    leave(schema->private_data);
}

static void release_array(struct ArrowArray *array) {
    for (int64_t at = 0; at < array->n_children; at++)
        if (array->children[at]->release)
            release_array(array->children[at]);
    array->release = NULL;
    leave(array->private_data);
}

static int get_schema(struct ArrowArrayStream *stream, struct ArrowSchema *schema) {
    /* Consumers do little with the type of nulls, so a column of nothing else is one of integers.
     */
    static const char *const formats[] = {
        [VALUE_NULL] = "l", [VALUE_INTEGER] = "l", [VALUE_REAL] = "g", [VALUE_TEXT] = "U"};
    opscope_result *result = stream->private_data;
    struct export *export = begin_export(result);
    if (!export)
        return ENOMEM;
    for (size_t at = 0; at < result->width; at++) {
        export->children[at] = &export->columns[at].schema;
        export->columns[at].schema = (struct ArrowSchema){
            formats[result->columns[at].type], result->columns[at].name,
            .flags = ARROW_FLAG_NULLABLE, .release = release_schema, .private_data = export};
    }
    *schema = (struct ArrowSchema){"+s",
                                   "",
                                   .n_children = (int64_t)result->width,
                                   .children = (struct ArrowSchema **)export->children,
                                   .release = release_schema,
                                   .private_data = export};
    return 0;
}

static int get_end(struct ArrowArrayStream *stream, struct ArrowArray *batch) {
    *batch = (struct ArrowArray){0};
    return 0;
}

static int get_batch(struct ArrowArrayStream *stream, struct ArrowArray *batch) {
    opscope_result *result = stream->private_data;
    struct export *export = begin_export(result);
    if (!export)
        return ENOMEM;
    for (size_t at = 0; at < result->width; at++) {
        const struct result_column *column = &result->columns[at];
        struct exported_column *child = &export->columns[at];
        export->children[at] = &child->array;
        *child = (struct exported_column){
            .array = {(int64_t)opscope_result_rows(result), (int64_t)column->null_count,
                      .n_buffers = column->type == VALUE_TEXT ? 3 : 2, .buffers = child->buffers,
                      .release = release_array, .private_data = export},
            .buffers = {column->validity, column->words, buffer_text(&column->texts).bytes}};
    }
    *batch = (struct ArrowArray){(int64_t)opscope_result_rows(result),
                                 .n_buffers = 1,
                                 .n_children = (int64_t)result->width,
                                 .buffers = &export->no_validity,
                                 .children = (struct ArrowArray **)export->children,
                                 .release = release_array,
                                 .private_data = export};
    stream->get_next = get_end;
    return 0;
}

static const char *get_last_error(struct ArrowArrayStream *stream) {
    return "out of memory";
}

static void release_stream(struct ArrowArrayStream *stream) {
    opscope_result_close(stream->private_data);
    stream->release = NULL;
}

void opscope_result_stream(opscope_result *result, struct ArrowArrayStream *stream) {
    result->references++;
    *stream =
        (struct ArrowArrayStream){get_schema, get_batch, get_last_error, release_stream, result};
}
