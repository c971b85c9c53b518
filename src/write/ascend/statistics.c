/* op_statistic.csv, api_statistic.csv and step_trace_time.csv. */
#include "codec/csv.h"
#include "codec/number.h"
#include "write/ascend/kernels.h"
#include "write/text_file.h"
#include "write/write.h"

#include <math.h>
#include <stdlib.h>

struct group {
    int32_t device;
    struct text name, kind;
    int64_t count, total, least, most;
    double mean, squares; /* in ns, of the differences from the mean */
};

struct groups {
    ARRAY(struct group) rows;
    struct map by_key;
    bool failed;
};

/* A new one has a count of 0, and no name yet. NULL if there is no memory. */
static inline struct group *find_group(struct groups *groups, uint64_t key, int32_t device) {
    uint32_t row = map_get(&groups->by_key, key, (uint32_t)device);
    if (LIKELY(row != NO_ROW))
        return &groups->rows.items[row];

    struct group fresh = {.device = device, .least = INT64_MAX, .most = INT64_MIN};
    row = MAP_PUSH(&groups->by_key, key, (uint32_t)device, groups->rows, fresh);
    groups->failed |= row == NO_ROW;
    return groups->failed ? NULL : &groups->rows.items[row];
}

static inline void add_duration(struct group *group, int64_t duration) {
    group->count++;
    group->total += duration;
    group->least = time_least(group->least, duration);
    group->most = time_most(group->most, duration);
    double before = (double)duration - group->mean;
    group->mean += before / (double)group->count;
    group->squares += before * ((double)duration - group->mean);
}

/* Three decimals, without the zeros at the end. */
static void add_thousandths(struct buffer *out, int64_t value) {
    buffer_add_char(out, ',');
    number_add_short_microseconds(out, value);
    if (!out->failed && value % 1000 == 0)
        out->length -= strlen(".0");
}

static void add_rounded(struct buffer *out, double thousandths) {
    add_thousandths(out, fabs(thousandths) < 0x1p62 ? llround(thousandths) : INT64_MAX);
}

static void add_text(struct buffer *out, struct text text) {
    buffer_add_char(out, ',');
    csv_add_text(out, text);
}

static opscope_error *finish(struct groups *groups, const char *path, struct buffer *out) {
    out->failed |= groups->failed;
    free(groups->rows.items);
    map_free(&groups->by_key);
    return text_file_write_buffer(path, out);
}

static int compare_names(const void *a, const void *b) {
    const struct group *left = a, *right = b;
    int order = strcmp(left->name.bytes, right->name.bytes);
    return order ? order : strcmp(left->kind.bytes, right->kind.bytes);
}

static int compare_totals(const void *a, const void *b) {
    const struct group *left = a, *right = b;
    return left->device != right->device ? COMPARE(left->device, right->device)
           : left->total != right->total ? COMPARE(right->total, left->total)
                                         : compare_names(a, b);
}

static void add_kernel_group(struct buffer *out, const struct group *group, int64_t device_total) {
    number_add_integer(out, group->device);
    add_text(out, group->name);
    add_text(out, group->kind);
    buffer_add_char(out, ',');
    number_add_integer(out, group->count);
    add_thousandths(out, group->total);
    add_thousandths(out, group->least);
    add_rounded(out, (double)group->total / (double)group->count);
    add_thousandths(out, group->most);
    add_rounded(out, device_total ? 1e5 * (double)group->total / (double)device_total : 0);
    buffer_add_string(out, CSV_LINE_END);
}

opscope_error *write_op_statistic(const struct model *model, const char *path,
                                  const struct opscope_export_options *options) {
    struct groups groups = {0};
    for (size_t row = 0; row < model->tasks.count; row++) {
        const struct task *task = &model->tasks.items[row];
        const struct task_detail *detail = model_detail(model, task);
        uint32_t type = detail->type ? detail->type : task->name;
        if (task->kind != TASK_COMPUTE &&
            (!task->is_listed || text_is(kernels_core(model, task), "COMMUNICATION")))
            continue;
        struct group *group = find_group(&groups, (uint64_t)type << 32 | detail->core,
                                         model->tracks.items[task->track].device);
        if (groups.failed)
            break;
        if (!group->count) {
            group->name = model_text(model, type);
            group->kind = kernels_core(model, task);
        }
        add_duration(group, task->end - task->start);
    }
    struct group *rows = groups.rows.items;
    array_sort(rows, groups.rows.count, sizeof *rows, compare_totals);
    struct buffer out = {0};
    buffer_add_string(&out, "Device_id,OP Type,Core Type,Count,Total Time(us),Min Time(us),"
                            "Avg Time(us),Max Time(us),Ratio(%)" CSV_LINE_END);
    for (size_t first = 0, end = 0; first < groups.rows.count && !groups.failed;) {
        int64_t total = 0;
        for (; end < groups.rows.count && rows[end].device == rows[first].device; end++)
            total += rows[end].total;
        while (first < end)
            add_kernel_group(&out, &rows[first++], total);
    }
    return finish(&groups, path, &out);
}

static void add_api_group(struct buffer *out, const struct group *group) {
    double mean = (double)group->total / (double)group->count;
    buffer_add_string(out, "host");
    add_text(out, group->kind);
    add_text(out, group->name);
    add_thousandths(out, group->total);
    buffer_add_char(out, ',');
    number_add_integer(out, group->count);
    add_rounded(out, mean);
    add_thousandths(out, group->least);
    add_thousandths(out, group->most);
    add_rounded(out, group->squares / (double)group->count / 1000); /* in square microseconds */
    buffer_add_string(out, CSV_LINE_END);
}

opscope_error *write_api_statistic(const struct model *model, const char *path,
                                   const struct opscope_export_options *options) {
    struct groups groups = {0};
    for (size_t row = 0; row < model->api_calls.count; row++) {
        const struct api_call *call = &model->api_calls.items[row];
        if (!api_call_is_to_library(call))
            continue;
        struct group *group =
            find_group(&groups, (uint64_t)call->name << 32 | call->level, call->kind);
        if (groups.failed)
            break;
        if (!group->count) {
            group->name = model_text(model, call->name);
            group->kind = kernels_api_level(model, call);
        }
        add_duration(group, call->end - call->start);
    }
    array_sort(groups.rows.items, groups.rows.count, sizeof(struct group), compare_names);
    struct buffer out = {0};
    buffer_add_string(
        &out,
        "Device_id,Level,API Name,Time(us),Count,Avg(us),Min(us),Max(us),Variance" CSV_LINE_END);
    for (size_t row = 0; row < groups.rows.count && !groups.failed; row++)
        add_api_group(&out, &groups.rows.items[row]);
    return finish(&groups, path, &out);
}

void step_time_figures(const struct step_time *time, int64_t figures[STEP_FIGURE_COUNT]) {
    int64_t exposed = time->spent[OVERLAP_EXPOSED],
            communication = time->spent[OVERLAP_COMMUNICATION];
    const int64_t in_order[STEP_FIGURE_COUNT] = {
        time->spent[OVERLAP_COMPUTING],
        exposed,
        communication - exposed,
        communication,
        time->spent[OVERLAP_FREE],
        time->stage,
        time->bubble,
        exposed > time->bubble ? exposed - time->bubble : 0,
        time->preparing,
    };
    memcpy(figures, in_order, sizeof in_order);
}

opscope_error *write_step_trace_time(const struct model *model, const char *path,
                                     const struct opscope_export_options *options) {
    struct buffer out = {0};
    buffer_add_string(&out,
                      "Device_id,Step,Computing,Communication(Not "
                      "Overlapped),Overlapped,Communication,Free,Stage,Bubble,"
                      "Communication(Not Overlapped and Exclude Receive),Preparing" CSV_LINE_END);
    for (size_t row = 0; row < model->step_times.count; row++) {
        const struct step_time *time = &model->step_times.items[row];
        int64_t figures[STEP_FIGURE_COUNT];
        step_time_figures(time, figures);
        number_add_integer(&out, time->device);
        buffer_add_char(&out, ',');
        if (time->step != NO_ROW)
            number_add_integer(&out, model->steps.items[time->step].number);
        for (size_t at = 0; at < STEP_FIGURE_COUNT; at++)
            csv_add_sum(&out, figures[at], figures[at] != 0);
        buffer_add_string(&out, CSV_LINE_END);
    }
    return text_file_write_buffer(path, &out);
}
