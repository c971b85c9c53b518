/* The table set: the files of Ascend's ASCEND_PROFILER_OUTPUT, from any profile. */
#include "base/file.h"
#include "write/text_file.h"
#include "write/write.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

static bool has_memory_events(const struct model *model) {
    return model->memory.count > 0;
}

static const struct {
    const char *name;
    model_writer *write;
    bool (*applies)(const struct model *model); /* NULL for always */
} tables[] = {
    {"trace_view.json", write_trace_view, NULL},
    {"operator_details.csv", write_operator_details, NULL},
    {"operator_memory.csv", write_operator_memory, has_memory_events},
    {"memory_record.csv", write_memory_record, has_memory_events},
    {"opscope_health.json", write_health, NULL},
};

void health_add_json(struct buffer *out, const struct model *model) {
    for (size_t at = 0; at < HEALTH_COUNT; at++)
        buffer_printf(out, "%s\"%s\": %" PRIu64, at ? ", " : "{", health_descriptions[at].name,
                      model->health[at]);
    buffer_add_char(out, '}');
}

opscope_error *write_health(const struct model *model, const char *path,
                            const struct opscope_export_options *options) {
    struct buffer text = {0};
    health_add_json(&text, model);
    buffer_add_char(&text, '\n');
    return text_file_write_buffer(path, &text);
}

opscope_error *write_table_set(const struct model *model, const char *folder,
                               const struct opscope_export_options *options) {
    RETURN_IF_ERROR(folder_create(folder));
    char *marker = path_join(folder, "analyse.done");
    if (!marker)
        return error_no_memory();
    unlink(marker);
    opscope_error *error = NULL;
    for (size_t at = 0; !error && at < COUNT_OF(tables); at++) {
        if (tables[at].applies && !tables[at].applies(model))
            continue;
        char *path = path_join(folder, tables[at].name);
        error = path ? tables[at].write(model, path, options) : error_no_memory();
        free(path);
    }
    if (!error)
        error = text_file_write_buffer(marker, &(struct buffer){0});
    free(marker);
    return error;
}
