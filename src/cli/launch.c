#include "cli/launch.h"

#include "base/buffer.h"
#include "base/file.h"
#include "cli/child.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define STARTUP_FOLDER "share/opscope/startup" /* beside the program's bin */

static opscope_error *find_startup(char **folder) {
    char *program = realpath("/proc/self/exe", NULL), *expected = NULL;
    if (!program)
        return error_system(errno, "cannot read /proc/self/exe");
    int length = (int)(path_name(program) - program);
    opscope_error *error = NULL;
    if (asprintf(&expected, "%.*s../" STARTUP_FOLDER, length, program) < 0) {
        expected = NULL;
        error = error_no_memory();
    } else if (!(*folder = realpath(expected, NULL)) || !folder_has(*folder, "sitecustomize.py")) {
        error = error_new(ENOENT, "%s lacks sitecustomize.py; install opscope again", expected);
    } else if (strchr(*folder, ':')) {
        error = error_new(
            EINVAL, "%s cannot be on PYTHONPATH; install opscope in a path with no ':'", *folder);
    }
    free(expected);
    free(program);
    return error;
}

static opscope_error *set_variable(const char *name, struct buffer *value) {
    buffer_add_char(value, 0);
    bool is_set = !value->failed && setenv(name, value->bytes, true) == 0;
    buffer_free(value);
    return is_set ? NULL : error_no_memory();
}

static opscope_error *set_environment(const struct launch *launch, const char *startup) {
    const char *inherited = getenv("PYTHONPATH");
    char *capture = realpath(launch->capture, NULL);
    if (!capture)
        return error_system(errno, "cannot read %s", launch->capture);
    struct buffer request = {0}, path = {0};
    buffer_printf(&request, "%s\x1f%s\x1f%s\x1f%s\x1f%" PRIu64 "\x1f%s",
                  launch->module ? "-m" : launch->arguments[0], inherited ? "set" : "",
                  launch->witness, launch->features, launch->max_bytes, capture);
    free(capture);
    RETURN_IF_ERROR(set_variable("OPSCOPE_RUN", &request));
    buffer_add_string(&path, startup);
    if (inherited && *inherited) /* an empty entry would be the working folder */
        buffer_printf(&path, ":%s", inherited);
    return set_variable("PYTHONPATH", &path);
}

static opscope_error *build_command(const struct launch *launch, struct paths *command) {
    RETURN_IF_ERROR(paths_take(command, child_find_python()));
    if (launch->module) {
        RETURN_IF_ERROR(paths_take(command, strdup("-m")));
        RETURN_IF_ERROR(paths_take(command, strdup(launch->module)));
    } else if (launch->arguments[0][0] == '-') {
        RETURN_IF_ERROR(paths_take(command, strdup("--")));
    }
    for (char **argument = launch->arguments; *argument; argument++)
        RETURN_IF_ERROR(paths_take(command, strdup(*argument)));
    return ARRAY_PUSH(*command, NULL) ? NULL : error_no_memory();
}

opscope_error *launch_job(const struct launch *launch) {
    struct paths command = {0};
    char *startup = NULL;
    opscope_error *error = find_startup(&startup);
    if (!error)
        error = set_environment(launch, startup);
    if (!error)
        error = build_command(launch, &command);
    if (!error) {
        execvp(command.items[0], command.items);
        error = child_start_error(errno, command.items[0]);
    }
    paths_free(&command);
    free(startup);
    return error;
}
