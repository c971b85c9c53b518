/* The native collectors on simulated libraries, where the sanitizers can watch their threads. */
#include "../simulated/device.h"
#include "support.h"

#include "capture/format.h"

#include <errno.h>
#include <unistd.h>

enum {
    THREADS = 3,
    LAUNCHES = 2000,
};

static opscope_error *prepare(const char *name, uint32_t timeout_ms) {
    return opscope_collector_prepare(&(struct opscope_collector_options){
        .size = sizeof(struct opscope_collector_options),
        .name = name,
        .collect = OPSCOPE_COLLECT_MARKS,
        .timeout_ms = timeout_ms,
        .folder = "capture",
    });
}

static void start(const char *name) {
    sim_reset();
    start_recording("capture", 0, false);
    assert_ok(prepare(name, 0));
    assert_ok(opscope_collector_start());
}

static void stop(void) {
    sim_synchronize();
    assert_ok(opscope_collector_stop());
    assert_ok(opscope_record_stop());
    assert_string_equal(sim_violations(), "");
    assert_int_equal(sim_buffers_out(), 0);
}

static void *launch_many(void *unused) {
    for (int count = 0; count < LAUNCHES; count++) {
        opscope_range range = opscope_range_begin("operator");
        sim_launch("kernel", SIM_KERNEL, 1, 100);
        opscope_range_end(range);
    }
    return NULL;
}

static void buffers_come_back_on_many_threads_during_flushes(void **state) {
    start("mspti");
    sim_set("buffer_fill", 100000);
    sim_set("hold_back", 7);
    pthread_t threads[THREADS];
    for (int at = 0; at < THREADS; at++)
        assert_int_equal(pthread_create(&threads[at], NULL, launch_many, NULL), 0);
    for (int count = 0; count < 20; count++)
        assert_ok(opscope_collector_flush());
    for (int at = 0; at < THREADS; at++)
        pthread_join(threads[at], NULL);
    stop();
    opscope_profile *profile = open_profile("capture");
    assert_int_equal(count_events(profile, "kernel"), THREADS * LAUNCHES);
    assert_int_equal(health_count(profile, "unlinked_kernels"), 0);
    assert_int_equal(health_count(profile, "launches_without_kernels"), 0);
    opscope_profile_close(profile);
}

static void wrong_use_is_refused(void **state) {
    sim_reset();
    assert_fails(prepare("other", 0), EINVAL, "no native collector");
    assert_fails(opscope_collector_start(), EINVAL, "prepare one first");
    assert_ok(opscope_collector_stop());
    assert_ok(prepare("acl", 0));
    assert_fails(prepare("mspti", 0), EBUSY, "the acl collector is already running");
    assert_ok(opscope_collector_start());
    assert_fails(opscope_collector_pause(true), ENOTSUP, "cannot pause");
    assert_true(opscope_mstx_is_heard());
    assert_ok(opscope_collector_stop());
    assert_false(opscope_mstx_is_heard());
    assert_string_equal(sim_violations(), "");
}

static void a_library_that_returns_after_its_time_limit_is_released(void **state) {
    sim_reset();
    start_recording("capture", 0, false);
    assert_ok(prepare("mspti", 300));
    assert_ok(opscope_collector_start());
    sim_set("msptiActivityFlushAll", SIM_HANG);
    sim_launch("kernel", SIM_KERNEL, 1, 100);
    assert_fails(opscope_collector_stop(), ETIMEDOUT, "within 0.3 s");
    assert_ok(opscope_record_stop());
    assert_fails(prepare("mspti", 0), EBUSY, "still stuck");
    sim_set("msptiActivityFlushAll", 0);
    for (opscope_error *error; (error = prepare("mspti", 0)); usleep(1000))
        opscope_error_free(error);
    stop();
}

/* Chunks that are still open have no checksum, so the damage reaches the decoders. */
static void damaged_device_records_are_refused_or_read(void **state) {
    start("mspti");
    uint64_t range = sim_mark(SIM_START, 0, "range", "domain", 3);
    for (enum sim_kind kind = SIM_KERNEL; kind <= SIM_GRAPH; kind++)
        sim_launch("kernel", kind, 1, 100);
    sim_mark(SIM_END, range, "", "", 0);
    opscope_record_mark(&(struct opscope_mark_info){sizeof(struct opscope_mark_info),
                                                    .message = "range", .is_forwarded = true});
    opscope_record_run(
        &(struct opscope_run_info){sizeof(struct opscope_run_info), .platform = "npu"});
    opscope_record_problem("a problem");
    opscope_record_companion("absent.json");
    assert_ok(opscope_collector_flush());
    struct buffer file = read_whole_file(file_in("capture"));
    stop();

    size_t read = 0, refused = 0;
    struct chunk_header chunk;
    for (size_t offset = 0; offset + sizeof chunk <= file.length; offset += CAPTURE_ALIGNMENT) {
        memcpy(&chunk, file.bytes + offset, sizeof chunk);
        for (size_t at = 0; chunk.magic == CHUNK_MAGIC && at < chunk.committed; at++) {
            char *byte = file.bytes + offset + sizeof chunk + at, sound = *byte;
            *byte = (char)random_below(256);
            write_whole_file("damaged.opscope", buffer_text(&file));
            *byte = sound;
            opscope_profile *profile;
            opscope_error *error = opscope_profile_open("damaged.opscope", NULL, &profile);
            if (error)
                assert_fails(error, EBADMSG, "");
            else
                assert_ok(opscope_profile_export(profile, "trace.json", NULL));
            *(error ? &refused : &read) += 1;
            opscope_profile_close(profile);
        }
    }
    assert_true(read > 20 && refused > 20);
    buffer_free(&file);
}

static bool record_activity(const char *category, uint64_t correlation, uint64_t moment) {
    return opscope_record_activity(&(struct opscope_activity){
        sizeof(struct opscope_activity), category, category, "{\"grid\": [2, 3, 4]}", moment,
        moment + 1000, correlation, .resource = gettid()});
}

static void *fill_file(void *unused) {
    while (opscope_record_set_aside(1 << 19))
        opscope_range_end(opscope_range_begin("filler"));
    return NULL;
}

static void the_devices_share_of_the_size_limit_is_kept_for_them(void **state) {
    start_recording("capture", 1 << 20, false);
    opscope_record_collector_state(OPSCOPE_COLLECTOR_HOLDING, opscope_record_moment());
    opscope_range range = opscope_range_begin("operator");
    uint64_t moment = opscope_record_moment(), launches = 0;
    opscope_range_end(range);
    pthread_t threads[THREADS];
    for (int at = 0; at < THREADS; at++)
        pthread_create(&threads[at], NULL, fill_file, NULL);
    for (int at = 0; at < THREADS; at++)
        pthread_join(threads[at], NULL);
    assert_true(opscope_record_range_count() > 0);
    while (record_activity("cuda_runtime", launches + 1, moment) &&
           record_activity("kernel", launches + 1, moment))
        launches++;
    opscope_record_collector_state(OPSCOPE_COLLECTOR_OUT_OF_SPACE, opscope_record_moment());
    assert_ok(opscope_record_stop());

    struct buffer file = read_whole_file(file_in("capture"));
    assert_true(file.length <= 1 << 20 && launches > 10000);
    opscope_profile *profile = open_profile("capture");
    assert_int_equal(count_events(profile, "kernel"), launches);
    assert_int_equal(health_count(profile, "unlinked_kernels"), 0);
    assert_int_equal(health_count(profile, "device_problems"), 1);
    opscope_profile_close(profile);
    buffer_free(&file);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(buffers_come_back_on_many_threads_during_flushes),
        TEST(wrong_use_is_refused),
        TEST(a_library_that_returns_after_its_time_limit_is_released),
        TEST(damaged_device_records_are_refused_or_read),
        TEST(the_devices_share_of_the_size_limit_is_kept_for_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
