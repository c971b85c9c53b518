/* Raw CANN data of any content gives valid results, and never a crash. */
#include "support.h"

#include "base/file.h"
#include "codec/json.h"

#include <stdio.h>

enum {
    RECORDS = 60,
    MAX_RECORD = 888,
    TICKS = 2000,
};

static const struct {
    const char *name;
    size_t size;
} streams[] = {
    {"aging.api_event.data", 40},
    {"aging.compact.task_track", 64},
    {"unaging.compact.task_track", 64},
    {"aging.compact.node_basic_info", 64},
    {"aging.compact.node_attr_info", 64},
    {"aging.compact.hccl_op_info", 64},
    {"aging.compact.memcpy_info", 64},
    {"aging.compact.capture_stream_info", 64},
    {"aging.additional.tensor_info", 256},
    {"aging.additional.context_id_info", 256},
    {"aging.additional.hccl_info", 256},
    {"aging.additional.capture_op_info", 256},
    {"unaging.variable.capture_op_info", 256},
    {"aging.additional.msproftx", 256},
    {"aging.additional.task_memory_info", 256},
    {"aging.additional.mc2_comm_info", 256},
    {"stars_soc.data", 64},
    {"ffts_profile.data", 128},
    {"hwts.data", 64},
    {"aicore.data", 128},
    {"ts_track.data", 40},
    {"aicpu.data", 256},
    {"l2_cache.data", 72},
    {"lpmFreqConv.data", MAX_RECORD},
    {"npu_mem.app", 32},
    {"npu_module_mem.data", 24},
};

#define ONE_OF(...)                                                                                \
    ((const uint64_t[]){__VA_ARGS__})[random_below(COUNT_OF(((const uint64_t[]){__VA_ARGS__})))]

static void put(uint8_t *record, size_t offset, size_t size, uint64_t value) {
    memcpy(record + offset, &value, size);
}

static void shape_host_record(uint8_t *record, const char *name) {
    uint64_t tick = 1 + random_below(TICKS);
    put(record, 0, 8, 0x5A5A | ONE_OF(20000, 15000, 10000, 10000, 5500, 5500) << 16);
    put(record, 4, 4, strstr(name, "aicpu") ? ONE_OF(0, 10, 12, 13) : ONE_OF(5, 65537));
    put(record, 8, 8, ONE_OF(24, 40, 232) << 32);
    put(record, 16, 8, tick);
    if (strstr(name, "api_event")) {
        put(record, 24, 8, ONE_OF(tick + 50, tick + 500, UINT64_MAX));
    } else if (strstr(name, "mc2_comm_info")) {
        put(record, 44, 4, random_below(100)); /* a stream that launches has no other kernels */
    } else if (strstr(name, "task_track")) {
        put(record, 24, 8, random_below(2) << 16 | random_below(3) << 32);
        put(record, 32, 8, random_below(50) ? ONE_OF(0, 1, 5, 14, 52, 66, 108) : 98);
    }
}

static void shape_device_record(uint8_t *record, const char *name) {
    if (strstr(name, "ts_track")) {
        record[1] = (uint8_t)(random_below(50) ? ONE_OF(10, 12, 15) : 14);
        put(record, 36, 2, ONE_OF(11, 12));
    } else if (strstr(name, "ffts")) {
        put(record, 0, 4, 0x6BD30000 | ONE_OF(40, 41, 42));
        put(record, 16, 6, ONE_OF(0, 6, 7) | random_below(2) << 32 | ONE_OF(0, 4) << 45);
        put(record, 120, 8, random_below(TICKS));
    } else if (strstr(name, "stars") || strstr(name, "hwts")) {
        put(record, 0, 4, 0x6BD30000 | ONE_OF(0, 1, 0, 1, 34, 35) | ONE_OF(0, 1, 20) << 10);
    } else {
        return;
    }
    put(record, 4, 4, random_below(2) | random_below(3) << 16);
    put(record, 8, 8, random_below(TICKS));
}

/* Fields have few values, so that records find each other. Then `wild` of them get any value. */
static void write_stream(const char *name, size_t size, size_t wild) {
    bool is_host = strstr(name, "aging.");
    uint8_t bytes[RECORDS * MAX_RECORD] = {0};
    for (uint8_t *record = bytes; record < bytes + RECORDS * size; record += size) {
        for (size_t at = 0; at < size; at += 4)
            record[at] = (uint8_t)ONE_OF(0, 0, 1, 2);
        if (is_host || strstr(name, "aicpu"))
            shape_host_record(record, name);
        else
            shape_device_record(record, name);
    }
    while (wild--)
        put(bytes, random_below(RECORDS * size / 8) * 8, 8,
            ONE_OF(UINT64_MAX, INT64_MAX, 1ULL << 63, UINT32_MAX, random_below(UINT64_MAX)));
    char path[128];
    snprintf(path, sizeof path,
             is_host ? "raw/host/data/%s.slice_0" : "raw/device_0/data/%s.0.slice_0", name);
    write_whole_file(path, (struct text){(char *)bytes, RECORDS * size - ONE_OF(0, 0, 7)});
}

static void write_notes(const char *part, const char *suffix, int platform) {
    char info[256], path[64];
    snprintf(info, sizeof info,
             "{\"platform_version\":%d,\"drvVersion\":467731,\"DeviceInfo\":[{\"ai_core_num\":2,"
             "\"aiv_num\":4,\"hwts_frequency\":\"999.5\",\"aic_frequency\":1800}]}",
             platform);
    const char *const files[][3] = {
        {"info.json", suffix, info},
        {"start_info", suffix, "{\"collectionTimeBegin\":1000000,\"clockMonotonicRaw\":0}"},
        {"host_start.log", suffix, "clock_monotonic_raw: 0\n"},
        {"dev_start.log", suffix, "cntvct: 0\n"},
        {"sample.json", "",
         "{\"ai_core_metrics\":\"PipeUtilization\",\"ai_core_profiling_events\":\"0x8,0xa,0xc\"}"},
    };
    snprintf(path, sizeof path, "raw/%s/data", part);
    assert_ok(folder_create(path));
    for (size_t at = 0; at < COUNT_OF(files); at++) {
        snprintf(path, sizeof path, "raw/%s/%s%s", part, files[at][0], files[at][1]);
        write_whole_file(path, text_of(files[at][2]));
    }
}

static void test_random_records(void **state) {
    static const int platforms[] = {5, 7, 5, 4, 5, 1, 15};
    size_t kernels = 0, collectives = 0;
    for (size_t round = 0; round < 28; round++) {
        write_notes("host", "", platforms[round % COUNT_OF(platforms)]);
        write_notes("device_0", ".0", platforms[round % COUNT_OF(platforms)]);
        write_whole_file("raw/host/data/unaging.additional.hash_dic.slice_0",
                         text_of("0:\xff\n1:Memcpy\n2:someAicpuKernel\n"));
        for (size_t at = 0; at < COUNT_OF(streams); at++)
            write_stream(streams[at].name, streams[at].size, round / 7 * 12);
        opscope_profile *profile;
        struct opscope_open_options options = {.size = sizeof options, .cann = OPSCOPE_CANN_NATIVE};
        assert_ok(opscope_profile_open("raw", &options, &profile));
        assert_string_equal(opscope_profile_decoder(profile), "native");
        struct opscope_event event = {.size = sizeof event};
        for (size_t cursor = 0; opscope_profile_next_event(profile, &cursor, &event);) {
            kernels += event.kind == OPSCOPE_EVENT_KERNEL;
            collectives += event.kind == OPSCOPE_EVENT_COMMUNICATION;
        }
        assert_ok(opscope_profile_write_tables(profile, "tables", NULL));
        opscope_profile_close(profile);
        struct buffer timeline = read_whole_file("tables/trace_view.json");
        assert_true(json_is_valid(buffer_text(&timeline)));
        buffer_free(&timeline);
    }
    assert_in_range(kernels, 10, SIZE_MAX);
    assert_in_range(collectives, 3, SIZE_MAX);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(test_random_records)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
