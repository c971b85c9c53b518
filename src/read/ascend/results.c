/* Earlier results, as a source of whole sides and of the parts that a rawer source has lost. */
#include "read/ascend/ascend.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

static char *find_database(const struct ascend *capture) {
    return ascend_find_first(capture->results, "ascend_pytorch_profiler", ".db");
}

static unsigned sides_without_memory(const struct model *model) {
    unsigned found = ascend_sides_with_memory_rows(model);
    if (model_table(model, "operator_memory") || model_table(model, "memory_record") ||
        model_table(model, "npu_mem"))
        found |= SIDE_DEVICE;
    return ~found & (SIDE_HOST | SIDE_DEVICE);
}

/* Every writer of these files ends its last row. */
static bool has_whole_table(const struct ascend *capture, const char *name) {
    char last = 0, *path = path_join(capture->results, name);
    int fd = path ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    free(path);
    if (fd < 0)
        return false;
    off_t size = lseek(fd, 0, SEEK_END);
    bool has_end = size > 0 && file_read_at(fd, &last, 1, (uint64_t)size - 1) == 1 && last == '\n';
    close(fd);
    return has_end;
}

/* The timeline has no memory, so where a table of it is lost, the database has the only copy. */
static opscope_error *read_stored_memory(struct ascend *capture, const char *database,
                                         unsigned sides) {
    struct model *model = capture->model;
    size_t blocks = model->blocks.count, usage = model->usage.count;
    bool has_blocks = has_whole_table(capture, "operator_memory.csv"),
         has_usage = has_whole_table(capture, "memory_record.csv");
    if (!sides || !database || (has_blocks && has_usage) || !ascend_is_database(database))
        return NULL;
    opscope_error *error = ascend_read_database_memory(capture, database, sides);
    model->blocks.count = has_blocks ? blocks : model->blocks.count;
    model->usage.count = has_usage ? usage : model->usage.count;
    return error;
}

void ascend_take_decoding(struct ascend *capture, const struct json_member *health, size_t count) {
    static const enum health_counter counters[] = {
        HEALTH_UNDESCRIBED_KERNELS, HEALTH_HALF_LOGGED_TASKS,  HEALTH_LOST_WRAPS,
        HEALTH_UNMATCHED_COUNTERS,  HEALTH_UNKNOWN_RECORDS,    HEALTH_UNDECODED_STREAMS,
        HEALTH_UNCONFIRMED_KINDS,   HEALTH_LOST_DEVICE_RECORDS};
    struct model *model = capture->model;
    for (size_t at = 0; at < COUNT_OF(counters); at++) {
        int64_t stated =
            json_integer_or(json_find(health, count, health_descriptions[counters[at]].name), 0);
        if (stated > 0 && (uint64_t)stated > model->health[counters[at]])
            model->health[counters[at]] = (uint64_t)stated;
    }
    if (text_is(json_bare(json_find(health, count, HEALTH_DECODER_KEY)), "native")) {
        model->run.decoder = model_intern(model, text_of("native"));
        model->run.unconfirmed = model_intern(
            model, json_text(json_find(health, count, "unconfirmed"), &capture->scratch[0]));
    }
}

static void take_stored_decoding(struct ascend *capture) {
    char *path = ascend_find_first(capture->results, HEALTH_FILE, "");
    struct buffer text = {0};
    struct json_value object = {0};
    struct json_member members[2 * HEALTH_COUNT];
    size_t count = 0;
    opscope_error_free(path ? ascend_read_object(path, &text, &object) : NULL);
    FOR_EACH_MEMBER (member, object)
        if (count < COUNT_OF(members))
            members[count++] = member;
    ascend_take_decoding(capture, members, count);
    buffer_free(&text);
    free(path);
}

opscope_error *ascend_read_results(struct ascend *capture, unsigned sides) {
    struct model *model = capture->model;
    char *database = find_database(capture);
    char *view = ascend_find_first(capture->results, "trace_view.json", "");
    capture->has_device_results = sides & SIDE_DEVICE;
    if (capture->has_device_results)
        take_stored_decoding(capture);
    opscope_error *error =
        ascend_read_events(capture, &(struct paths){&view, view != NULL, 1}, database, sides);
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
    else if (!view && !database)
        model_warn(model, "%s has no trace_view.json and no main database; %s", capture->results,
                   sides & SIDE_HOST ? "the timeline has no operators, and kernels no steps"
                                     : "kernels belong to no operator");
    if (database)
        ascend_take_rank(model, database);
    free(database);
    free(view);
    RETURN_IF_ERROR(error);
    RETURN_IF_ERROR(ascend_read_result_tables(capture, sides));
    return sides & SIDE_DEVICE ? ascend_read_communication(capture, capture->results, true) : NULL;
}

bool ascend_results_have(const struct ascend *capture, const char *name) {
    return capture->results && folder_has(capture->results, name) &&
           !health_shows_damage(capture->results);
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
    return has_analysis ? ascend_read_communication(capture, capture->results, true) : NULL;
}
