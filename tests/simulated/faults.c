/* A library to preload, which makes one allocation or one change to the disk go wrong.
 *
 * FAULT is "<kind> <number of the call, from 1> <argument>", and FAULT_REPORT names a file that
 * gets a line for each thing worth knowing. It needs glibc. The kinds are:
 *
 * - memory: that allocation fails; with the argument 1, all later ones do too.
 * - disk: the disk is full for that change; with 1, it stays full for all but renames.
 * - signal: the process gets the signal in the argument at that change.
 * - sites: nothing fails; the first allocation from each call stack of that depth is reported. */
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

void *glibc_malloc(size_t size) __asm__("__libc_malloc");
void *glibc_calloc(size_t count, size_t size) __asm__("__libc_calloc");
void *glibc_realloc(void *block, size_t size) __asm__("__libc_realloc");
void *glibc_memalign(size_t alignment, size_t size) __asm__("__libc_memalign");
void glibc_free(void *block) __asm__("__libc_free");
void glibc_free_its_own(void) __asm__("__libc_freeres");

enum {
    MOST_FRAMES = 48,
    SITE_SLOTS = 1 << 16,
};

static enum {
    NONE,
    MEMORY,
    DISK,
    SIGNAL,
    SITES
} kind;
static long target, argument;
static atomic_long allocations, changes, live_blocks;
static int report_file = -1;

static void report(const char *what, long number) {
    char line[64];
    syscall(SYS_write, report_file, line, snprintf(line, sizeof line, "%s %ld\n", what, number));
}

/* For a host that tries many faults in one life. Returns the changes since the last call. */
long fault_choose(const char *fault) {
    static const char *const names[] = {"none ", "memory ", "disk ", "signal ", "sites "};
    char *rest;
    target = strtol(strchr(fault, ' '), &rest, 10);
    argument = strtol(rest, NULL, 10);
    for (unsigned at = NONE; at <= SITES; at++)
        if (strncmp(fault, names[at], strlen(names[at])) == 0)
            kind = at;
    allocations = 0;
    return atomic_exchange(&changes, 0);
}

__attribute__((constructor)) static void begin(void) {
    const char *fault = getenv("FAULT"), *path = getenv("FAULT_REPORT");
    if (path)
        report_file = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0600);
    if (fault && strncmp(fault, "sites", strlen("sites")) == 0)
        backtrace((void *[1]){0}, 1); /* its first call allocates */
    if (fault)
        fault_choose(fault);
    unsetenv("LD_PRELOAD");
}

__attribute__((destructor)) static void end(void) {
    if (report_file < 0)
        return;
    kind = NONE;
    glibc_free_its_own();
    report("allocations", allocations);
    report("changes", changes);
    report("leaks", live_blocks);
}

static void *module_of(void *address) {
    Dl_info info;
    return dladdr(address, &info) ? info.dli_fbase : NULL;
}

/* Only the program's own frames count, so that SQLite's many sites do not hide ours. */
static void report_if_new_site(long number) {
    static _Atomic uintptr_t seen[SITE_SLOTS];
    static void *_Atomic program;
    if (!program)
        program = module_of((void *)getauxval(AT_ENTRY)); // NOLINT(performance-no-int-to-ptr)
    void *frames[MOST_FRAMES];
    uintptr_t site = 1;
    int count = backtrace(frames, MOST_FRAMES);
    /* Libraries are mapped far above the program. */
    for (int at = 0, taken = 0; at < count && taken < argument; at++) {
        uintptr_t offset = (uintptr_t)frames[at] - (uintptr_t)program;
        if (offset < UINT32_MAX) {
            site = site * 1000003 + offset;
            taken++;
        }
    }
    if (atomic_exchange(&seen[site % (SITE_SLOTS - 15)], site) != site)
        report("site", number);
}

static bool has_no_memory(void) {
    long number = ++allocations;
    if (kind == SITES)
        report_if_new_site(number);
    if (kind != MEMORY || number < target || (number > target && !argument))
        return false;
    errno = ENOMEM;
    return true;
}

static void *counted(void *block) {
    live_blocks += block != NULL;
    return block;
}

void *malloc(size_t size) {
    return has_no_memory() ? NULL : counted(glibc_malloc(size));
}

void *calloc(size_t count, size_t size) {
    return has_no_memory() ? NULL : counted(glibc_calloc(count, size));
}

void *aligned_alloc(size_t alignment, size_t size) {
    return has_no_memory() ? NULL : counted(glibc_memalign(alignment, size));
}

int posix_memalign(void **block, size_t alignment, size_t size) {
    return (*block = aligned_alloc(alignment, size)) ? 0 : ENOMEM;
}

void *realloc(void *block, size_t size) {
    if (!block)
        return malloc(size);
    live_blocks -= !size;
    return size && has_no_memory() ? NULL : glibc_realloc(block, size);
}

void free(void *block) {
    live_blocks -= block != NULL;
    glibc_free(block);
}

/* One core makes the order of the calls the same in every run. */
int sched_getaffinity(pid_t process, size_t size, cpu_set_t *cores) {
    const char *wanted = getenv("FAULT_CORES");
    CPU_ZERO_S(size, cores);
    for (long core = wanted ? strtol(wanted, NULL, 10) : 1; core--;)
        CPU_SET_S(core, size, cores);
    return 0;
}

static bool is_disk_full(bool needs_space) {
    long number = ++changes;
    if (kind == SIGNAL && number == target)
        kill(getpid(), (int)argument);
    if (kind != DISK || number < target || (number > target && !(argument && needs_space)))
        return false;
    errno = ENOSPC;
    return true;
}

static bool is_on_disk(int fd) {
    struct stat status;
    return fd > STDERR_FILENO && fstat(fd, &status) == 0 && S_ISREG(status.st_mode);
}

static int open_with(const char *path, int flags, va_list rest) {
    bool creates = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;
    if (creates && is_disk_full(true))
        return -1;
    return (int)syscall(SYS_openat, AT_FDCWD, path, flags, creates ? va_arg(rest, mode_t) : 0);
}

/* opscope, SQLite and Python are all built with 64-bit offsets, and so call these names. */

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int fd = open_with(path, flags, rest);
    va_end(rest);
    return fd;
}

ssize_t pwrite64(int fd, const void *bytes, size_t length, off64_t offset) {
    return is_disk_full(true) ? -1 : syscall(SYS_pwrite64, fd, bytes, length, offset);
}

ssize_t write(int fd, const void *bytes, size_t length) {
    return is_on_disk(fd) && is_disk_full(true) ? -1 : syscall(SYS_write, fd, bytes, length);
}

int mkdir(const char *path, mode_t mode) {
    return access(path, F_OK) != 0 && is_disk_full(true) ? -1 : mkdirat(AT_FDCWD, path, mode);
}

int linkat(int from_folder, const char *from, int to_folder, const char *to, int flags) {
    return is_disk_full(true) ? -1
                              : (int)syscall(SYS_linkat, from_folder, from, to_folder, to, flags);
}

int rename(const char *from, const char *to) {
    return is_disk_full(false) ? -1 : renameat(AT_FDCWD, from, AT_FDCWD, to);
}
