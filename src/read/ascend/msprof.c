/* Running CANN's own exporter, with no shell. */
#include "base/progress.h"
#include "read/ascend/decoder.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    POLL_MS = 100,
    SHOWN_BYTES = 2000, /* of the end of its output */
};

/* Returns 0 or an errno value. A process group of its own lets all of it be ended. */
static int start(char *const *command, int output, pid_t *child) {
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    sigset_t none;
    sigemptyset(&none);
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&files, output, STDERR_FILENO);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);
    int code = posix_spawnp(child, command[0], &files, &attributes, command, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    return code;
}

static opscope_error *collect(struct ascend *capture, int output, struct buffer *said) {
    for (;;) {
        RETURN_IF_ERROR(progress_report(&capture->options->progress, "msprof", 0, 0));
        if (poll(&(struct pollfd){.fd = output, .events = POLLIN}, 1, POLL_MS) <= 0)
            continue;
        char bytes[4096];
        ssize_t count = read(output, bytes, sizeof bytes);
        if (count == 0 || (count < 0 && errno != EINTR))
            return NULL;
        buffer_add(said, bytes, count < 0 ? 0 : (size_t)count);
    }
}

/* A program that is not there gives ENOENT, and one that fails gives EIO with what it said. */
static opscope_error *run(struct ascend *capture, char *const *command, struct buffer *said) {
    int ends[2], status = 0;
    pid_t child;
    said->length = 0;
    if (pipe2(ends, O_CLOEXEC) != 0)
        return error_system(errno, "cannot run msprof");
    int code = start(command, ends[1], &child);
    close(ends[1]);
    opscope_error *error =
        code ? error_system(code, "cannot run msprof") : collect(capture, ends[0], said);
    close(ends[0]);
    if (code)
        return error;
    if (error)
        kill(-child, SIGTERM);
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
    if (error || status == 0)
        return error;
    struct text shown =
        text_after(buffer_text(said), said->length > SHOWN_BYTES ? said->length - SHOWN_BYTES : 0);
    for (char *at = (char *)shown.bytes; at < shown.bytes + shown.length; at++)
        *at = (char)((uint8_t)*at < ' ' ? ' ' : *at);
    return error_new(EIO, "msprof %s failed on %s with status %d, and said: %.*s", command[1],
                     capture->cann,
                     WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
                     (int)shown.length, shown.bytes);
}

/* Older releases have no --type, and the newest export the database with the text. */
static opscope_error *export_and_analyse(struct ascend *capture, char *output,
                                         struct buffer *said) {
    struct text help = buffer_text(said);
    const char *promise = "text(which will also export the database)";
    bool wants_database = capture->model->run.exports & OPSCOPE_TABLES_DATABASE &&
                          memmem(help.bytes, help.length, "--type", strlen("--type"));
    bool wants_text = !wants_database || capture->model->run.exports & OPSCOPE_TABLES_TEXT;
    wants_database &= !(wants_text && memmem(help.bytes, help.length, promise, strlen(promise)));
    for (int is_analysis = 0; is_analysis <= 1; is_analysis++) {
        char *action = is_analysis ? "--analyze=on" : "--export=on";
        opscope_error *error =
            wants_database
                ? run(capture, (char *[]){"msprof", action, "--type=db", output, NULL}, said)
                : NULL;
        if (!error && wants_text)
            error = run(capture, (char *[]){"msprof", action, output, NULL}, said);
        if (error)
            return is_analysis
                       ? ascend_tolerate(capture, error, "the analysis of communication is missing")
                       : error;
    }
    return NULL;
}

bool msprof_is_on_path(void) {
    char path[PATH_MAX];
    for (struct text rest = text_of(getenv("PATH")); rest.bytes;) {
        struct text folder = text_take_item(&rest, ':');
        snprintf(path, sizeof path, "%.*s%smsprof", (int)folder.length, folder.bytes,
                 folder.length ? "/" : "");
        if (access(path, X_OK) == 0 && !path_is_folder(path))
            return true;
    }
    return false;
}

opscope_error *msprof_run(struct ascend *capture, const char *cann, bool *has_run) {
    CLEANUP(buffer_free) struct buffer said = {0};
    opscope_error *error = run(capture, (char *[]){"msprof", "--help", NULL}, &said);
    int code = error ? opscope_error_code(error) : 0;
    *has_run = code == 0 || code == EIO;
    if (code == ECANCELED)
        return error;
    opscope_error_free(error);
    if (!*has_run)
        return NULL;
    char output[sizeof "--output=" + PATH_MAX] = "--output=";
    if (!realpath(cann, output + strlen(output)))
        return error_system(errno, "cannot read %s", cann);
    return export_and_analyse(capture, output, &said);
}
