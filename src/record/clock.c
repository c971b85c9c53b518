#include "record/clock.h"

#include "base/file.h"

#include <stdlib.h>
#include <string.h>

/* Snapshots are good to some 20 ns, so this gives the rate to 1 part in 50,000. */
enum {
    CALIBRATION_NS = 1000000
};

enum capture_clock clock_kind;

/* The kernel uses a counter only if it is steady and agrees between cores. */
static bool kernel_clock_is(const char *name) {
    char current[32] = {0};
    file_read_opening("/sys/devices/system/clocksource/clocksource0/current_clocksource", current,
                      sizeof current - 1);
    current[strcspn(current, "\n")] = 0;
    return strcmp(current, name) == 0;
}

static enum capture_clock best_clock(void) {
    const char *wanted = getenv("OPSCOPE_CLOCK");
    if (wanted && strcmp(wanted, "monotonic") == 0)
        return CAPTURE_CLOCK_MONOTONIC;
#if defined(__aarch64__)
    return kernel_clock_is("arch_sys_counter") ? CAPTURE_CLOCK_ARM_COUNTER
                                               : CAPTURE_CLOCK_MONOTONIC;
#else
    return kernel_clock_is("tsc") ? CAPTURE_CLOCK_X86_TSC : CAPTURE_CLOCK_MONOTONIC;
#endif
}

static uint64_t unix_ns(void) {
    return (uint64_t)clock_ns(CLOCK_REALTIME);
}

/* Of several tries, the one whose two readings lie closest was not interrupted. */
static struct clock_snapshot pair_with(clockid_t clock, uint64_t (*read_other)(void)) {
    struct clock_snapshot best = {0};
    uint64_t narrowest = UINT64_MAX;
    for (int attempt = 0; attempt < 4; attempt++) {
        uint64_t before = read_other();
        int64_t ns = clock_ns(clock);
        uint64_t width = read_other() - before;
        if (width <= narrowest) {
            narrowest = width;
            best = (struct clock_snapshot){before + width / 2, ns};
        }
    }
    return best;
}

struct clock_snapshot clock_take_snapshot(void) {
    if (clock_kind != CAPTURE_CLOCK_MONOTONIC)
        return pair_with(CLOCK_MONOTONIC, clock_ticks);
    int64_t ns = clock_ns(CLOCK_MONOTONIC);
    return (struct clock_snapshot){(uint64_t)ns, ns};
}

struct raw_snapshot clock_take_raw_snapshot(void) {
    struct clock_snapshot raw = pair_with(CLOCK_MONOTONIC_RAW, clock_ticks);
    if (clock_kind != CAPTURE_CLOCK_MONOTONIC)
        return (struct raw_snapshot){raw.ticks, (int64_t)raw.ticks, raw.ns};
    /* Here ticks are nanoseconds, so the first pair can be moved to the moment of the second. */
    struct clock_snapshot counter = pair_with(CLOCK_MONOTONIC, clock_counter);
    return (struct raw_snapshot){(uint64_t)counter.ns, (int64_t)counter.ticks,
                                 raw.ns + counter.ns - (int64_t)raw.ticks};
}

int64_t clock_unix_offset_ns(void) {
    struct clock_snapshot pair = pair_with(CLOCK_MONOTONIC, unix_ns);
    return (int64_t)pair.ticks - pair.ns;
}

struct clock_snapshot clock_choose(void) {
    static struct clock_snapshot first;
    if (!first.ns) {
        clock_kind = best_clock();
        first = clock_take_snapshot();
    }
    return first;
}

struct clock_snapshot clock_prepare(void) {
    struct clock_snapshot first = clock_choose();
    while (clock_ns(CLOCK_MONOTONIC) - first.ns < CALIBRATION_NS)
        nanosleep(&(struct timespec){.tv_nsec = CALIBRATION_NS}, NULL);
    return first;
}
