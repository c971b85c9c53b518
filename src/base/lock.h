/* Keeping apart the threads and processes that use one folder. The lock is on the folder itself,
 * so it leaves no file, needs no right to write, and ends with its process. */
#ifndef BASE_LOCK_H
#define BASE_LOCK_H

#include "base/progress.h"

enum lock_kind {
    LOCK_TO_READ, /* shared */
    LOCK_TO_WRITE,
};

#define NO_LOCK (-1)

/* Waits for it, and fails only if `progress`, which may be NULL, cancels that. `lock` is NO_LOCK if
 * there is no such folder, or its file system has no locks. */
opscope_error *folder_lock(const char *folder, enum lock_kind kind,
                           const struct opscope_progress *progress, int *lock);
void folder_unlock(int lock);

#endif
