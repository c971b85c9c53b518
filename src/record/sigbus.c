#include "record/sigbus.h"

#include "base/array.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The handler walks these without a lock, so they are used again and never freed. */
struct sigbus_watch {
    struct sigbus_watch *next;
    atomic_bool is_taken;
    char *_Atomic start; /* set last and cleared first */
    _Atomic size_t size;
    _Atomic uint64_t tag;
};

static struct sigbus_watch *_Atomic watches;
static _Atomic uint64_t latest_fault;
static _Atomic size_t page_bytes;

/* This is the raw call because sanitizers take mmap() for a plain write to all of the range. */
bool replace_pages(void *address, size_t size, int fd) {
    long flags = MAP_FIXED | (fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED);
    return syscall(SYS_mmap, address, size, (long)(PROT_READ | PROT_WRITE), flags, (long)fd, 0L) !=
           -1;
}

void *map_blank_pages(size_t size) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

struct sigbus_watch *sigbus_watch(void *memory, size_t size, uint64_t tag) {
    struct sigbus_watch *watch = watches;
    while (watch && (watch->is_taken || atomic_exchange(&watch->is_taken, true)))
        watch = watch->next;
    if (!watch) {
        if (!(watch = calloc(1, sizeof *watch)))
            return NULL;
        page_bytes = (size_t)sysconf(_SC_PAGESIZE);
        watch->is_taken = true;
        watch->next = watches;
        while (!atomic_compare_exchange_weak(&watches, &watch->next, watch)) {
        }
    }
    watch->size = size;
    watch->tag = tag;
    watch->start = memory;
    return watch;
}

void sigbus_unwatch(struct sigbus_watch *watch) {
    if (watch) {
        watch->start = NULL;
        watch->is_taken = false;
    }
}

uint64_t sigbus_latest_fault(void) {
    return latest_fault;
}

/* Only the page that faulted is sure to stay ours while this runs. */
static bool repair_fault(char *address) {
    for (struct sigbus_watch *watch = watches; watch; watch = watch->next) {
        char *start = watch->start;
        if (!start || (uintptr_t)address - (uintptr_t)start >= watch->size || start != watch->start)
            continue;
        uint64_t tag = watch->tag, known = latest_fault;
        while (known < tag && !atomic_compare_exchange_weak(&latest_fault, &known, tag)) {
        }
        return replace_pages(address - (uintptr_t)address % page_bytes, page_bytes, -1);
    }
    return false;
}

/* The kernel reads the set before it refuses the request, so this probes without a signal. */
static bool is_unreadable(const char *eight_bytes) {
    return syscall(SYS_rt_sigprocmask, -1L, eight_bytes, NULL, 8L) != 0 && errno == EFAULT;
}

static bool has_lost_pages(void) {
    for (struct sigbus_watch *watch = watches; watch; watch = watch->next) {
        char *start = watch->start;
        if (start && is_unreadable(start + watch->size - 8))
            return true;
    }
    return false;
}

static bool is_fault(const siginfo_t *info) {
    return info->si_code == BUS_ADRALN || info->si_code == BUS_ADRERR ||
           info->si_code == BUS_OBJERR || info->si_code == BUS_MCEERR_AR;
}

static void pass_on(const struct sigaction *action, siginfo_t *info, void *context) {
    bool has_handler = action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN;
    if (action->sa_handler == SIG_IGN && !is_fault(info))
        return;
    if (!has_handler || (unsigned)action->sa_flags & SA_RESETHAND)
        sigaction(SIGBUS, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    if (has_handler && action->sa_flags & SA_SIGINFO)
        action->sa_sigaction(SIGBUS, info, context);
    else if (has_handler)
        action->sa_handler(SIGBUS);
    else if (!is_fault(info)) /* a fault comes again by itself */
        raise(SIGBUS);
}

/* The job saves our handler as the one before its own, and later calls or restores it. That must
 * lead to the action that was before ours at that time, or the chain would be a loop. So each
 * action that we displace has an entry point of its own. */
#define ENTRY_POINTS(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7)
#define DECLARE(number) static void entry_##number(int, siginfo_t *, void *);
#define LIST(number) entry_##number,
ENTRY_POINTS(DECLARE)
static void (*const entry_points[])(int, siginfo_t *, void *) = {ENTRY_POINTS(LIST)};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct sigaction displaced[COUNT_OF(entry_points)]; /* each is written once */
static size_t displaced_count;

static void handle(size_t entry, siginfo_t *info, void *context) {
    int saved_errno = errno;
    /* A handler that got our fault first, such as faulthandler, restores ours and raises the signal
     * without the address. Once both have returned, the fault comes again with it. */
    bool is_ours = info->si_code == SI_TKILL
                       ? info->si_pid == getpid() && has_lost_pages()
                       : info->si_code == BUS_ADRERR && repair_fault(info->si_addr);
    errno = saved_errno;
    if (!is_ours)
        pass_on(&displaced[entry], info, context);
}

#define DEFINE(number)                                                                             \
    static void entry_##number(int signal, siginfo_t *info, void *context) {                       \
        handle(number, info, context);                                                             \
    }
ENTRY_POINTS(DEFINE)

/* The number of the entry point that is installed, or their count. */
static size_t read_action(struct sigaction *action) {
    *action = (struct sigaction){0};
    sigaction(SIGBUS, NULL, action);
    size_t entry = 0;
    while (entry < COUNT_OF(entry_points) && action->sa_sigaction != entry_points[entry])
        entry++;
    return entry;
}

static void displace(struct sigaction action) {
    size_t entry = 0;
    while (entry < displaced_count && (displaced[entry].sa_handler != action.sa_handler ||
                                       displaced[entry].sa_flags != action.sa_flags))
        entry++;
    if (entry == COUNT_OF(entry_points))
        return;
    if (entry == displaced_count)
        displaced[displaced_count++] = action;
    /* The job's handler runs with the mask and on the stack that it asked for. */
    if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN)
        action.sa_flags = SA_ONSTACK | SA_RESTART;
    action.sa_flags = (int)((unsigned)action.sa_flags & ~SA_RESETHAND) | SA_SIGINFO;
    action.sa_sigaction = entry_points[entry];
    sigaction(SIGBUS, &action, NULL);
}

void sigbus_install(void) {
    /* A fault on a thread that blocks the signal kills the process, whatever the handler. */
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, SIGBUS);
    pthread_sigmask(SIG_UNBLOCK, &only, NULL);
    struct sigaction action;
    pthread_mutex_lock(&lock);
    if (read_action(&action) == COUNT_OF(entry_points))
        displace(action);
    pthread_mutex_unlock(&lock);
}

void sigbus_uninstall(void) {
    struct sigaction action;
    pthread_mutex_lock(&lock);
    size_t entry = displaced_count ? read_action(&action) : COUNT_OF(entry_points);
    if (entry < displaced_count)
        sigaction(SIGBUS, &displaced[entry], NULL);
    pthread_mutex_unlock(&lock);
}

void sigbus_abandon(void) {
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    for (struct sigbus_watch *watch = watches; watch; watch = watch->next)
        sigbus_unwatch(watch);
    sigbus_uninstall();
}
