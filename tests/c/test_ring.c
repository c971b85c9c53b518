/* Rings: what they keep as they wrap, their copies and taps, and reading a live one. */
#include "support.h"

#include "capture/format.h"
#include "record/device.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    RING_BYTES = OPSCOPE_LEAST_RING_BYTES,
    RANGES_PER_LAP = RING_BYTES / 24, /* the numbered ones take more than that */
};

static void start_ring(const char *folder, bool buffered) {
    assert_ok(opscope_record_start(&(struct opscope_record_options){
        sizeof(struct opscope_record_options), folder, 0, buffered, RING_BYTES}));
}

/* Its name and its sequence agree, so one that is put together from two chunks shows. */
static void record_numbered(uint64_t number, uint64_t names) {
    char name[32];
    snprintf(name, sizeof name, "range %" PRIu64, number % names);
    opscope_range_end(opscope_range_begin_with(&(struct opscope_range_info){
        .size = sizeof(struct opscope_range_info),
        .name = name,
        .has_sequence = true,
        .sequence = number,
    }));
}

static void wrap(int laps) {
    for (uint64_t number = 0; number < (uint64_t)laps * RANGES_PER_LAP; number++)
        record_numbered(number, UINT64_MAX);
}

struct span {
    int64_t first, last;
    size_t count;
};

/* Checks each numbered range, and that no thread's are interrupted. */
static struct span check_numbered(const opscope_profile *profile, uint64_t names) {
    struct span span = {INT64_MAX, -1, 0};
    struct {
        uint32_t tid;
        int64_t last;
    } threads[8] = {0};
    struct opscope_event event = {.size = sizeof event};
    for (size_t cursor = 0; opscope_profile_next_event(profile, &cursor, &event);) {
        const char *name = opscope_profile_text(profile, event.name, NULL);
        if (event.sequence < 0)
            continue;
        assert_memory_equal(name, "range ", 6);
        assert_int_equal(strtoull(name + 6, NULL, 10), (uint64_t)event.sequence % names);
        size_t row = 0;
        while (threads[row].tid && threads[row].tid != event.tid)
            row++;
        if (threads[row].tid)
            assert_int_equal(event.sequence, threads[row].last + 1);
        threads[row].tid = event.tid;
        threads[row].last = event.sequence;
        span.first = event.sequence < span.first ? event.sequence : span.first;
        span.last = event.sequence > span.last ? event.sequence : span.last;
        span.count++;
    }
    return span;
}

static void the_latest_events_are_kept_with_their_names(void **state) {
    for (int buffered = 0; buffered < 2; buffered++) {
        const char *folder = buffered ? "buffered" : "mapped";
        start_ring(folder, buffered);
        opscope_record_metadata("early", "1");
        opscope_range outer = opscope_range_begin("outer");
        opscope_range_end(opscope_range_begin("gone"));
        wrap(3);
        opscope_range_end(outer);
        assert_ok(opscope_record_stop());

        struct stat status;
        assert_int_equal(stat(file_in(folder), &status), 0);
        assert_int_equal(status.st_size, RING_BYTES);
        assert_int_equal(status.st_mode & 0777, 0600);
        opscope_profile *profile = open_profile(folder);
        struct span span = check_numbered(profile, UINT64_MAX);
        assert_int_equal(span.last, 3 * RANGES_PER_LAP - 1);
        assert_in_range(span.count, RANGES_PER_LAP / 8, RANGES_PER_LAP);
        assert_int_equal(count_events(profile, "gone"), 0);
        char last[32];
        snprintf(last, sizeof last, "range %" PRId64, span.last);
        assert_int_equal(find_event(profile, last).parent, find_event(profile, "outer").id);
        assert_int_equal(health_count(profile, "cut_ranges"), 1);
        assert_int_equal(health_count(profile, "open_ranges"), 0);
        assert_int_equal(health_count(profile, "dropped_events"), 0);
        opscope_profile_close(profile);
    }
}

static void *wrap_twice(void *unused) {
    wrap(2);
    return NULL;
}

static opscope_range begin_async(const char *name) {
    return opscope_range_begin_with(&(struct opscope_range_info){
        .size = sizeof(struct opscope_range_info), .name = name, .is_async = true});
}

static void only_what_is_open_is_carried_along(void **state) {
    for (int is_stuck = 0; is_stuck < 2; is_stuck++) {
        const char *folder = is_stuck ? "stuck" : "busy";
        start_ring(folder, false);
        opscope_range ended = begin_async("ended elsewhere");
        end_on_other_thread(ended);
        opscope_range_begin("waiting");
        begin_async("pending");
        if (is_stuck)
            on_other_thread(wrap_twice, NULL);
        else
            wrap(2);
        opscope_profile *profile = open_profile(folder);
        assert_int_equal(count_events(profile, "ended elsewhere"), 0);
        assert_int_equal(count_events(profile, "waiting"), 1);
        assert_int_equal(count_events(profile, "pending"), 1);
        assert_int_equal(health_count(profile, "open_ranges"), 2);
        opscope_profile_close(profile);
        assert_ok(opscope_record_stop());
    }
}

static atomic_bool is_done;
static _Atomic uint64_t recorded;

enum {
    FEW_NAMES = 777
};

static void *record_until_done(void *unused) {
    for (uint64_t number = 0; !is_done; number++, recorded++) {
        record_numbered(number, FEW_NAMES);
        if (number % 2048 == 0)
            usleep(200); /* or a reader on a loaded machine would only find all of it gone */
    }
    return NULL;
}

static void a_ring_that_is_being_overwritten_gives_no_torn_event(void **state) {
    for (int buffered = 0; buffered < 2; buffered++) {
        const char *folder = buffered ? "buffered" : "mapped";
        pthread_t threads[3];
        is_done = false;
        recorded = 0;
        start_ring(folder, buffered);
        for (size_t at = 0; at < COUNT_OF(threads); at++)
            assert_int_equal(pthread_create(&threads[at], NULL, record_until_done, NULL), 0);
        for (int after_wrapping = 0; after_wrapping < 4;) {
            assert_ok(opscope_ring_save(file_in(folder), "copy.opscope", NULL));
            opscope_profile *profile = open_profile(after_wrapping % 2 ? "copy.opscope" : folder);
            struct span span = check_numbered(profile, FEW_NAMES);
            after_wrapping += span.count && span.first > 0;
            opscope_profile_close(profile);
        }
        is_done = true;
        for (size_t at = 0; at < COUNT_OF(threads); at++)
            pthread_join(threads[at], NULL);
        assert_int_equal(opscope_record_dropped(NULL), 0);
        assert_ok(opscope_record_stop());
    }
}

static bool is_mapped(const char *path) {
    char line[1024];
    bool is_found = false;
    FILE *maps = fopen("/proc/self/maps", "r");
    assert_non_null(maps);
    while (fgets(line, sizeof line, maps))
        is_found |= strstr(line, path) != NULL;
    fclose(maps);
    return is_found;
}

static void a_ring_that_stops_under_its_writers_lets_go_of_its_file(void **state) {
    pthread_t threads[3];
    is_done = false;
    for (size_t at = 0; at < COUNT_OF(threads); at++)
        assert_int_equal(pthread_create(&threads[at], NULL, record_until_done, NULL), 0);
    for (char folder[] = "ring0"; folder[4] < '8'; folder[4]++) {
        start_ring(folder, false);
        for (uint64_t until = recorded + RANGES_PER_LAP / 4; recorded < until;)
            usleep(100);
        assert_true(is_mapped(file_in(folder)));
        assert_ok(opscope_record_stop());
        assert_false(is_mapped(file_in(folder)));
        opscope_profile *profile = open_profile(folder);
        assert_true(check_numbered(profile, FEW_NAMES).count > 0);
        opscope_profile_close(profile);
    }
    is_done = true;
    for (size_t at = 0; at < COUNT_OF(threads); at++)
        pthread_join(threads[at], NULL);
}

static void a_killed_process_leaves_its_ring(void **state) {
    pid_t child = fork();
    if (!child) {
        start_ring("ring", false);
        wrap(2);
        opscope_range_begin("last");
        raise(SIGKILL);
    }
    waitpid(child, NULL, 0);
    opscope_profile *profile = open_profile("ring");
    assert_int_equal(check_numbered(profile, UINT64_MAX).last, 2 * RANGES_PER_LAP - 1);
    assert_int_equal(count_events(profile, "last"), 1);
    assert_int_equal(health_count(profile, "unfinished_captures"), 1);
    opscope_profile_close(profile);
}

static void a_copy_ends_at_its_moment(void **state) {
    start_ring("ring", false);
    opscope_range_end(opscope_range_begin("before"));
    struct opscope_save_options options = {sizeof options, opscope_record_moment(), .key = "why",
                                           .json = "1"};
    opscope_range_end(opscope_range_begin("after"));
    assert_ok(opscope_ring_save(file_in("ring"), "copy.opscope", &options));
    wrap(2);
    assert_fails(opscope_ring_save(file_in("ring"), "late.opscope", &options), ENODATA,
                 "overwritten");
    assert_ok(opscope_record_stop());
    assert_fails(opscope_ring_save("copy.opscope", "again.opscope", NULL), EINVAL, "not a ring");
    opscope_profile *profile = open_profile("copy.opscope");
    assert_int_equal(count_events(profile, "before"), 1);
    assert_int_equal(count_events(profile, "after"), 0);
    assert_int_equal(health_count(profile, "unfinished_captures"), 0);
    opscope_profile_close(profile);
}

static void a_tap_keeps_more_than_the_ring(void **state) {
    struct opscope_record_options tap = {.size = sizeof tap, .folder = "tap"};
    assert_fails(opscope_ring_open_tap(&tap), EINVAL, "not recording into a ring");
    start_ring("ring", false);
    wrap(1);
    opscope_range outer = opscope_range_begin("outer");
    assert_ok(opscope_ring_open_tap(&tap));
    assert_fails(opscope_ring_open_tap(&tap), EBUSY, "already");
    wrap(2);
    assert_ok(opscope_ring_close_tap());
    opscope_range_end(outer);
    tap.folder = "limited";
    tap.max_bytes = RING_BYTES / 2;
    assert_ok(opscope_ring_open_tap(&tap));
    wrap(1);
    assert_ok(opscope_record_stop());

    opscope_profile *profile = open_profile("tap");
    assert_int_equal(check_numbered(profile, UINT64_MAX).count, 2 * RANGES_PER_LAP);
    assert_int_equal(count_events(profile, "outer"), 0);
    opscope_profile_close(profile);
    profile = open_profile("limited");
    assert_true(check_numbered(profile, UINT64_MAX).count > 0);
    assert_true(health_count(profile, "dropped_events") > 0);
    opscope_profile_close(profile);
}

static void device_records_outlast_their_first_chunk(void **state) {
    enum {
        KERNELS = RING_BYTES / 6,
        FIRST_NS = 1000
    };
    start_ring("ring", false);
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    uint64_t start = (uint64_t)(now.tv_sec + 100) * 1000000000;
    for (uint64_t number = 0; number < KERNELS; number++) {
        struct device_stream *stream = device_stream_lock();
        uint64_t time = start + number * FIRST_NS;
        device_write_task(stream, &(struct device_task){.span = {time, time + 1 + number % 2},
                                                        .name = number % 2 ? "two" : "one"});
        device_stream_unlock(stream);
    }
    opscope_profile *profile = open_profile("ring");
    assert_ok(opscope_record_stop());
    assert_in_range(count_events(profile, "two"), KERNELS / 16, KERNELS / 2 - 1);
    assert_int_equal(find_event(profile, "two").start_ns % (2 * (int64_t)FIRST_NS), FIRST_NS);
    assert_true((uint64_t)find_event(profile, "one").start_ns > start);
    opscope_profile_close(profile);
}

static void a_record_that_is_too_large_costs_only_itself(void **state) {
    struct opscope_record_options small = {sizeof small, "small", .ring_bytes = 4096};
    assert_fails(opscope_record_start(&small), EINVAL, "at least");
    start_ring("ring", false);
    char *name = calloc(RING_BYTES, 1);
    memset(name, 'x', RING_BYTES - 1);
    opscope_range_end(opscope_range_begin(name));
    free(name);
    wrap(1);
    assert_ok(opscope_record_stop());
    opscope_profile *profile = open_profile("ring");
    assert_int_equal(check_numbered(profile, UINT64_MAX).last, RANGES_PER_LAP - 1);
    assert_int_equal(health_count(profile, "dropped_events"), 1);
    opscope_profile_close(profile);
}

/* The chunks that are open have no checksum, so the damage reaches the decoders. */
static void a_damaged_ring_is_read_without_a_crash(void **state) {
    start_ring("ring", false);
    opscope_call_enter(opscope_frame_define(&(struct opscope_frame_info){
                           .size = sizeof(struct opscope_frame_info), .name = "frame"}),
                       true);
    opscope_range_begin("outer");
    opscope_record_collective(&(struct opscope_collective_info){
        .size = sizeof(struct opscope_collective_info), .operation = "barrier", .group = "0"});
    for (uint64_t number = 0; number < (uint64_t)sysconf(_SC_PAGESIZE) / 8; number++)
        record_numbered(number, 3); /* more than the first chunk holds */
    on_other_thread(wrap_twice, NULL);
    struct buffer bytes = read_whole_file(file_in("ring"));
    assert_ok(opscope_record_stop());

    struct chunk_header *target = NULL;
    for (size_t at = CAPTURE_ALIGNMENT; at < bytes.length; at += CAPTURE_ALIGNMENT) {
        struct chunk_header *header = (void *)(bytes.bytes + at);
        if (header->magic == CHUNK_MAGIC && header->seal)
            header->magic = 0; /* for speed */
        else if (header->magic == CHUNK_MAGIC && header->stream != STREAM_OF_RING)
            target = header;
    }
    assert_true(target && target->index > 0);
    for (int round = 0; target && round < 60; round++) {
        char *byte = (char *)(target + 1) + random_below(200), original = *byte;
        *byte = (char)random_below(256);
        write_whole_file("damaged.opscope", buffer_text(&bytes));
        *byte = original;
        opscope_profile *profile;
        struct opscope_open_options options = {.size = sizeof options, .salvage = true};
        assert_ok(opscope_profile_open("damaged.opscope", &options, &profile));
        opscope_profile_close(profile);
    }
    buffer_free(&bytes);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_ring_that_is_being_overwritten_gives_no_torn_event),
        TEST(a_killed_process_leaves_its_ring),
        TEST(a_ring_that_stops_under_its_writers_lets_go_of_its_file),
        TEST(the_latest_events_are_kept_with_their_names),
        TEST(only_what_is_open_is_carried_along),
        TEST(a_copy_ends_at_its_moment),
        TEST(a_tap_keeps_more_than_the_ring),
        TEST(device_records_outlast_their_first_chunk),
        TEST(a_record_that_is_too_large_costs_only_itself),
        TEST(a_damaged_ring_is_read_without_a_crash),
    };
#ifdef __SANITIZE_THREAD__ /* it makes the others slow, and in them one thread runs at a time */
    cmocka_set_test_filter("a_ring_that_*");
#endif
    return cmocka_run_group_tests(tests, NULL, NULL);
}
