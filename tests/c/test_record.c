/* The recorder, through the public interface. */
#include "support.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    THREADS = 4,
    PAIRS = 20000
};

static void record_pair(void) {
    opscope_range outer = opscope_range_begin("outer");
    opscope_range_end(opscope_range_begin("inner"));
    opscope_range_end(outer);
}

static void *record_pairs(void *unused) {
    for (int pair = 0; pair < PAIRS; pair++)
        record_pair();
    return NULL;
}

static void start_threads(pthread_t *threads, void *(*work)(void *), void *argument) {
    for (int at = 0; at < THREADS; at++)
        assert_int_equal(pthread_create(&threads[at], NULL, work, argument), 0);
}

static void join_threads(pthread_t *threads) {
    for (int at = 0; at < THREADS; at++)
        pthread_join(threads[at], NULL);
}

static opscope_profile *stop_and_open(const char *folder) {
    assert_ok(opscope_record_stop());
    return open_profile(folder);
}

static int64_t unix_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static void times_agree_with_the_system_clock(void **state) {
    enum {
        SLACK_NS = 200000
    };
    start_recording("capture", 0, false);
    int64_t before = unix_ns();
    opscope_range range = opscope_range_begin("sleep");
    usleep(30000);
    opscope_range_end(range);
    int64_t after = unix_ns();
    opscope_profile *profile = stop_and_open("capture");
    struct opscope_event event = find_event(profile, "sleep");
    assert_in_range(event.start_ns, before - SLACK_NS, after);
    assert_in_range(event.cost.total_ns, 30000000, after - before + SLACK_NS);
    opscope_profile_close(profile);
}

static void every_thread_is_kept_mapped_or_buffered(void **state) {
    for (int buffered = 0; buffered < 2; buffered++) {
        const char *folder = buffered ? "buffered" : "mapped";
        pthread_t threads[THREADS];
        start_recording(folder, 0, buffered);
        start_threads(threads, record_pairs, NULL);
        join_threads(threads);
        opscope_profile *profile = stop_and_open(folder);
        assert_int_equal(count_events(profile, "inner"), THREADS * PAIRS);
        struct opscope_event outer = find_event(profile, "outer"),
                             inner = find_event(profile, "inner");
        assert_int_equal(inner.parent, outer.id);
        assert_int_equal(outer.cost.self_ns + inner.cost.total_ns, outer.cost.total_ns);
        opscope_profile_close(profile);
    }
}

static void *record_until_told(void *is_done) {
    while (!atomic_load((atomic_bool *)is_done)) {
        opscope_call_enter(opscope_frame_define(&(struct opscope_frame_info){
                               .size = sizeof(struct opscope_frame_info), .name = "frame"}),
                           true);
        record_pair();
        opscope_call_leave();
    }
    return NULL;
}

static void recordings_start_and_stop_under_busy_threads(void **state) {
    atomic_bool is_done = false;
    pthread_t threads[THREADS];
    size_t seen = 0;
    start_threads(threads, record_until_told, &is_done);
    for (int round = 0; round < 30; round++) {
        char folder[32];
        snprintf(folder, sizeof folder, "capture%d", round);
        start_recording(folder, 1 << 20, round % 2);
        usleep(1000);
        opscope_record_pause(round % 3 == 0);
        opscope_call_leave_everywhere();
        opscope_record_flush();
        opscope_profile_close(open_profile(folder));
        opscope_profile *profile = stop_and_open(folder);
        seen += count_events(profile, "inner");
        opscope_profile_close(profile);
    }
    is_done = true;
    join_threads(threads);
    assert_true(seen > 0);
}

static void ranges_end_anywhere(void **state) {
    start_recording("first", 0, false);
    opscope_range stale = opscope_range_begin("stale");
    assert_ok(opscope_record_stop());

    start_recording("second", 0, false);
    opscope_range_begin("never ended");
    opscope_range moved = opscope_range_begin("moved");
    end_on_other_thread(moved);
    opscope_range_end(stale);
    opscope_profile *profile = stop_and_open("second");
    assert_true(find_event(profile, "never ended").is_open);
    assert_false(find_event(profile, "moved").is_open);
    assert_true(find_event(profile, "moved").is_async);
    assert_int_equal(health_count(profile, "open_ranges"), 1);
    opscope_profile_close(profile);
}

static void a_name_that_changes_in_place_is_told_apart(void **state) {
    char name[32];
    start_recording("capture", 0, false);
    for (int round = 0; round < 2 * 5000; round++) {
        snprintf(name, sizeof name, "name %d", round % 5000);
        opscope_range_end(opscope_range_begin(name));
    }
    opscope_profile *profile = stop_and_open("capture");
    assert_int_equal(count_events(profile, "name 0"), 2);
    assert_int_equal(count_events(profile, "name 4999"), 2);
    opscope_profile_close(profile);
}

static void events_past_the_limit_are_counted(void **state) {
    start_recording("capture", 64 << 10, false);
    errno = EDOM;
    record_pairs(NULL);
    assert_int_equal(errno, EDOM);
    opscope_profile *profile = stop_and_open("capture");
    int cause;
    uint64_t dropped = opscope_record_dropped(&cause);
    assert_true(dropped > 0);
    assert_int_equal(cause, EFBIG);
    assert_int_equal(health_count(profile, "dropped_events"), dropped);
    assert_int_equal(count_events(profile, "inner") + count_events(profile, "outer") + dropped,
                     2 * PAIRS);
    assert_int_equal(health_count(profile, "open_ranges"), 0);
    opscope_profile_close(profile);
}

static void a_forked_child_leaves_the_capture_alone(void **state) {
    start_recording("capture", 0, false);
    opscope_range range = opscope_range_begin("parent");
    pid_t child = fork();
    if (!child) {
        record_pairs(NULL);
        opscope_range_end(range);
        _exit(opscope_record_is_on() || opscope_record_stop());
    }
    int status;
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);
    opscope_range_end(range);
    opscope_profile *profile = stop_and_open("capture");
    assert_int_equal(count_events(profile, "parent"), 1);
    assert_int_equal(count_events(profile, "inner"), 0);
    opscope_profile_close(profile);
}

static void *record_and_count(void *committed) {
    opscope_range_begin("whole life");
    for (;;) {
        record_pair();
        atomic_fetch_add((atomic_size_t *)committed, 1);
    }
    return NULL;
}

static void a_kill_loses_nothing_that_was_committed(void **state) {
    atomic_size_t *committed =
        mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (int round = 0; round < 25; round++) {
        char folder[32];
        snprintf(folder, sizeof folder, "capture%d", round);
        *committed = 0;
        pid_t child = fork();
        if (!child) {
            pthread_t threads[THREADS];
            start_recording(folder, 0, false);
            start_threads(threads, record_and_count, committed);
            join_threads(threads);
        }
        for (size_t enough = 1 + random_below(30000); *committed < enough;)
            usleep(100);
        kill(child, SIGKILL);
        waitpid(child, NULL, 0);
        opscope_profile *profile = open_profile(folder);
        assert_in_range(count_events(profile, "inner"), *committed, *committed + THREADS);
        assert_true(find_event(profile, "whole life").is_open);
        assert_int_equal(health_count(profile, "unfinished_captures"), 1);
        opscope_profile_close(profile);
    }
    munmap(committed, 4096);
}

static void wrong_options_are_errors(void **state) {
    struct {
        struct opscope_record_options known;
        uint64_t newer;
    } options = {{.folder = "capture"}, 1};
    assert_fails(opscope_record_start(&options.known), EINVAL, "size member");
    options.known.size = sizeof options;
    assert_fails(opscope_record_start(&options.known), EINVAL, "upgrade");
    options.newer = 0;
    assert_ok(opscope_record_start(&options.known));
    assert_fails(opscope_record_start(&options.known), EBUSY, "already recording");
    assert_ok(opscope_record_stop());
    write_whole_file("file", text_of(""));
    options.known.folder = "file/below";
    assert_fails(opscope_record_start(&options.known), ENOTDIR, "file/below");
}

static bool lasts_unless_changing(const struct opscope_range_info *info) {
    return info->name[0] == 'n';
}

static void names_that_last_are_known_by_address_and_others_by_text(void **state) {
    static char lasting[1000][16]; /* more than the table holds */
    char changing[16];
    struct opscope_range_info info = {
        .size = sizeof info, .thread = 1, .name_lasts = lasts_unless_changing};
    for (size_t at = 0; at < COUNT_OF(lasting); at++)
        snprintf(lasting[at], sizeof lasting[at], "name %zu", at);
    for (size_t skipped = 0; skipped < 2; skipped++) { /* so that the ids differ the second time */
        const char *folder = skipped ? "second" : "first";
        start_recording(folder, 0, false);
        for (size_t at = skipped; at < 3 * COUNT_OF(lasting) + skipped; at++) {
            snprintf(changing, sizeof changing, "changing %zu", at % 2);
            const char *names[] = {lasting[at % COUNT_OF(lasting)], changing};
            for (size_t each = 0; each < COUNT_OF(names); each++) {
                info.name = names[each];
                opscope_range_end(opscope_range_begin_with(&info));
            }
        }
        opscope_profile *profile = stop_and_open(folder);
        for (size_t at = 0; at < COUNT_OF(lasting); at += 37)
            assert_int_equal(count_events(profile, lasting[at]), 3);
        assert_int_equal(count_events(profile, "changing 1"), 1500);
        opscope_profile_close(profile);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(times_agree_with_the_system_clock),
        TEST(every_thread_is_kept_mapped_or_buffered),
        TEST(recordings_start_and_stop_under_busy_threads),
        TEST(ranges_end_anywhere),
        TEST(a_name_that_changes_in_place_is_told_apart),
        TEST(names_that_last_are_known_by_address_and_others_by_text),
        TEST(events_past_the_limit_are_counted),
        TEST(a_forked_child_leaves_the_capture_alone),
        TEST(a_kill_loses_nothing_that_was_committed),
        TEST(wrong_options_are_errors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
