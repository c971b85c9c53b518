/* opscope run */
#include "base/file.h"
#include "cli/launch.h"
#include "cli/options.h"
#include "cli/run_results.h"

#include <opscope/ring.h>

#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* The names of those that are set are handed on to opscope._steps.whole_run. */
static struct {
    bool shapes, stack, memory, modules, children, host_only, tables, flight, light;
} features;
static const char *output = "opscope-profile";
static struct launch launch;

/* <host>[_rank<N>]_<pid>[_ring]_<time>_opscope, as the Python interface names its captures. */
static char *capture_folder(bool is_ring, time_t now) {
    char host[64] = {0}, moment[32] = {0}, name[192];
    const char *rank = getenv("RANK");
    gethostname(host, sizeof host - 1);
    strftime(moment, sizeof moment, "%Y%m%d%H%M%S", localtime(&now));
    snprintf(name, sizeof name, "%s%s%.16s_%d%s_%s_opscope", host, rank ? "_rank" : "",
             rank ? rank : "", getpid(), is_ring ? "_ring" : "", moment);
    static const char allowed[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-";
    for (char *letter = name; *(letter += strspn(letter, allowed));)
        *letter = '_';
    return path_join(output, name);
}

/* Containers that share a folder may have the same host name and pid. */
static opscope_error *create_capture(void) {
    RETURN_IF_ERROR(folder_create_writable(output));
    bool is_ring = features.flight;
    for (time_t moment = time(NULL);; moment++) {
        free(launch.capture);
        if (!(launch.capture = capture_folder(is_ring, moment)))
            return error_no_memory();
        if (mkdir(launch.capture, is_ring ? 0700 : 0777) == 0)
            return NULL;
        if (errno != EEXIST)
            return error_system(errno, "cannot create %s", launch.capture);
    }
}

static void write_results(int job) {
    run_results_write(launch.capture, features.tables, job);
}

/* Returns only after a failure. */
static opscope_error *become_job(void) {
    if (!launch.module && access(launch.arguments[0], R_OK) != 0)
        return error_system(errno, "cannot read %s", launch.arguments[0]);
    RETURN_IF_ERROR(create_capture());
    opscope_error *error = witness_start(&launch.witness, write_results);
    error = error ? error : launch_job(&launch);
    rmdir(launch.capture);
    return error;
}

static bool is_interpreter(const char *path) {
    const char *name = basename(path);
    return strncmp(name, "python", 6) == 0 && !name[6 + strspn(name + 6, "0123456789.")] &&
           !path_is_folder(path);
}

static int run(int count, char **operands) {
    if (!launch.module && !count)
        usage_fail("give a SCRIPT, or -m MODULE");
    if (!launch.module && is_interpreter(operands[0]))
        usage_fail("leave out '%s', or name it in OPSCOPE_PYTHON", operands[0]);
    features.flight |= features.light;
    if (features.flight && features.children)
        usage_fail("a flight recorder does not follow children");
    if (features.flight && launch.max_bytes && launch.max_bytes < OPSCOPE_LEAST_RING_BYTES)
        usage_fail("a flight recorder's ring needs a --max-size of 1M or more");
    launch.arguments = operands;
    char *end = launch.features;
    for (const struct verb_option *option = run_verb.options; option->help; option++)
        if (option->flag && *option->flag)
            end = stpcpy(stpcpy(end, option->name), " ");
    return terminal_report(become_job());
}

static const struct verb_option options[] = {
    {'o', "output", "DIR", "where the capture folder goes (default: opscope-profile)",
     .text = &output},
    {'m', NULL, "MODULE", "run a module, as python -m does", .text = &launch.module},
    {0, "shapes", NULL, "record each operator's inputs", .flag = &features.shapes},
    {0, "stack", NULL, "record Python calls, and each operator's call stack",
     .flag = &features.stack},
    {0, "memory", NULL, "record allocations and frees", .flag = &features.memory},
    {0, "modules", NULL, "record each operator's nn.Module", .flag = &features.modules},
    {0, "children", NULL, "also record child processes, such as DataLoader workers",
     .flag = &features.children},
    {0, "host-only", NULL, "leave the accelerator's activity out", .flag = &features.host_only},
    {0, "tables", NULL, "also write the table set, however long that takes",
     .flag = &features.tables},
    {0, "max-size", "SIZE", "drop events once a process has recorded SIZE, such as 2G",
     .size = &launch.max_bytes},
    {0, "flight", NULL,
     "keep only the latest steps, in a ring of --max-size (16M),\n"
     "and save them after a slow step or an exception",
     .flag = &features.flight},
    {0, "light", NULL, "the same, with operators in only one step of 100", .flag = &features.light},
    {0},
};

const struct verb run_verb = {
    .name = "run",
    .arguments = "[-o DIR] [OPTIONS] SCRIPT|-m MODULE [ARGS]",
    .summary = "profile an unchanged Python program",
    .details = "Runs the program as python does, and records it from its import of PyTorch to\n"
               "its end. Then it prints a summary and writes a report, within 10 s. The exit\n"
               "status is the program's.\n",
    .options = options,
    .runs_a_program = true,
    .last_option = 'm',
    .run = run,
};
