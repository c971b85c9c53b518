#include "support.h"

#include "base/hash.h"
#include "capture/format.h"

#include <ftw.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int enter_scratch_folder(void **state) {
    const char *base = getenv("TMPDIR");
    char *path;
    if (asprintf(&path, "%s/opscope-test-XXXXXX", base ? base : "/tmp") < 0)
        return -1;
    *state = path;
    return mkdtemp(path) ? chdir(path) : -1;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    return remove(path);
}

int leave_scratch_folder(void **state) {
    opscope_error_free(opscope_record_stop());
    int result = chdir("/") || nftw(*state, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    free(*state);
    return result;
}

void assert_ok(opscope_error *error) {
    if (error)
        fail_msg("%s", opscope_error_message(error));
}

void assert_fails(opscope_error *error, int code, const char *in_message) {
    assert_non_null(error);
    if (!strstr(opscope_error_message(error), in_message))
        fail_msg("'%s' lacks '%s'", opscope_error_message(error), in_message);
    assert_int_equal(opscope_error_code(error), code);
    opscope_error_free(error);
}

void start_recording(const char *folder, uint64_t max_bytes, bool buffered) {
    struct opscope_record_options options = {sizeof options, folder, max_bytes, buffered, 0};
    assert_ok(opscope_record_start(&options));
}

const char *file_in(const char *folder) {
    static char path[64];
    snprintf(path, sizeof path, "%s/%d" CAPTURE_SUFFIX, folder, getpid());
    return path;
}

void on_other_thread(void *(*work)(void *), void *argument) {
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, work, argument), 0);
    pthread_join(thread, NULL);
}

static void *end_range(void *range) {
    opscope_range_end(*(opscope_range *)range);
    return NULL;
}

void end_on_other_thread(opscope_range range) {
    on_other_thread(end_range, &range);
}

opscope_profile *open_profile(const char *path) {
    opscope_profile *profile;
    assert_ok(opscope_profile_open(path, NULL, &profile));
    return profile;
}

static bool next_named(const opscope_profile *profile, const char *name, size_t *cursor,
                       struct opscope_event *event) {
    event->size = sizeof *event;
    while (opscope_profile_next_event(profile, cursor, event))
        if (strcmp(opscope_profile_text(profile, event->name, NULL), name) == 0)
            return true;
    return false;
}

size_t count_events(const opscope_profile *profile, const char *name) {
    struct opscope_event event;
    size_t count = 0;
    for (size_t cursor = 0; next_named(profile, name, &cursor, &event);)
        count++;
    return count;
}

struct opscope_event find_event(const opscope_profile *profile, const char *name) {
    struct opscope_event event;
    if (!next_named(profile, name, &(size_t){0}, &event))
        fail_msg("no event is named %s", name);
    return event;
}

uint64_t health_count(const opscope_profile *profile, const char *name) {
    struct opscope_health health = {.size = sizeof health};
    for (size_t at = 0; opscope_profile_health(profile, at, &health); at++)
        if (strcmp(health.name, name) == 0)
            return health.count;
    fail_msg("no counter is named %s", name);
    return 0;
}

struct buffer read_whole_file(const char *path) {
    struct buffer bytes = {0};
    char block[4096];
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    for (size_t length; (length = fread(block, 1, sizeof block, file));)
        buffer_add(&bytes, block, length);
    fclose(file);
    return bytes;
}

void write_whole_file(const char *path, struct text bytes) {
    unlink(path); /* cutting a file that has data would wait for the disk */
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes.bytes, 1, bytes.length, file), bytes.length);
    fclose(file);
}

uint64_t random_below(uint64_t limit) {
    static uint64_t counter;
    return hash_word(++counter) % limit;
}
