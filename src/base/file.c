#include "base/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

char *path_join(const char *folder, const char *name) {
    size_t length = strlen(folder);
    const char *separator = length && folder[length - 1] != '/' ? "/" : "";
    char *path;
    return asprintf(&path, "%s%s%s", folder, separator, name) < 0 ? NULL : path;
}

bool path_is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

const char *path_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

const char *path_of_temporary_files(void) {
    const char *folder = getenv("TMPDIR");
    return folder && *folder ? folder : "/tmp";
}

bool folder_has(const char *folder, const char *name) {
    char *path = path_join(folder, name);
    bool exists = path && access(path, F_OK) == 0;
    free(path);
    return exists;
}

opscope_error *folder_create(const char *path) {
    if (path_is_folder(path))
        return NULL;
    char *prefix = strdup(path);
    if (!prefix)
        return error_no_memory();
    int failure = *path ? 0 : ENOENT;
    for (size_t end = 1; !failure && path[end - 1]; end++) {
        if (path[end] && path[end] != '/')
            continue;
        prefix[end] = 0;
        if (mkdir(prefix, 0777) != 0) {
            int code = errno == EEXIST ? ENOTDIR : errno;
            failure = path_is_folder(prefix) ? 0 : code;
        }
        prefix[end] = path[end];
    }
    free(prefix);
    return failure ? error_system(failure, "cannot create the folder %s", path) : NULL;
}

/* Creates a hidden file in `folder`. Returns its descriptor, or -1 with errno set. */
static int create_temporary(const char *folder, char **path) {
    static atomic_uint serial;
    for (;;) {
        char name[64];
        snprintf(name, sizeof name, ".opscope-%d-%u.tmp", getpid(), atomic_fetch_add(&serial, 1));
        *path = path_join(folder, name);
        int fd = *path ? open(*path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666) : -1;
        if (fd >= 0)
            return fd;
        int code = *path ? errno : ENOMEM;
        free(*path);
        *path = NULL;
        errno = code;
        if (code != EEXIST)
            return -1;
    }
}

opscope_error *folder_create_writable(const char *path) {
    RETURN_IF_ERROR(folder_create(path));
    char *probe;
    int fd = create_temporary(path, &probe);
    if (fd < 0)
        return error_system(errno, "cannot write in the folder %s", path);
    close(fd);
    unlink(probe);
    free(probe);
    return NULL;
}

opscope_error *paths_take(struct paths *paths, char *path) {
    if (path && ARRAY_PUSH(*paths, path))
        return NULL;
    free(path);
    return error_no_memory();
}

void paths_free(struct paths *paths) {
    for (size_t at = 0; at < paths->count; at++)
        free(paths->items[at]);
    free(paths->items);
    *paths = (struct paths){0};
}

static int compare_paths(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

opscope_error *folder_list(const char *folder, struct paths *paths) {
    DIR *listing = opendir(folder);
    if (!listing)
        return error_system(errno, "cannot list the folder %s", folder);
    size_t first = paths->count;
    opscope_error *error = NULL;
    for (struct dirent *entry; !error && (entry = readdir(listing));)
        if (entry->d_name[0] != '.')
            error = paths_take(paths, path_join(folder, entry->d_name));
    closedir(listing);
    if (paths->count > first)
        array_sort(paths->items + first, paths->count - first, sizeof(char *), compare_paths);
    return error;
}

ssize_t file_read_at(int fd, void *bytes, size_t length, uint64_t offset) {
    size_t done = 0;
    while (done < length) {
        ssize_t count = pread(fd, (char *)bytes + done, length - done, (off_t)(offset + done));
        if (count == 0)
            break;
        if (count > 0)
            done += (size_t)count;
        else if (errno != EINTR)
            return -1;
    }
    return (ssize_t)done;
}

size_t file_read_opening(const char *path, void *bytes, size_t length) {
    struct stat status;
    int fd =
        stat(path, &status) == 0 && S_ISREG(status.st_mode) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0)
        return 0;
    ssize_t count = file_read_at(fd, bytes, length, 0);
    close(fd);
    return count < 0 ? 0 : (size_t)count;
}

int file_write_at(int fd, const void *bytes, size_t length, uint64_t offset) {
    for (size_t done = 0; done < length;) {
        ssize_t count =
            pwrite(fd, (const char *)bytes + done, length - done, (off_t)(offset + done));
        if (count >= 0)
            done += (size_t)count;
        else if (errno != EINTR)
            return errno;
    }
    return 0;
}

static opscope_error *open_beside(struct output_file *file) {
    const char *slash = strrchr(file->path, '/');
    char *folder = slash ? strndup(file->path, (size_t)(slash - file->path) + 1) : strdup(".");
    if (!folder)
        return error_no_memory();
    opscope_error *error = folder_create(folder);
    if (!error && (file->fd = create_temporary(folder, &file->temporary)) < 0)
        error = error_system(errno, "cannot write %s", file->path);
    free(folder);
    return error;
}

opscope_error *output_open(struct output_file *file, const char *path) {
    struct stat status;
    bool exists = stat(path, &status) == 0;
    bool is_special = exists && !S_ISREG(status.st_mode);
    /* A rename would replace a link, a device or a pipe, so these are followed instead. */
    char *target = exists && !is_special ? realpath(path, NULL) : NULL;
    *file = (struct output_file){.fd = -1, .path = target ? target : strdup(path)};
    if (!file->path)
        return error_no_memory();
    opscope_error *error = NULL;
    if (!is_special)
        error = open_beside(file);
    else if ((file->fd = open(path, O_WRONLY | O_CLOEXEC)) < 0)
        error = error_system(errno, "cannot write %s", path);
    if (error)
        free(file->path);
    return error;
}

opscope_error *output_write(struct output_file *file, const void *bytes, size_t length) {
    for (size_t done = 0; done < length;) {
        ssize_t count = write(file->fd, (const char *)bytes + done, length - done);
        if (count >= 0)
            done += (size_t)count;
        else if (errno != EINTR)
            return error_system(errno, "cannot write %s", file->path);
    }
    return NULL;
}

opscope_error *output_close(struct output_file *file, opscope_error *error) {
    if (close(file->fd) != 0 && !error)
        error = error_system(errno, "cannot write %s", file->path);
    if (file->temporary && !error && rename(file->temporary, file->path) != 0)
        error = error_system(errno, "cannot write %s", file->path);
    if (file->temporary && error)
        unlink(file->temporary);
    free(file->temporary);
    free(file->path);
    return error;
}
