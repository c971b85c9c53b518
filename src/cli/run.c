/* opscope run */
#include "base/buffer.h"
#include "base/file.h"
#include "cli/launch.h"
#include "cli/options.h"
#include "cli/run_results.h"
#include "cli/witness.h"

#include <opscope/ring.h>

#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* The options that are handed on to opscope._steps.whole_run. */
enum feature {
    SHAPES,
    STACK,
    MEMORY,
    MODULES,
    CHILDREN,
    HOST_ONLY,
    FLIGHT,
    LIGHT,
    FEATURE_COUNT,
};

static const struct option flags[] = {
    [SHAPES] = {"shapes", no_argument, NULL, SHAPES},
    [STACK] = {"stack", no_argument, NULL, STACK},
    [MEMORY] = {"memory", no_argument, NULL, MEMORY},
    [MODULES] = {"modules", no_argument, NULL, MODULES},
    [CHILDREN] = {"children", no_argument, NULL, CHILDREN},
    [HOST_ONLY] = {"host-only", no_argument, NULL, HOST_ONLY},
    [FLIGHT] = {"flight", no_argument, NULL, FLIGHT},
    [LIGHT] = {"light", no_argument, NULL, LIGHT},
    {"tables", no_argument, NULL, 't'},
    {"max-size", required_argument, NULL, 'z'},
    {"output", required_argument, NULL, 'o'},
    {0},
};

struct request {
    const char *output;
    char *capture; /* the folder in it */
    bool features[FEATURE_COUNT], with_tables;
    uint64_t max_bytes;
    const char *module;
    char **arguments; /* with the script first, unless there is a module */
};

/* <host>[_rank<N>]_<pid>[_ring]_<time>_opscope, as the Python interface names its captures. */
static char *capture_folder(const char *output, bool is_ring, time_t now) {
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
static opscope_error *create_capture(struct request *request) {
    RETURN_IF_ERROR(folder_create_writable(request->output));
    bool is_ring = request->features[FLIGHT];
    for (time_t moment = time(NULL);; moment++) {
        free(request->capture);
        if (!(request->capture = capture_folder(request->output, is_ring, moment)))
            return error_no_memory();
        if (mkdir(request->capture, is_ring ? 0700 : 0777) == 0)
            return NULL;
        if (errno != EEXIST)
            return error_system(errno, "cannot create %s", request->capture);
    }
}

static void write_results(const void *context, int job) {
    const struct request *request = context;
    run_results_write(request->capture, request->with_tables, job);
}

/* Returns only after a failure. */
static opscope_error *become_job(const struct request *request) {
    struct witness witness;
    RETURN_IF_ERROR(witness_start(&witness, write_results, request));
    struct buffer features = {0};
    for (size_t at = 0; at < FEATURE_COUNT; at++)
        if (request->features[at])
            buffer_printf(&features, "%s ", flags[at].name);
    buffer_add_char(&features, 0);
    struct launch launch = {.module = request->module,
                            .arguments = request->arguments,
                            .capture = request->capture,
                            .witness = witness.name,
                            .features = features.bytes,
                            .max_bytes = request->max_bytes};
    opscope_error *error = features.failed ? error_no_memory() : launch_job(&launch);
    buffer_free(&features);
    return error;
}

static int profile_program(struct request *request) {
    if (!request->module && access(request->arguments[0], R_OK) != 0)
        return terminal_report(error_system(errno, "cannot read %s", request->arguments[0]));
    opscope_error *error = create_capture(request);
    if (!error) {
        error = become_job(request);
        rmdir(request->capture);
    }
    free(request->capture);
    return terminal_report(error);
}

static bool is_interpreter(const char *path) {
    const char *name = basename(path);
    return strncmp(name, "python", 6) == 0 && !name[6 + strspn(name + 6, "0123456789.")] &&
           !path_is_folder(path);
}

static int run(int argc, char **argv) {
    struct request request = {.output = "opscope-profile"};
    /* What follows -m MODULE is the module's. */
    for (int option; !request.module && (option = options_next(argc, argv)) != -1;) {
        if (option < FEATURE_COUNT)
            request.features[option] = true;
        else if (option == 'm')
            request.module = optarg;
        else if (option == 'o')
            request.output = optarg;
        else if (option == 't')
            request.with_tables = true;
        else if (option == 'z')
            request.max_bytes = option_size();
    }
    if (!request.module && optind == argc)
        usage_fail("give a SCRIPT, or -m MODULE");
    if (!request.module && is_interpreter(argv[optind]))
        usage_fail("leave out '%s', or name it in OPSCOPE_PYTHON", argv[optind]);
    request.features[FLIGHT] |= request.features[LIGHT];
    if (request.features[FLIGHT] && request.features[CHILDREN])
        usage_fail("a flight recorder does not follow children");
    if (request.features[FLIGHT] && request.max_bytes &&
        request.max_bytes < OPSCOPE_LEAST_RING_BYTES)
        usage_fail("a flight recorder's ring needs a --max-size of 1M or more");
    request.arguments = argv + optind;
    return profile_program(&request);
}

const struct verb run_verb = {
    .name = "run",
    .arguments = "[-o DIR] [OPTIONS] SCRIPT|-m MODULE [ARGS]",
    .summary = "profile an unchanged Python program",
    .details = "Runs the program as python does, and records it from its import of PyTorch to\n"
               "its end. Then it prints a summary and writes a report, within 10 s. The exit\n"
               "status is the program's.\n\n"
               "  -o, --output DIR  where the capture folder goes (default: opscope-profile)\n"
               "  -m MODULE         run a module, as python -m does\n"
               "  --shapes          record each operator's inputs\n"
               "  --stack           record Python calls, and each operator's call stack\n"
               "  --memory          record allocations and frees\n"
               "  --modules         record each operator's nn.Module\n"
               "  --children        also record child processes, such as DataLoader workers\n"
               "  --host-only       leave the accelerator's activity out\n"
               "  --tables          also write the table set, however long that takes\n"
               "  --max-size SIZE   drop events once a process has recorded SIZE, such as 2G\n"
               "  --flight          keep only the latest steps, in a ring of --max-size (16M),\n"
               "                    and save them after a slow step or an exception\n"
               "  --light           the same, with operators in only one step of 100\n",
    .options = flags,
    .letters = "+:o:m:h",
    .run = run,
};
