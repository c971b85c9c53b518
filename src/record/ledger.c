#include "record/ledger.h"

#include "base/descriptor.h"
#include "base/file.h"
#include "base/time_now.h"
#include "record/record_file.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum {
    SHARE_OF_FREE_SPACE = 10,
    MOST_ROWS = 4096,
    START_TIME_FIELD = 22,
    LONGEST_START_UP_S = 600,
    LOCK_ATTEMPTS = 200, /* a millisecond apart; the holder may be a stopped process */
};

/* Its process lives while a lock is held on the byte with the row's number. */
struct row {
    uint64_t device, bytes;
    int64_t since, updated; /* CLOCK_BOOTTIME */
    int64_t process_group;
    char folder[472]; /* empty if it is too long */
};

struct ledger {
    int fd;
    uint64_t inode;
    struct row *rows; /* with room for one more */
    bool *is_alive;
    size_t count;
};

static bool take_turn(int fd) {
    for (int attempt = 0; flock(fd, LOCK_EX | LOCK_NB) != 0; attempt++) {
        if (errno != EWOULDBLOCK || attempt == LOCK_ATTEMPTS)
            return false;
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    }
    return true;
}

static struct flock lock_of_row(size_t row) {
    return (struct flock){.l_type = F_WRLCK, .l_start = (off_t)row, .l_len = 1};
}

static bool open_ledger(struct ledger *ledger) {
    char path[64];
    snprintf(path, sizeof path, "/dev/shm/opscope-%u.ledger", geteuid());
    int fd = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    *ledger = (struct ledger){.fd = descriptor_move_up(fd, DESCRIPTORS_OF_LEDGER)};
    struct stat status;
    if (ledger->fd < 0 || !take_turn(ledger->fd) || fstat(ledger->fd, &status) != 0 ||
        !S_ISREG(status.st_mode) || status.st_uid != geteuid() || status.st_nlink != 1)
        return false;
    size_t count = (size_t)status.st_size / sizeof(struct row);
    ledger->inode = status.st_ino;
    ledger->count = count = count < MOST_ROWS ? count : MOST_ROWS;
    ledger->rows = array_new(count + 1, sizeof(struct row));
    ledger->is_alive = array_new(count + 1, sizeof(bool));
    if (!ledger->rows || !ledger->is_alive ||
        file_read_at(ledger->fd, ledger->rows, count * sizeof(struct row), 0) < 0)
        return false;
    for (size_t at = 0; at < count; at++) {
        struct row *row = &ledger->rows[at];
        struct flock lock = lock_of_row(at);
        row->folder[sizeof row->folder - 1] = 0;
        ledger->is_alive[at] =
            row->since && fcntl(ledger->fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
    }
    return true;
}

static void close_ledger(struct ledger *ledger) {
    if (ledger->fd >= 0) {
        flock(ledger->fd, LOCK_UN);
        close(ledger->fd);
    }
    free(ledger->rows);
    free(ledger->is_alive);
}

static bool write_row(struct ledger *ledger, size_t at, struct row row) {
    ledger->rows[at] = row;
    return (at + 1) * sizeof row <= file_size_limit() &&
           !file_write_at(ledger->fd, &row, sizeof row, at * sizeof row);
}

/* Frees the rows of ended processes that no longer count. A process that begins to record takes
 * over those of its folder. */
static void clear_ended(struct ledger *ledger, struct ledger_account *account, const char *folder,
                        bool is_first) {
    int64_t earliest = account->since;
    for (size_t at = 0; at < ledger->count; at++)
        if (ledger->is_alive[at] && ledger->rows[at].since < earliest)
            earliest = ledger->rows[at].since;
    for (size_t at = 0; at < ledger->count; at++) {
        const struct row *row = &ledger->rows[at];
        if (ledger->is_alive[at] || !row->since)
            continue;
        bool is_here = row->device == account->device; /* another may be mounted only for others */
        bool is_gone = is_here && *row->folder && access(row->folder, F_OK) != 0 && errno == ENOENT;
        bool is_inherited = is_first && is_here && strcmp(row->folder, folder) == 0;
        account->inherited += is_inherited ? row->bytes : 0;
        if (is_gone || is_inherited || row->updated < earliest)
            write_row(ledger, at, (struct row){0});
    }
}

/* A mapping keeps the lock for the life of the process, with no descriptor for the job to close. */
static bool take_row(struct ledger *ledger, struct ledger_account *account) {
    size_t at = 0;
    for (; at < MOST_ROWS; at++) {
        struct flock lock = lock_of_row(at);
        if (!ledger->rows[at].since && fcntl(ledger->fd, F_OFD_SETLK, &lock) == 0)
            break;
        if (at == ledger->count)
            return false;
    }
    void *holder =
        at < MOST_ROWS ? mmap(NULL, 1, PROT_NONE, MAP_SHARED, ledger->fd, 0) : MAP_FAILED;
    if (holder == MAP_FAILED)
        return false;
    madvise(holder, 1, MADV_DONTFORK);
    account->row = at;
    account->ledger_inode = ledger->inode;
    return true;
}

/* A child belongs to its parent's run from the start of that. */
static void join_run(const struct ledger *ledger, struct ledger_account *account) {
    for (size_t at = 0; at < ledger->count; at++) {
        const struct row *row = &ledger->rows[at];
        if (ledger->is_alive[at] && row->device == account->device &&
            row->process_group == getpgrp() && row->since < account->since)
            account->since = row->since;
    }
}

static uint64_t count_others(const struct ledger *ledger, const struct ledger_account *account) {
    uint64_t bytes = account->inherited;
    for (size_t at = 0; at < ledger->count; at++) {
        const struct row *row = &ledger->rows[at];
        if (at != account->row && row->device == account->device &&
            (ledger->is_alive[at] || row->updated >= account->since))
            bytes += row->bytes;
    }
    return bytes;
}

/* What the run has written was free at its start. Up to an eighth of what it has taken is unused.
 */
static uint64_t measure_share(const char *folder, uint64_t taken) {
    struct statvfs disk;
    if (statvfs(folder, &disk) != 0 || !disk.f_blocks) /* some file systems do not tell */
        return INT64_MAX;
    return ((uint64_t)disk.f_bavail * disk.f_frsize + taken / 8 * 7) / SHARE_OF_FREE_SPACE;
}

/* Ranks start together, but one may have ended before another has imported PyTorch. */
static int64_t start_of_process(void) {
    char text[1024] = {0};
    file_read_opening("/proc/self/stat", text, sizeof text - 1);
    const char *field = strrchr(text, ')');
    for (int number = 2; field && number < START_TIME_FIELD; number++)
        field = strchr(field + 1, ' ');
    int64_t now = clock_ns(CLOCK_BOOTTIME), earliest = now - LONGEST_START_UP_S * 1000000000LL;
    int64_t start = field ? strtoll(field, NULL, 10) * (1000000000 / sysconf(_SC_CLK_TCK)) : 0;
    return start <= 0 || start > now ? now : start > earliest ? start : earliest;
}

void ledger_update(struct ledger_account *account, const char *folder, uint64_t least,
                   uint64_t most) {
    bool is_first = !account->since;
    if (is_first)
        account->since = start_of_process();
    struct ledger ledger;
    bool is_shared = open_ledger(&ledger);
    if (is_shared) {
        if (is_first)
            join_run(&ledger, account);
        clear_ended(&ledger, account, folder, is_first);
        is_shared = account->ledger_inode == ledger.inode || take_row(&ledger, account);
    }
    if (is_shared)
        account->others = count_others(&ledger, account);
    if (is_first)
        account->allowed = measure_share(folder, account->others);
    uint64_t possible = account->allowed > account->others ? account->allowed - account->others : 0;
    account->bytes = most < possible ? most : possible > least ? possible : least;
    if (is_shared && account->row <= ledger.count) {
        struct row row = {account->device, account->bytes + account->inherited, account->since,
                          clock_ns(CLOCK_BOOTTIME), .process_group = getpgrp()};
        if (strlen(folder) < sizeof row.folder)
            memcpy(row.folder, folder, strlen(folder));
        write_row(&ledger, account->row, row);
    }
    close_ledger(&ledger);
}
