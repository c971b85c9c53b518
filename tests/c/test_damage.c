/* Damaged captures give an error or valid results, and never a crash. */
#include "every_kind.h"
#include "support.h"

#include "capture/format.h"
#include "codec/json.h"

#include <errno.h>
#include <unistd.h>

/* Without `is_stopped` it is the capture of a job that died: no checksum guards its records. */
static struct buffer make_capture(bool is_stopped) {
    start_recording("capture", 0, false);
    for (int round = 0; round < 10; round++)
        record_every_kind(round);
    if (is_stopped)
        assert_ok(opscope_record_stop());
    return read_whole_file(file_in("capture"));
}

static size_t first_chunk(const struct buffer *capture) {
    return ((const struct capture_header *)capture->bytes)->first_chunk;
}

static size_t used_bytes(const struct buffer *capture) {
    const struct chunk_header *chunk = (const void *)(capture->bytes + first_chunk(capture));
    return sizeof *chunk + chunk->committed;
}

static opscope_error *open_copy(struct text bytes, bool salvage, opscope_profile **profile) {
    write_whole_file("copy.opscope", bytes);
    struct opscope_open_options options = {sizeof options, .salvage = salvage};
    return opscope_profile_open("copy.opscope", &options, profile);
}

static bool visit_group(void *context, const struct opscope_event *first, uint64_t count,
                        const struct opscope_cost *sum) {
    assert_true(count > 0);
    return true;
}

static void use_and_close(opscope_profile *profile, bool writes_tables) {
    unlink("trace.json");
    assert_ok(opscope_profile_export(profile, "trace.json", NULL));
    struct buffer trace = read_whole_file("trace.json");
    assert_true(json_is_valid(buffer_text(&trace)));
    buffer_free(&trace);
    struct opscope_export_options options = {sizeof options, .format = OPSCOPE_FORMAT_STACKS};
    assert_ok(opscope_profile_export(profile, "/dev/null", &options));
    struct opscope_average_options grouping = {sizeof grouping, true, true, true, true, 3};
    assert_ok(opscope_profile_averages(profile, &grouping, visit_group, NULL));
    if (writes_tables) {
        assert_ok(opscope_profile_write_tables(profile, "tables", NULL));
        options.format = OPSCOPE_FORMAT_MEMORY_TIMELINE;
        opscope_error_free(opscope_profile_export(profile, "memory.html", &options));
    }
    opscope_profile_close(profile);
}

static void any_changed_record_byte_is_noticed(void **state) {
    struct buffer capture = make_capture(true);
    size_t records = first_chunk(&capture) + sizeof(struct chunk_header);
    for (size_t at = records, end = first_chunk(&capture) + used_bytes(&capture); at < end; at++) {
        opscope_profile *profile;
        capture.bytes[at] ^= 0x10;
        assert_fails(open_copy(buffer_text(&capture), false, &profile), EBADMSG, "copy.opscope");
        capture.bytes[at] ^= 0x10;
    }
    buffer_free(&capture);
}

static void a_cut_off_capture_is_an_error_and_can_be_salvaged(void **state) {
    struct buffer capture = make_capture(true);
    size_t most_found = 0;
    for (size_t length = 0; length < capture.length; length += 37) {
        opscope_profile *profile;
        struct text part = {capture.bytes, length};
        assert_fails(open_copy(part, false, &profile), EBADMSG, "copy.opscope");
        if (length < sizeof(struct capture_header))
            continue;
        assert_ok(open_copy(part, true, &profile));
        assert_int_equal(health_count(profile, "damaged_parts"), 1);
        assert_true(count_events(profile, "aten::mm") >= most_found);
        most_found = count_events(profile, "aten::mm");
        use_and_close(profile, false);
    }
    assert_int_equal(most_found, 10);
    buffer_free(&capture);
}

static void random_damage_gives_valid_results(void **state) {
    struct buffer capture = make_capture(false), copy = {0};
    for (int round = 0; round < 2000; round++) {
        copy.length = 0;
        buffer_add_text(&copy, buffer_text(&capture));
        for (uint64_t left = 1 + random_below(3); left; left--)
            copy.bytes[first_chunk(&capture) + random_below(used_bytes(&capture))] =
                (char)random_below(256);
        opscope_profile *profile;
        assert_ok(open_copy(buffer_text(&copy), true, &profile));
        use_and_close(profile, round % 20 == 0);
    }
    buffer_free(&capture);
    buffer_free(&copy);
}

static void a_newer_format_asks_for_an_upgrade(void **state) {
    struct buffer capture = make_capture(true);
    opscope_profile *profile;
    ((struct capture_header *)capture.bytes)->version++;
    assert_fails(open_copy(buffer_text(&capture), true, &profile), EBADMSG, "upgrade");
    buffer_free(&capture);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(any_changed_record_byte_is_noticed),
        TEST(a_cut_off_capture_is_an_error_and_can_be_salvaged),
        TEST(random_damage_gives_valid_results),
        TEST(a_newer_format_asks_for_an_upgrade),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
