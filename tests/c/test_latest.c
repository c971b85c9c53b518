/* Reading only the latest part of a capture. The reference is the same capture read whole. */
#include "every_kind.h"
#include "support.h"

#include "capture/format.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    ROUNDS = 20000, /* of about 130 bytes */
    PART_BYTES = 400000,
};

static opscope_error *open_part(uint64_t bytes, bool salvage, opscope_profile **profile) {
    struct opscope_open_options options = {sizeof options, salvage, .latest_bytes = bytes};
    return opscope_profile_open("capture", &options, profile);
}

static opscope_profile *open_latest(uint64_t bytes) {
    opscope_profile *profile;
    assert_ok(open_part(bytes, false, &profile));
    return profile;
}

static bool warns(const opscope_profile *profile, const char *words) {
    const char *warning;
    for (size_t at = 0; (warning = opscope_profile_warning(profile, at)); at++)
        if (strstr(warning, words))
            return true;
    return false;
}

static void record_rounds(void) {
    for (int round = 0; round < ROUNDS; round++)
        record_every_kind(round);
}

/* A line for each event that starts after `from_ns`. */
static struct buffer describe(const opscope_profile *profile, int64_t from_ns) {
    struct buffer text = {0};
    struct opscope_event event = {.size = sizeof event};
    for (size_t cursor = 0; opscope_profile_next_event(profile, &cursor, &event);) {
        if (event.start_ns <= from_ns)
            continue;
        size_t inputs;
        opscope_profile_inputs(profile, event.inputs, &inputs);
        buffer_printf(&text, "%s %lld %lld %lld %zu", opscope_profile_text(profile, event.name, 0),
                      (long long)event.start_ns, (long long)event.cost.total_ns,
                      (long long)event.sequence, inputs);
        for (uint32_t stack = event.stack; stack;)
            buffer_printf(
                &text, " %s",
                opscope_profile_text(profile, opscope_profile_pop_frame(profile, &stack), 0));
        buffer_add_char(&text, '\n');
    }
    return text;
}

static void assert_is_end_of_whole(const opscope_profile *part, const char *name) {
    opscope_profile *whole = open_profile("capture");
    size_t all = count_events(whole, name);
    assert_in_range(count_events(part, name), all / 50, all / 2);
    /* A step that the cut goes through has another name. */
    int64_t from_ns = find_event(part, name).start_ns;
    struct buffer expected = describe(whole, from_ns), found = describe(part, from_ns);
    assert_int_equal(found.length, expected.length);
    assert_memory_equal(found.bytes, expected.bytes, expected.length);
    assert_true(warns(part, "only its latest part"));
    buffer_free(&expected);
    buffer_free(&found);
    opscope_profile_close(whole);
}

static void the_part_has_what_came_before_it(void **state) {
    start_recording("capture", 0, false);
    opscope_record_metadata("key", "0");
    opscope_record_metadata("early", "2");
    opscope_record_problem("no driver");
    struct opscope_frame_info frame = {sizeof frame, .name = "main"};
    opscope_call_enter(opscope_frame_define(&frame), true);
    end_on_other_thread(opscope_range_begin("ended elsewhere"));
    opscope_range outer = opscope_range_begin("outer");
    record_rounds();
    opscope_range_end(outer);
    opscope_call_leave();
    opscope_record_metadata("key", "3");
    assert_ok(opscope_record_stop());

    opscope_profile *part = open_latest(PART_BYTES);
    assert_is_end_of_whole(part, "aten::mm");
    assert_int_equal(count_events(part, "outer"), 1);
    assert_int_equal(count_events(part, "ended elsewhere"), 0);
    assert_int_equal(health_count(part, "open_ranges"), 0);
    assert_true(warns(part, "no driver"));
    const char *key, *json;
    long sum = 0;
    for (size_t at = 0; opscope_profile_metadata(part, at, &key, &json); at++)
        sum += strtol(json, NULL, 10);
    assert_int_equal(sum, 2 + 3);
    opscope_profile_close(part);

    part = open_latest(1 << 30);
    assert_int_equal(count_events(part, "aten::mm"), ROUNDS);
    assert_false(warns(part, "latest part"));
    opscope_profile_close(part);
}

static void a_ring_has_a_latest_part_too(void **state) {
    assert_ok(opscope_record_start(&(struct opscope_record_options){
        sizeof(struct opscope_record_options), "capture", 0, false, 2 << 20}));
    record_rounds();
    assert_ok(opscope_record_stop());
    opscope_profile *part = open_latest(PART_BYTES);
    assert_is_end_of_whole(part, "aten::mm");
    opscope_profile_close(part);
}

/* As Kineto does, the collector hands over all its records at the end. */
static void kernels_are_cut_by_their_own_times(void **state) {
    static uint64_t moments[ROUNDS];
    start_recording("capture", 0, false);
    opscope_record_collector_state(OPSCOPE_COLLECTOR_HOLDING, opscope_record_moment());
    for (int round = 0; round < ROUNDS; round++) {
        record_every_kind(round);
        moments[round] = opscope_record_moment();
    }
    for (int round = 0; round < ROUNDS; round++)
        opscope_record_activity(&(struct opscope_activity){
            sizeof(struct opscope_activity), "kernel", "gemm", "{}", moments[round],
            moments[round] + 1, .correlation = (uint64_t)round + 1});
    opscope_record_collector_state(OPSCOPE_COLLECTOR_ENDED, opscope_record_moment());
    assert_ok(opscope_record_stop());
    opscope_profile *part = open_latest(PART_BYTES);
    assert_is_end_of_whole(part, "gemm");
    assert_false(warns(part, "device activity is missing"));
    opscope_profile_close(part);
}

static void a_collector_that_gave_up_earlier_is_still_missed(void **state) {
    start_recording("capture", 0, false);
    opscope_record_collector_state(OPSCOPE_COLLECTOR_OVER_BUDGET, opscope_record_moment());
    for (int round = 0; round < ROUNDS; round++) {
        record_every_kind(round);
        uint64_t now = opscope_record_moment();
        opscope_record_activity(&(struct opscope_activity){
            sizeof(struct opscope_activity), "kernel", "gemm", "{}", now, now + 1, .device = 0});
    }
    assert_ok(opscope_record_stop());
    opscope_profile *part = open_latest(PART_BYTES / 2);
    assert_is_end_of_whole(part, "gemm");
    assert_true(warns(part, "the collector's budget was used"));
    opscope_profile_close(part);
}

static void later_processes_are_left_out_and_counted(void **state) {
    start_recording("capture", 0, false);
    pid_t child = fork();
    if (!child) {
        start_recording("capture", 0, false);
        record_rounds();
        _exit(0);
    }
    waitpid(child, NULL, 0);
    record_rounds();
    assert_ok(opscope_record_stop());
    opscope_profile *part = open_latest(20000);
    assert_true(warns(part, "1 of its 2 processes"));
    assert_int_equal(find_event(part, "aten::mm").pid, getpid());
    opscope_profile_close(part);
}

static void damage_before_the_part_is_not_passed_over(void **state) {
    start_recording("capture", 0, false);
    record_rounds();
    assert_ok(opscope_record_stop());
    struct buffer bytes = read_whole_file(file_in("capture"));
    bytes.bytes[CAPTURE_ALIGNMENT + sizeof(struct chunk_header) + 100] ^= 1;
    write_whole_file(file_in("capture"), buffer_text(&bytes));
    buffer_free(&bytes);
    opscope_profile *part;
    assert_fails(open_part(PART_BYTES, false, &part), EBADMSG, "checksum");
    assert_ok(open_part(PART_BYTES, true, &part));
    assert_int_equal(count_events(part, "aten::mm"), 0);
    assert_int_equal(health_count(part, "damaged_parts"), 1);
    opscope_profile_close(part);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(the_part_has_what_came_before_it),
        TEST(a_ring_has_a_latest_part_too),
        TEST(kernels_are_cut_by_their_own_times),
        TEST(a_collector_that_gave_up_earlier_is_still_missed),
        TEST(later_processes_are_left_out_and_counted),
        TEST(damage_before_the_part_is_not_passed_over),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
