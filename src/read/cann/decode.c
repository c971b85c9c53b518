/* Opening a PROF_* folder, running the stages, and saying what the result can be trusted for. */
#include "read/cann/cann.h"

#include "base/file.h"
#include "codec/number.h"
#include "read/cann/communication.h"
#include "read/cann/output.h"

#include <malloc.h>
#include <stdlib.h>

/* The number in device_<n>, or -1. */
static int32_t device_number(const char *path) {
    struct text name = text_of(path_name(path));
    int64_t number = -1;
    if (text_starts_with(name, "device_") && path_is_folder(path))
        number_read_integer(text_after(name, strlen("device_")), &number);
    return number >= 0 && number <= UINT16_MAX ? (int32_t)number : -1;
}

bool cann_has_raw_data(const char *folder) {
    CLEANUP(paths_free) struct paths entries = {0};
    opscope_error_free(folder_list(folder, &entries));
    bool has_data = false;
    for (size_t at = 0; at < entries.count && !has_data; at++) {
        const char *path = entries.items[at];
        if (strcmp(path_name(path), "host") != 0 && device_number(path) < 0)
            continue;
        struct part part = {.path = strdup(path)};
        opscope_error_free(part.path ? stream_list_slices(&part) : error_no_memory());
        has_data = part.slices.count;
        part_free(&part);
    }
    return has_data;
}

/* Turns an error into a warning, unless the decoder cannot go on. Returns whether there was none.
 */
static bool tolerate(struct cann *cann, opscope_error *error, const char *consequence) {
    if (!error)
        return true;
    int code = opscope_error_code(error);
    if (!cann->error && (code == ENOTSUP || code == ENOMEM || code == ERROR_PAST_LIMIT)) {
        cann->error = error;
        return false;
    }
    CANN_REPORT(cann, HEALTH_DAMAGED_PARTS, 1, "%s: %s", consequence, opscope_error_message(error));
    opscope_error_free(error);
    return false;
}

static void finish_opening(struct cann *cann, struct part *part) {
    const struct part *fallback =
        part->device < 0 && cann->devices.count ? cann->devices.items : NULL;
    if (fallback)
        memcpy(part->level, fallback->level, sizeof part->level);
    tolerate(cann, part_read_settings(part),
             fallback && fallback->level[0] ? "the level is taken from the device's files"
                                            : "the level and the counters are not known");
    tolerate(cann, stream_list_slices(part), "records are left out");
    stream_report_missing_ends(cann, part);
    FOR_EACH (slice, part->slices)
        cann->bytes_in_all += slice->size;
}

static void open_devices(struct cann *cann) {
    CLEANUP(paths_free) struct paths entries = {0};
    cann->error = folder_list(cann->folder, &entries);
    for (size_t at = 0; at < entries.count && !cann_has_stopped(cann); at++) {
        struct part part = {.device = device_number(entries.items[at]),
                            .shift = cann->model->run.cann_shift_ns};
        if (part.device < 0)
            continue;
        part.path = entries.items[at];
        entries.items[at] = NULL;
        if (tolerate(cann, part_read(&part), "a device is left out") &&
            CANN_PUSH(cann, cann->devices, part))
            finish_opening(cann, &cann->devices.items[cann->devices.count - 1]);
        else
            part_free(&part);
    }
}

static uint32_t take_spare_pid(struct cann *cann) {
    uint32_t pid = FIRST_SPARE_PID - cann->model->spare_pid_count++;
    return pid != cann->host.pid ? pid : FIRST_SPARE_PID - cann->model->spare_pid_count++;
}

/* A device's folder describes the host's clock too, which serves if the host's own is damaged. */
static void open_host(struct cann *cann) {
    struct part *host = &cann->host;
    *host = (struct part){.path = path_join(cann->folder, "host"),
                          .device = -1,
                          .shift = cann->model->run.cann_shift_ns};
    if (!cann_allocated(cann, host->path))
        return;
    opscope_error *error = part_read(host);
    if (error && !cann->devices.count) {
        cann->error = error;
        return;
    }
    if (!tolerate(cann, error, "the host's times are taken from the device's files")) {
        char *path = host->path;
        *host = cann->devices.items[0];
        host->path = path;
        host->device = -1;
        host->slices = (__typeof__(host->slices)){0};
    }
    finish_opening(cann, host);
    for (size_t at = 0; at < cann->devices.count; at++) {
        part_align_clocks(host, &cann->devices.items[at], at == 0);
        cann->devices.items[at].pid = host->pid;
        cann->devices.items[at].lane_owner =
            cann->devices.items[at].device < LANE_DEVICES ? host->pid : take_spare_pid(cann);
        part_bound_clocks(&cann->devices.items[at]);
    }
    part_bound_clocks(host);
}

/* The arrays of the stages leave holes in glibc's heap that the model's larger ones cannot use. */
static void return_freed_memory(const struct cann *cann) {
#ifdef __GLIBC__
    if (cann->bytes_in_all > 64 << 20)
        malloc_trim(0);
#endif
}

static void free_runs(struct cann *cann, struct part *part) {
    FOR_EACH_LANE (lane, cann, part) {
        free(lane->runs.items);
        lane->runs = (__typeof__(lane->runs)){0};
    }
    return_freed_memory(cann);
}

static void run_stages(struct cann *cann) {
    static void (*const host_stages[])(struct cann *) = {
        open_devices,           open_host,
        cann_read_dictionaries, cann_read_host,
        cann_read_host_marks,   cann_read_operator_memory,
    };
    /* The runs are freed before the counters come, which keeps the peak of memory low. */
    static void (*const device_stages[])(struct cann *, struct part *) = {
        cann_read_task_log, cann_read_ai_cpu,        cann_join,
        cann_add_tasks,     cann_add_ai_cpu_kernels, communication_add_collectives,
        free_runs,          cann_add_device_marks,   cann_read_counters,
        cann_read_cache,    cann_read_device_memory, cann_draw_logical_streams,
        cann_read_network,
    };
    for (size_t at = 0; at < COUNT_OF(host_stages) && !cann_has_stopped(cann); at++)
        host_stages[at](cann);
    FOR_EACH_MUTABLE (each, cann->devices)
        for (size_t at = 0; at < COUNT_OF(device_stages) && !cann_has_stopped(cann); at++)
            device_stages[at](cann, each);
}

static void free_rest(struct cann *cann) {
    part_free(&cann->host);
    FOR_EACH_MUTABLE (device, cann->devices)
        part_free(device);
    free(cann->devices.items);
    free(cann->trace_points.items);
    free(cann->ai_cpu_kernels.items);
    map_free(&cann->hashes);
    map_free(&cann->type_names);
    map_free(&cann->mark_messages);
    map_free(&cann->logical_streams);
    pool_free(&cann->works);
    pool_free(&cann->tensor_lists);
    buffer_free(&cann->scratch);
}

static void describe_run(struct cann *cann) {
    struct run *run = &cann->model->run;
    run->platform = cann_text(cann, "npu");
    run->wants_device = run->has_step_windows = true;
    if (run->level == LEVEL_UNKNOWN)
        run->level = part_level(&cann->host);
    if (!run->host_name)
        run->host_name = cann_text(cann, cann->host.host_name);
}

opscope_error *cann_decode(const char *folder, const struct opscope_open_options *options,
                           struct model *model) {
    struct communication communication = {0};
    CLEANUP(tables_free) struct cann_tables tables = {0};
    struct cann cann = {.model = model,
                        .builder = builder_start(model),
                        .folder = folder,
                        .progress = &options->progress,
                        .communication = &communication,
                        .tables = &tables,
                        .module_memory = {.name = "npu_module_mem"},
                        .cache = {.name = "l2_cache"},
                        .preprocessing = {.name = "data_preprocess"}};
    run_stages(&cann);
    if (!cann_has_stopped(&cann))
        cann_report_limits(&cann);
    cann_free_lanes(&cann);
    communication_free(&communication);
    struct vendor_table *passthrough[] = {&cann.module_memory, &cann.cache, &cann.preprocessing};
    for (size_t at = 0; at < COUNT_OF(passthrough); at++)
        if (passthrough[at]->row_ends.count || passthrough[at]->cells.failed)
            model_take_vendor_table(model, passthrough[at]);
    if (!cann_has_stopped(&cann)) {
        describe_run(&cann);
        tables_finish(&cann);
    }
    builder_finish(&cann.builder);
    free_rest(&cann);
    return_freed_memory(&cann);
    return !cann.error && model->out_of_memory ? error_no_memory() : cann.error;
}
