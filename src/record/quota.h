/* How large a capture may grow: to the size that was asked for, or within the default limits.
 *
 * Any thread may call these. Their lock is taken after the recorder's others, but for the file's.
 */
#ifndef RECORD_QUOTA_H
#define RECORD_QUOTA_H

#include "base/error.h"

#include <stdatomic.h>

struct charge;

struct quota {
    _Atomic uint64_t limit;
    _Atomic uint64_t granted;   /* so much of the limit is sure to be there */
    _Atomic uint64_t set_aside; /* the part that only the devices' records may use */
    struct charge *charge;      /* to the disk's ledger; NULL with a limit of the caller's */
};

/* `max_bytes` is 0 for the default limits, and then it fails unless there is room for `least`
 * bytes. The folder exists. */
opscope_error *quota_open(struct quota *quota, const char *folder, uint64_t max_bytes,
                          uint64_t least);
/* The files' `bytes` count against the default limits for as long as `path` exists. It is NULL if
 * there is no file. */
void quota_close(struct quota *quota, const char *path, uint64_t bytes);
/* In a forked child, which has taken nothing yet. */
void quota_abandon(void);

/* How many of the `wanted` bytes after `offset` the file may use. */
uint64_t quota_take(struct quota *quota, uint64_t offset, uint64_t wanted, bool is_of_devices);
/* The limit as it looks now. Other processes may still bring a default one down. */
uint64_t quota_limit(struct quota *quota);

#endif
