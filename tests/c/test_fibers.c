/* Fibers and the hook before a range, through the public interface. */
#include "support.h"

#include "base/array.h"

static void run_fiber(uint64_t fiber) {
    assert_true(opscope_fibers_switch((uint64_t[]){0, fiber}, fiber ? 2 : 1));
}

static void work(const char *name) {
    opscope_range_end(opscope_range_begin(name));
}

static void assert_parent(const opscope_profile *profile, const char *child, const char *parent) {
    assert_int_equal(find_event(profile, child).parent, find_event(profile, parent).id);
}

static void a_range_has_the_children_of_its_own_fiber(void **state) {
    start_recording("capture", 0, false);
    opscope_range loop = opscope_range_begin("loop");
    run_fiber(1);
    opscope_range first = opscope_range_begin("first");
    run_fiber(2);
    opscope_range second = opscope_range_begin("second");
    run_fiber(0);
    work("of none");
    run_fiber(1);
    work("of first");
    opscope_range_end(first);
    run_fiber(2);
    work("of second");
    opscope_range_end(second);
    opscope_range_end(loop);
    assert_ok(opscope_record_stop());

    const char *const paths[] = {"capture", "trace.json"};
    for (size_t at = 0; at < COUNT_OF(paths); at++) {
        opscope_profile *profile = open_profile(paths[at]);
        assert_parent(profile, "of none", "loop");
        assert_parent(profile, "of first", "first");
        assert_parent(profile, "of second", "second");
        assert_parent(profile, "second", "loop");
        assert_int_equal(health_count(profile, "suspended_ranges"), 2);
        if (at == 0)
            assert_ok(opscope_profile_export(profile, paths[1], NULL));
        opscope_profile_close(profile);
    }
}

static unsigned doubt_stack(const struct opscope_range_info *info, uint64_t recording) {
    return info && strcmp(info->name, "doubtful") == 0 ? OPSCOPE_DOUBT_STACK : 0;
}

static void a_stack_that_the_hook_doubts_is_absent_and_counted(void **state) {
    start_recording("capture", 0, false);
    struct opscope_frame_info frame = {.size = sizeof frame, .name = "frame"};
    opscope_call_enter(opscope_frame_define(&frame), true);
    opscope_range_set_hook(doubt_stack);
    work("doubtful");
    work("sure");
    opscope_range_set_hook(NULL);
    opscope_call_abandon_all();
    work("later");
    assert_ok(opscope_record_stop());
    opscope_profile *profile = open_profile("capture");
    assert_int_equal(find_event(profile, "doubtful").stack, 0);
    assert_int_not_equal(find_event(profile, "sure").stack, 0);
    assert_int_equal(find_event(profile, "later").stack, 0);
    assert_int_equal(health_count(profile, "missing_stacks"), 1);
    opscope_profile_close(profile);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_range_has_the_children_of_its_own_fiber),
        TEST(a_stack_that_the_hook_doubts_is_absent_and_counted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
