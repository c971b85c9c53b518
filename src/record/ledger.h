/* Sharing a tenth of a disk's free space among the processes of a run.
 *
 * Ranks may have nothing in common but the host and the user. So each process notes what it has
 * taken in a small shared file. It counts the processes that have recorded since its own
 * start, and those that recorded into its folder. Calls must not overlap. */
#ifndef RECORD_LEDGER_H
#define RECORD_LEDGER_H

#include <stdbool.h>
#include <stdint.h>

/* A process's part in the ledger, for one disk. Set `device`, and zero the rest. */
struct ledger_account {
    uint64_t device;
    uint64_t allowed; /* to the whole run */
    uint64_t bytes;   /* of this process */
    uint64_t others;  /* of the rest of the run, at the last update */
    /* The rest is the ledger's own. */
    int64_t since;
    uint64_t ledger_inode, row;
    uint64_t inherited; /* from ended processes with the same folder */
};

/* Sets `bytes` to `most` if the run has room for that, else to what it has room for, but at least
 * to `least`. `folder` is where the process records at present. Without the shared file, the
 * process counts only itself. */
void ledger_update(struct ledger_account *account, const char *folder, uint64_t least,
                   uint64_t most);

/* What the run could still take, as of the last update. */
static inline uint64_t ledger_room(const struct ledger_account *account) {
    uint64_t taken = account->bytes + account->others;
    return taken < account->allowed ? account->allowed - taken : 0;
}

#endif
