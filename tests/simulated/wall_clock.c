/* For LD_PRELOAD: a wall clock that the process can set for itself alone. */
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdint.h>
#include <time.h>

static _Atomic int64_t offset_ns;

void step_wall_clock(int64_t ns) {
    offset_ns += ns;
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    static int (*real)(clockid_t, struct timespec *);
    if (!real)
        real = dlsym(RTLD_NEXT, "clock_gettime");
    int failure = real(clock, now);
    if (!failure && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE)) {
        int64_t ns = now->tv_sec * 1000000000LL + now->tv_nsec + offset_ns;
        *now = (struct timespec){ns / 1000000000, ns % 1000000000};
    }
    return failure;
}
