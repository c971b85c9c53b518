/* Memory: of the process and the device, of CANN's modules, and of the graph engine's operators. */
#include "codec/number.h"
#include "model/device.h"
#include "read/cann/engine_memory.h"
#include "read/cann/names.h"
#include "read/cann/output.h"
#include "read/cann/stream.h"

enum {
    KB_SHIFT = 10,
    MB_SHIFT = 20,
};

static struct opscope_device npu(int32_t index) {
    return (struct opscope_device){.type = DEVICE_PRIVATE_USE, .index = (int16_t)index};
}

static uint64_t sample_microseconds(const struct part *part, const uint8_t *record) {
    return part->has_wide_memory_times ? u64_at(record + 8) : u32_at(record);
}

static void add_sample(struct cann *cann, const struct part *part, const uint8_t *record) {
    static const char *const counters[][3] = {{"APP/DDR", "APP/HBM", "APP/Memory"},
                                              {"Device/DDR", "Device/HBM", "Device/Memory"}};
    int64_t time = part->device_clock.anchor + (int64_t)sample_microseconds(part, record) * 1000;
    bool is_device = u32_at(record + 4);
    int64_t ddr = (int64_t)u64_at(record + 16), hbm = (int64_t)u64_at(record + 24);
    if (time < part->begin)
        return;
    const int64_t values[] = {ddr, hbm, ddr + hbm};
    for (size_t at = 0; at < COUNT_OF(values); at++)
        draw_counter(cann, part, LANE_MEMORY, counters[is_device][at], "KB", time, values[at],
                     KB_SHIFT);
    TABLES_ADD(cann, TABLE_NPU_MEM, cann_text(cann, is_device ? "device" : "app"), ddr, hbm, time,
               part->device);
    if (!is_device)
        process_add_usage(cann->model, time, ddr + hbm, npu(part->device));
}

static void read_samples(struct cann *cann, struct part *part) {
    static const char *const names[] = {"npu_mem.app", "npu_mem.data"};
    const struct clock since_anchor = {
        .last_tick = (uint64_t)(part->latest - part->device_clock.anchor) / 1000};
    size_t drawn = cann->model->other_events.count;
    for (size_t at = 0; at < COUNT_OF(names); at++) {
        struct stream stream = stream_open(cann, part, names[at], (struct layout){.size = 32});
        stream.clock = &since_anchor;
        FOR_EACH_RECORD (record, stream)
            if (stream_check_tick(&stream, sample_microseconds(part, record)))
                add_sample(cann, part, record);
    }
    if (cann->model->other_events.count > drawn) {
        cann_note(cann, UNCONFIRMED_MEMORY);
        draw_process_name(cann, part, LANE_MEMORY, "NPU MEM");
    }
}

struct module_sample {
    int64_t module, time, bytes;
};

static void add_module_row(struct cann *cann, const struct part *part,
                           struct module_sample sample) {
    struct vendor_table *table = &cann->module_memory;
    struct text name = cann_name(NAMES_MODULE, (uint32_t)sample.module);
    vendor_table_add_headers(table, MODULE_MEMORY_HEADERS);
    cells_add_integer(cann, table, part->device);
    vendor_table_add_cell(table, name.length ? name : text_of("UNKNOWN"));
    cells_add_time(cann, table, sample.time, true);
    number_add_binary_fraction(cann_fresh_scratch(cann), sample.bytes, MB_SHIFT);
    cells_add_scratch(cann, table);
    buffer_printf(cann_fresh_scratch(cann), "NPU:%d", part->device);
    cells_add_scratch(cann, table);
    vendor_table_end_row(table);
    TABLES_ADD(cann, TABLE_NPU_MODULE_MEM, sample.module, sample.time, sample.bytes, part->device);
    cann_note(cann, UNCONFIRMED_MEMORY);
}

static void read_modules(struct cann *cann, struct part *part) {
    AUTO_FREE ARRAY(struct module_sample) samples = {0};
    struct stream stream = stream_open(cann, part, "npu_module_mem.data",
                                       (struct layout){.size = 24, .time_offset = 8});
    stream.clock = &part->host_clock;
    FOR_EACH_RECORD (record, stream) {
        struct module_sample sample = {u32_at(record),
                                       clock_time(&part->host_clock, u64_at(record + 8)),
                                       (int64_t)u64_at(record + 16)};
        if (sample.time >= part->begin)
            CANN_PUSH(cann, samples, sample);
    }
    cann_allocated(cann, SORT_BY(samples, time) && SORT_BY(samples, module));
    for (size_t at = 0; at < samples.count; at++)
        add_module_row(cann, part, samples.items[at]);
}

void cann_read_device_memory(struct cann *cann, struct part *part) {
    read_samples(cann, part);
    read_modules(cann, part);
}

static void add_memory_event(struct cann *cann, const uint8_t *record, struct map *blocks) {
    struct model *model = cann->model;
    int64_t time = clock_time(&cann->host.host_clock, record_tick(record));
    if (time < cann->host.begin)
        return;
    int64_t bytes = (int64_t)u64_at(record + 32);
    uint32_t device = u32_at(record + 64), name = cann_hash_text(cann, u64_at(record + 40));
    struct engine_event event = {
        .time = time,
        .bytes = bytes < 0 ? -bytes : bytes,
        .allocated = (int64_t)u64_at(record + 48),
        .reserved = (int64_t)u64_at(record + 56),
        .address = u64_at(record + 24),
        .name = engine_block_name(model, model_text(model, name), &cann->scratch),
        .device = npu((int32_t)device),
        .is_release = bytes < 0,
    };
    engine_add_event(model, blocks, &event);
    cann_note(cann, UNCONFIRMED_MEMORY);
    TABLES_ADD(cann, TABLE_NPU_OP_MEM, name, (int64_t)event.address,
               cann_text(cann, event.is_release ? "release" : "allocate"), event.bytes, time,
               (int64_t)((uint64_t)cann->host.pid << 32 | record_thread(record)), event.allocated,
               event.reserved, cann_text(cann, "GE"), device);
}

void cann_read_operator_memory(struct cann *cann) {
    CLEANUP(map_free) struct map blocks = {0};
    struct stream stream = stream_open_timed(cann, "additional.task_memory_info");
    FOR_EACH_RECORD (record, stream)
        add_memory_event(cann, record, &blocks);
}
