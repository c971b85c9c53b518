#include "record/quota.h"

#include "base/array.h"
#include "base/time_now.h"
#include "record/ledger.h"
#include "record/record_file.h"

#include <opscope/record.h>

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MOST_SPARE_BYTES = 8 << 20, /* taken ahead, so that few chunks need the ledger */
    /* Chunks leave this part of the run's share, so that later captures can say what they lack. */
    SHARE_OF_HEADERS = 16,
    CHECKS_AT_OPEN = 2,
    REFUSAL_NS = 100000000,
};

/* One capture's bytes. */
struct charge {
    struct disk *disk;
    char *path; /* its folder while it is open, and then its file */
    uint64_t bytes;
    int64_t refused_at;
};

struct disk {
    struct disk *next;
    struct ledger_account account;
    uint64_t used;
    ARRAY(struct charge) closed;
    size_t next_check;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct disk *disks;

/* Most captures are temporary, and give their bytes back by being removed. */
static void refund_removed(struct disk *disk, size_t checks) {
    while (checks-- && disk->closed.count) {
        disk->next_check = (disk->next_check ? disk->next_check : disk->closed.count) - 1;
        struct charge *charge = &disk->closed.items[disk->next_check];
        if (access(charge->path, F_OK) == 0 || errno != ENOENT)
            continue;
        disk->used -= charge->bytes;
        free(charge->path);
        *charge = disk->closed.items[--disk->closed.count];
    }
}

/* What the process may use of what it has taken. */
static uint64_t usable(const struct ledger_account *account, bool is_header) {
    uint64_t kept = is_header ? 0 : account->allowed / SHARE_OF_HEADERS,
             room = ledger_room(account);
    kept = kept > room ? kept - room : 0;
    return account->bytes > kept ? account->bytes - kept : 0;
}

static void take_from_ledger(const struct charge *charge, uint64_t more) {
    struct disk *disk = charge->disk;
    uint64_t spare = disk->used / 8 < MOST_SPARE_BYTES ? disk->used / 8 : MOST_SPARE_BYTES;
    ledger_update(&disk->account, charge->path, disk->used, disk->used + more + spare);
}

/* Adds up to `more` bytes. A refusal stands for a while, as asking again takes system calls. */
static void grow(struct charge *charge, uint64_t more, bool is_header) {
    struct disk *disk = charge->disk;
    struct ledger_account *account = &disk->account;
    if (disk->used + more > usable(account, is_header) &&
        clock_ns(CLOCK_MONOTONIC) - charge->refused_at > REFUSAL_NS) {
        take_from_ledger(charge, more);
        if (disk->used + more > usable(account, is_header)) {
            refund_removed(disk, disk->closed.count);
            charge->refused_at = clock_ns(CLOCK_MONOTONIC);
        }
    }
    uint64_t most = usable(account, is_header), room = most > disk->used ? most - disk->used : 0;
    more = more < room ? more : room;
    charge->bytes += more;
    disk->used += more;
}

static struct disk *disk_of(const char *folder) {
    struct stat status = {0};
    stat(folder, &status);
    struct disk *disk = disks;
    while (disk && disk->account.device != status.st_dev)
        disk = disk->next;
    if (!disk && (disk = malloc(sizeof *disk))) {
        *disk = (struct disk){.next = disks, .account.device = status.st_dev};
        disks = disk;
    }
    return disk;
}

static opscope_error *open_charge(struct charge *charge, const char *folder, uint64_t least) {
    charge->path = realpath(folder, NULL);
    if (!charge->path)
        return error_system(errno, "cannot write in the folder %s", folder);
    struct disk *disk = charge->disk = disk_of(folder);
    if (!disk)
        return error_no_memory();
    refund_removed(disk, CHECKS_AT_OPEN);
    uint64_t unused = disk->account.bytes - disk->used;
    if (unused > 2 * MOST_SPARE_BYTES || unused > disk->account.allowed / 4)
        take_from_ledger(charge, least);
    grow(charge, least, true);
    if (charge->bytes == least)
        return NULL;
    disk->used -= charge->bytes;
    return error_new(EDQUOT,
                     "captures may take a tenth of the free space on the disk of %s, and none of "
                     "that is left; remove some, choose another disk, or set a size limit",
                     folder);
}

opscope_error *quota_open(struct quota *quota, const char *folder, uint64_t max_bytes,
                          uint64_t least) {
    uint64_t limit = max_bytes ? max_bytes : OPSCOPE_DEFAULT_MAX_BYTES, most = file_size_limit();
    quota->limit = limit = limit < most ? limit : most;
    quota->granted = max_bytes ? limit : least;
    quota->set_aside = 0;
    if (max_bytes)
        return NULL;
    struct charge *charge = calloc(1, sizeof *charge);
    if (!charge)
        return error_no_memory();
    pthread_mutex_lock(&lock);
    opscope_error *error = open_charge(charge, folder, least);
    quota->charge = error ? NULL : charge;
    pthread_mutex_unlock(&lock);
    if (error) {
        free(charge->path);
        free(charge);
    }
    return error;
}

void quota_close(struct quota *quota, const char *path, uint64_t bytes) {
    pthread_mutex_lock(&lock);
    struct charge *charge = quota->charge;
    quota->charge = NULL;
    if (charge) {
        struct disk *disk = charge->disk;
        struct charge closed = {.path = path ? strdup(path) : NULL, .bytes = bytes};
        disk->used -= charge->bytes;
        if (closed.path && ARRAY_PUSH(disk->closed, closed))
            disk->used += bytes;
        else
            free(closed.path);
        if (disk->used > disk->account.bytes) /* a vendor's files may have gone past it */
            take_from_ledger(charge, 0);
        free(charge->path);
        free(charge);
    }
    pthread_mutex_unlock(&lock);
}

void quota_abandon(void) {
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    disks = NULL; /* another thread may have been changing them, so they are not freed */
}

uint64_t quota_take(struct quota *quota, uint64_t offset, uint64_t wanted, bool is_of_devices) {
    uint64_t taken = offset + (is_of_devices ? 0 : quota->set_aside);
    uint64_t end = taken + wanted < quota->limit ? taken + wanted : quota->limit;
    if (end > quota->granted) {
        pthread_mutex_lock(&lock);
        if (quota->charge && end > quota->charge->bytes) {
            grow(quota->charge, end - quota->charge->bytes, false);
            quota->granted = quota->charge->bytes;
        }
        pthread_mutex_unlock(&lock);
    }
    uint64_t granted = quota->granted;
    end = end < granted ? end : granted;
    return end > taken ? end - taken : 0;
}

uint64_t quota_limit(struct quota *quota) {
    pthread_mutex_lock(&lock);
    uint64_t limit = quota->limit;
    if (quota->charge) {
        const struct disk *disk = quota->charge->disk;
        uint64_t possible =
            quota->charge->bytes + disk->account.bytes - disk->used + ledger_room(&disk->account);
        limit = possible < limit ? possible : limit;
    }
    pthread_mutex_unlock(&lock);
    return limit;
}
