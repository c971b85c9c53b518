/* What the C tests share. Each test runs in a new folder of its own. */
#ifndef TESTS_SUPPORT_H
#define TESTS_SUPPORT_H

#include "base/buffer.h"

#include <opscope/opscope.h>

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

int enter_scratch_folder(void **state);
int leave_scratch_folder(void **state);
#define TEST(function)                                                                             \
    cmocka_unit_test_setup_teardown(function, enter_scratch_folder, leave_scratch_folder)

void assert_ok(opscope_error *error);
void assert_fails(opscope_error *error, int code, const char *in_message);

void start_recording(const char *folder, uint64_t max_bytes, bool buffered);
/* This process's file in a capture folder. It is valid until the next call. */
const char *file_in(const char *folder);
/* Both wait for that thread. */
void on_other_thread(void *(*work)(void *), void *argument);
void end_on_other_thread(opscope_range range);

opscope_profile *open_profile(const char *path);
size_t count_events(const opscope_profile *profile, const char *name);
/* The first of that name. */
struct opscope_event find_event(const opscope_profile *profile, const char *name);
uint64_t health_count(const opscope_profile *profile, const char *name);

struct buffer read_whole_file(const char *path);
void write_whole_file(const char *path, struct text bytes);

/* The same numbers in every run. */
uint64_t random_below(uint64_t limit);

#endif
