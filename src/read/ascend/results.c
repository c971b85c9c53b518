/* Earlier results, as a source of whole sides and of the parts that a rawer source has lost. */
#include "read/ascend/ascend.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

static char *find_database(const struct ascend *capture) {
    return ascend_find_first(capture->results, "ascend_pytorch_profiler", ".db");
}

/* Only a plain array can be judged by its end. */
static bool is_cut_off(const char *timeline) {
    char first = 0, end[64];
    int fd = open(timeline, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    off_t size = lseek(fd, 0, SEEK_END),
          from = size > (off_t)sizeof end ? size - (off_t)sizeof end : 0;
    ssize_t length =
        file_read_at(fd, &first, 1, 0) == 1 ? file_read_at(fd, end, sizeof end, (uint64_t)from) : 0;
    close(fd);
    while (length > 0 && (uint8_t)end[length - 1] <= ' ')
        length--;
    return size == 0 || (first == '[' && (length <= 0 || end[length - 1] != ']'));
}

static opscope_error *read_events(struct ascend *capture, char *view, const char *database,
                                  unsigned sides) {
    if (view && database && is_cut_off(view) && ascend_is_database(database)) {
        RETURN_IF_ERROR(ascend_tolerate(capture, error_new(EBADMSG, "%s is cut off", view),
                                        "the events are taken from the database"));
        view = NULL;
    }
    if (!view)
        return database ? ascend_read_database(capture, database, sides) : NULL;
    RETURN_IF_ERROR(ascend_read_timeline(capture, &(struct paths){&view, 1, 1}, sides));
    return database && sides & SIDE_DEVICE ? ascend_keep_database(capture, database) : NULL;
}

/* The sides of which the model has no memory rows. */
static unsigned sides_without_memory(const struct model *model) {
    unsigned found = model->memory.count ? SIDE_HOST : 0;
    if (model_table(model, "operator_memory") || model_table(model, "memory_record") ||
        model_table(model, "npu_mem"))
        found |= SIDE_DEVICE;
    for (size_t row = 0; row < model->blocks.count; row++)
        found |=
            text_starts_with(model_text(model, model->blocks.items[row].name), GRAPH_ENGINE_PREFIX)
                ? SIDE_DEVICE
                : SIDE_HOST;
    for (size_t row = 0; row < model->usage.count; row++)
        found |= ascend_side_of(model->usage.items[row].component);
    return ~found & (SIDE_HOST | SIDE_DEVICE);
}

/* The timeline has no memory, so where a table of it is gone, the database has the only copy. */
static opscope_error *read_stored_memory(struct ascend *capture, const char *database,
                                         unsigned sides) {
    struct model *model = capture->model;
    size_t blocks = model->blocks.count, usage = model->usage.count;
    bool has_blocks = folder_has(capture->results, "operator_memory.csv"),
         has_usage = folder_has(capture->results, "memory_record.csv");
    if (!sides || !database || (has_blocks && has_usage) || !ascend_is_database(database))
        return NULL;
    opscope_error *error = ascend_read_database_memory(capture, database, sides);
    model->blocks.count = has_blocks ? blocks : model->blocks.count;
    model->usage.count = has_usage ? usage : model->usage.count;
    return error;
}

opscope_error *ascend_read_results(struct ascend *capture, unsigned sides) {
    struct model *model = capture->model;
    char *database = find_database(capture);
    char *view = ascend_find_first(capture->results, "trace_view.json", "");
    opscope_error *error = read_events(capture, view, database, sides);
    if (!error && view)
        error = read_stored_memory(capture, database, sides & sides_without_memory(model));
    model->run.has_only_tables = !model->ranges.count && !model->tasks.count &&
                                 !model->api_calls.count && !model->calls.count &&
                                 !model->marks.count;
    if (model->run.has_only_tables && !view && !database)
        model_warn(model,
                   "%s has no trace_view.json and no main database; there is no timeline, and the "
                   "tables are carried over",
                   capture->results);
    if (database)
        ascend_take_rank(model, database);
    free(database);
    free(view);
    RETURN_IF_ERROR(error);
    RETURN_IF_ERROR(ascend_read_result_tables(capture, sides));
    return sides & SIDE_DEVICE ? ascend_read_communication(capture, capture->results, true) : NULL;
}

opscope_error *ascend_complete_from_results(struct ascend *capture, unsigned sides) {
    struct model *model = capture->model;
    if (!sides || health_shows_damage(capture->results))
        return NULL;
    char *database = find_database(capture);
    unsigned lacking = sides & sides_without_memory(model);
    opscope_error *error = read_stored_memory(capture, database, lacking);
    /* torch_npu moves CANN's database from the export into its results. */
    if (!error && database && sides & SIDE_DEVICE && model->run.has_vendor_timeline)
        error = ascend_keep_database(capture, database);
    free(database);
    if (!error && lacking)
        error = ascend_read_result_memory(capture, lacking);
    if (error || !(sides & SIDE_DEVICE))
        return error;
    RETURN_IF_ERROR(ascend_read_system_tables(capture));
    /* Without a matrix, theirs is no more than what the kernels tell. */
    bool has_analysis = folder_has(capture->results, "communication_matrix.json") ||
                        !folder_has(capture->results, "communication.json");
    return has_analysis && !model->transfers.count && !model->links.count
               ? ascend_read_communication(capture, capture->results, true)
               : NULL;
}
