#include "base/lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

enum {
    POLL_NS = 2000000
};

/* It polls, as a thread that sleeps in flock() cannot be cancelled. */
opscope_error *folder_lock(const char *folder, enum lock_kind kind,
                           const struct opscope_progress *progress, int *lock) {
    *lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    while (*lock != NO_LOCK &&
           flock(*lock, (kind == LOCK_TO_WRITE ? LOCK_EX : LOCK_SH) | LOCK_NB) != 0) {
        bool is_held = errno == EWOULDBLOCK || errno == EINTR;
        opscope_error *error =
            is_held ? progress_report(progress, "waiting for another run", 0, 1) : NULL;
        if (error || !is_held) {
            close(*lock);
            *lock = NO_LOCK;
            return error;
        }
        nanosleep(&(struct timespec){.tv_nsec = POLL_NS}, NULL);
    }
    return NULL;
}

void folder_unlock(int lock) {
    if (lock == NO_LOCK)
        return;
    flock(lock, LOCK_UN); /* a child that was forked meanwhile shares the descriptor */
    close(lock);
}
