#include "cli/launch.h"

#include "base/buffer.h"
#include "base/file.h"
#include "cli/child.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define STARTUP_FOLDER "share/opscope/startup" /* beside the program's bin */

static opscope_error *find_startup(char *folder) {
    char expected[PATH_MAX];
    if (!child_find_beside_program("../" STARTUP_FOLDER, expected))
        return error_system(errno, "cannot read /proc/self/exe");
    if (!realpath(expected, folder) || !folder_has(folder, "sitecustomize.py"))
        return error_new(ENOENT, "%s lacks sitecustomize.py; install opscope again", expected);
    if (strchr(folder, ':'))
        return error_new(
            EINVAL, "%s cannot be on PYTHONPATH; install opscope in a path with no ':'", folder);
    return NULL;
}

static opscope_error *set_variable(const char *name, struct buffer *value) {
    buffer_add_char(value, 0);
    bool is_set = !value->failed && setenv(name, value->bytes, true) == 0;
    buffer_free(value);
    return is_set ? NULL : error_no_memory();
}

static opscope_error *set_environment(const struct launch *launch, const char *startup) {
    const char *inherited = getenv("PYTHONPATH");
    char capture[PATH_MAX];
    if (!realpath(launch->capture, capture))
        return error_system(errno, "cannot read %s", launch->capture);
    struct buffer request = {0}, path = {0};
    buffer_printf(&request, "%s\x1f%s\x1f%s\x1f%s\x1f%" PRIu64 "\x1f%s",
                  launch->module ? "-m" : launch->arguments[0], inherited ? "set" : "",
                  launch->witness.name, launch->features, launch->max_bytes, capture);
    RETURN_IF_ERROR(set_variable("OPSCOPE_RUN", &request));
    buffer_add_string(&path, startup);
    if (inherited && *inherited) /* an empty entry would be the working folder */
        buffer_printf(&path, ":%s", inherited);
    return set_variable("PYTHONPATH", &path);
}

opscope_error *launch_job(const struct launch *launch) {
    char startup[PATH_MAX];
    RETURN_IF_ERROR(find_startup(startup));
    RETURN_IF_ERROR(set_environment(launch, startup));
    AUTO_FREE ARRAY(const char *) command = {0};
    bool has_memory = ARRAY_PUSH(command, child_find_python());
    if (launch->module)
        has_memory &= ARRAY_PUSH(command, "-m") && ARRAY_PUSH(command, launch->module);
    else if (launch->arguments[0][0] == '-')
        has_memory &= ARRAY_PUSH(command, "--");
    for (char **argument = launch->arguments; *argument; argument++)
        has_memory &= ARRAY_PUSH(command, *argument);
    has_memory &= ARRAY_PUSH(command, NULL);
    if (has_memory)
        execvp(command.items[0], (char **)command.items);
    return has_memory ? child_start_error(errno, command.items[0]) : error_no_memory();
}
