/* A capture holds much twice: as text, and in a database. Where the text is cut off or missing,
 * the database or the events stand in for it. */
#include "read/ascend/ascend.h"

#include <fcntl.h>
#include <unistd.h>

static struct text without_blank_end(struct text text, char also) {
    while (text.length &&
           ((uint8_t)text.bytes[text.length - 1] <= ' ' || text.bytes[text.length - 1] == also))
        text.length--;
    return text;
}

/* Only a plain array can be judged by its end. */
static bool is_cut_off(const char *timeline) {
    char first = 0, bytes[64];
    int fd = open(timeline, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    off_t size = lseek(fd, 0, SEEK_END),
          from = size > (off_t)sizeof bytes ? size - (off_t)sizeof bytes : 0;
    ssize_t length = file_read_at(fd, &first, 1, 0) == 1
                         ? file_read_at(fd, bytes, sizeof bytes, (uint64_t)from)
                         : 0;
    close(fd);
    if (first != '[')
        return size == 0;
    struct text end = without_blank_end((struct text){bytes, length > 0 ? (size_t)length : 0}, 0);
    if (!text_ends_with(end, "]"))
        return true;
    end.length--;
    end = without_blank_end(end, ',');
    return end.length && !text_ends_with(end, "}") && !text_is(end, "[");
}

opscope_error *ascend_read_events(struct ascend *capture, const struct paths *timeline,
                                  const char *database, unsigned sides) {
    bool is_partial = false;
    RETURN_IF_ERROR(ascend_check_slices(capture, timeline, &is_partial));
    const char *cut = NULL;
    for (size_t at = 0; database && !cut && at < timeline->count; at++)
        cut = is_cut_off(timeline->items[at]) ? timeline->items[at] : NULL;
    if (timeline->count && database && sides & SIDE_DEVICE)
        RETURN_IF_ERROR(ascend_keep_database(capture, database));
    bool can_stand_in = (is_partial || cut) && database &&
                        (sides & SIDE_DEVICE ? capture->database != NULL : true) &&
                        ascend_is_database(database);
    if (timeline->count && !can_stand_in)
        return ascend_read_timeline(capture, timeline, sides);
    if (cut)
        RETURN_IF_ERROR(ascend_tolerate(capture, error_new(EBADMSG, "%s is cut off", cut),
                                        "the events are taken from the database"));
    capture->has_stored_tasks = database && sides & SIDE_DEVICE;
    return database ? ascend_read_database(capture, database, sides) : NULL;
}

static bool is_partial(const struct model *model, const char *name) {
    const struct table *table = model_table(model, name);
    return table && table->is_partial;
}

static size_t count_kernels(const struct model *model) {
    size_t count = 0;
    for (size_t row = 0; row < model->tasks.count; row++)
        count += task_is_kernel(&model->tasks.items[row]) || model->tasks.items[row].is_listed;
    return count;
}

static opscope_error *settle_kernels(struct ascend *capture) {
    static const char *const names[] = {"op_summary", "kernel_details"};
    struct model *model = capture->model;
    bool has_whole = false;
    for (size_t at = 0; at < COUNT_OF(names); at++)
        has_whole |= model_table(model, names[at]) && !is_partial(model, names[at]);
    size_t kernels = count_kernels(model);
    bool uses_database = !has_whole && kernels && capture->database;
    for (size_t at = 0; at < COUNT_OF(names); at++)
        if ((has_whole || uses_database) && is_partial(model, names[at]))
            model_drop_table(model, names[at]);
    if (uses_database && !capture->has_stored_tasks)
        RETURN_IF_ERROR(ascend_describe_from_database(capture, capture->database));
    ascend_join_kernels(capture);
    for (size_t at = 0; at < COUNT_OF(names); at++)
        if (is_partial(model, names[at]) &&
            model_table(model, names[at])->row_ends.count <= kernels)
            model_drop_table(model, names[at]);
    return NULL;
}

static bool has_usage(const struct model *model, unsigned component) {
    for (size_t row = 0; row < model->usage.count; row++)
        if (model->usage.items[row].component == component)
            return true;
    return false;
}

static opscope_error *settle_memory(struct ascend *capture) {
    static const char *const names[] = {"operator_memory", "memory_record", "npu_mem",
                                        "npu_module_mem"};
    struct model *model = capture->model;
    bool has_partial = false;
    for (size_t at = 0; at < COUNT_OF(names); at++)
        has_partial |= is_partial(model, names[at]);
    if (has_partial && capture->database && !capture->has_stored_tasks &&
        !(ascend_sides_with_memory_rows(model) & SIDE_DEVICE))
        RETURN_IF_ERROR(ascend_read_database_memory(capture, capture->database, SIDE_DEVICE));
    /* What a database has given is not taken twice. */
    if (capture->database && has_usage(model, COMPONENT_GRAPH_ENGINE)) {
        model_drop_table(model, "operator_memory");
        model_drop_table(model, "memory_record");
    }
    if (capture->database && has_usage(model, COMPONENT_PROCESS))
        model_drop_table(model, "npu_mem");
    ascend_take_cann_memory(capture);
    return NULL;
}

opscope_error *ascend_settle_tables(struct ascend *capture) {
    struct model *model = capture->model;
    const struct {
        const char *name;
        size_t events;
    } derivable[] = {{"op_statistic", model->tasks.count},
                     {"task_time", model->tasks.count},
                     {"api_statistic", model->api_calls.count}};
    for (size_t at = 0; at < COUNT_OF(derivable); at++)
        if (derivable[at].events && is_partial(model, derivable[at].name))
            model_drop_table(model, derivable[at].name);
    RETURN_IF_ERROR(settle_kernels(capture));
    return settle_memory(capture);
}
