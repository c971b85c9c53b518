/* Closing our descriptors, and keeping them away from those of the job that we run in. */
#ifndef BASE_DESCRIPTOR_H
#define BASE_DESCRIPTOR_H

#include "base/cleanup.h"

#include <fcntl.h>
#include <unistd.h>

/* For a local variable that holds a descriptor, or -1. */
#define AUTO_CLOSE CLEANUP(descriptor_close)

static inline void descriptor_close(const int *fd) {
    if (*fd >= 0)
        close(*fd);
}

/* Another thread of the job may close all descriptors at any moment. The kernel hands out the
 * lowest free number, so one this high does not become another file's while we still use it. */
enum descriptor_range {
    DESCRIPTORS_OF_CAPTURES = 200,
    DESCRIPTORS_OF_LEDGER = 208,
    DESCRIPTORS_OF_SAVES = 216,
};

/* Returns the new number; or `fd`, which may be -1, if there is none. */
static inline int descriptor_move_up(int fd, enum descriptor_range range) {
    int high = fd < 0 ? fd : fcntl(fd, F_DUPFD_CLOEXEC, (int)range);
    if (high < 0)
        return fd;
    close(fd);
    return high;
}

#endif
