#include "base/drafts.h"

#include "base/descriptor.h"

#include <dirent.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

/* Python's drafts have no lock, and another host's lock may not reach this one. */
enum {
    ABANDONED_AFTER_SECONDS = 3600
};

bool draft_lock(int fd) {
    return fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0;
}

/* The lock file gets its one byte once it is locked, so a run that is just starting is spared. */
static void remove_folder_if_abandoned(int parent, const char *name) {
    int hidden = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (hidden < 0)
        return;
    int lock = openat(hidden, DRAFT_LOCK_FILE, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    struct stat status;
    bool is_abandoned = lock >= 0 && fstat(lock, &status) == 0 && status.st_uid == geteuid() &&
                        status.st_size == 1 && draft_lock(lock);
    if (lock >= 0)
        close(lock);
    DIR *listing = is_abandoned ? fdopendir(hidden) : NULL;
    if (!listing) {
        close(hidden);
        return;
    }
    for (struct dirent *entry; (entry = readdir(listing));)
        unlinkat(hidden, entry->d_name, 0);
    closedir(listing);
    unlinkat(parent, name, AT_REMOVEDIR);
}

static void remove_file_if_abandoned(int parent, const char *name) {
    struct stat status;
    if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISREG(status.st_mode) ||
        status.st_uid != geteuid() || time(NULL) - status.st_mtime < ABANDONED_AFTER_SECONDS)
        return;
    AUTO_CLOSE int fd = openat(parent, name, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd >= 0 && draft_lock(fd))
        unlinkat(parent, name, 0);
}

void drafts_remove_abandoned(const char *folder) {
    DIR *listing = opendir(folder);
    if (!listing)
        return;
    for (struct dirent *entry; (entry = readdir(listing));) {
        if (strncmp(entry->d_name, DRAFT_PREFIX, strlen(DRAFT_PREFIX)) != 0)
            continue;
        const char *serial = entry->d_name + strlen(DRAFT_PREFIX);
        if (strcmp(serial + strspn(serial, "0123456789abcdef-"), DRAFT_SUFFIX) == 0)
            remove_file_if_abandoned(dirfd(listing), entry->d_name);
        else
            remove_folder_if_abandoned(dirfd(listing), entry->d_name);
    }
    closedir(listing);
}
