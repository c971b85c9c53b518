/* opscope run */
#include "base/buffer.h"
#include "base/file.h"
#include "cli/child.h"
#include "cli/options.h"
#include "cli/profiles.h"

#include <opscope/ring.h>

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* The options that are handed on to opscope._cli.run. */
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
    {"max-size", required_argument, NULL, 'z'},
    {"output", required_argument, NULL, 'o'},
    {0},
};

struct request {
    const char *output;
    bool features[FEATURE_COUNT];
    uint64_t max_bytes;
    const char *module;
    char **arguments; /* with the script first, unless there is a module */
};

/* <host>[_rank<N>]_<pid>[_ring]_<time>_opscope, as the Python interface names its captures. */
static char *capture_folder(const char *output, bool is_ring) {
    char host[64] = {0}, moment[32] = {0}, name[192];
    const char *rank = getenv("RANK");
    time_t now = time(NULL);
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

static opscope_error *run_program(const struct request *request, const char *capture, int *status) {
    struct buffer features = {0};
    char limit[32];
    snprintf(limit, sizeof limit, "%" PRIu64, request->max_bytes);
    for (size_t at = 0; at < FEATURE_COUNT; at++)
        if (request->features[at])
            buffer_printf(&features, "%s,", flags[at].name);
    buffer_add_char(&features, 0);

    struct paths command = {0};
    const char *const fixed[] = {"-m",           "opscope._cli.run",
                                 capture,        features.bytes,
                                 limit,          request->module ? "module" : "script",
                                 request->module};
    opscope_error *error =
        features.failed ? error_no_memory() : paths_take(&command, child_find_python());
    for (size_t at = 0; !error && at < COUNT_OF(fixed) && fixed[at]; at++)
        error = paths_take(&command, strdup(fixed[at]));
    for (char **argument = request->arguments; !error && *argument; argument++)
        error = paths_take(&command, strdup(*argument));
    if (!error)
        error = ARRAY_PUSH(command, NULL) ? child_run(command.items, status) : error_no_memory();
    paths_free(&command);
    buffer_free(&features);
    return error;
}

static opscope_error *write_results(const char *capture) {
    if (rmdir(capture) == 0) {
        fputs("opscope: warning: nothing was recorded, as PyTorch was never imported\n", stderr);
        return NULL;
    }
    opscope_profile *profile;
    cli_reading.salvage = true; /* the program may have been killed */
    RETURN_IF_ERROR(cli_open(capture, &profile));
    struct opscope_export_options options = {.size = sizeof options,
                                             .progress = terminal_progress()};
    char *tables = path_join(capture, OPSCOPE_TABLE_FOLDER);
    opscope_error *error =
        tables ? opscope_profile_write_tables(profile, tables, &options) : error_no_memory();
    if (!error)
        error = cli_print_top_operators(profile);
    terminal_print_line("\nCapture:  ", capture);
    if (!error) {
        terminal_print_line("Tables:   ", tables);
        puts("Timeline: trace_view.json, beside the tables; open it at https://ui.perfetto.dev");
    }
    free(tables);
    opscope_profile_close(profile);
    return error;
}

static int profile_program(const struct request *request) {
    if (!request->module && access(request->arguments[0], R_OK) != 0)
        return terminal_report(error_system(errno, "cannot read %s", request->arguments[0]));
    char *capture = capture_folder(request->output, request->features[FLIGHT]);
    int status = EXIT_DONE;
    opscope_error *error = capture ? folder_create_writable(request->output) : error_no_memory();
    if (!error)
        error = folder_create(capture);
    if (!error && request->features[FLIGHT])
        chmod(capture, 0700);
    if (!error && (error = run_program(request, capture, &status)))
        rmdir(capture);
    /* A flight recorder removes its ring, unless it is killed. */
    if (!error && (!request->features[FLIGHT] || path_is_folder(capture)))
        error = write_results(capture);
    free(capture);
    int own_status = terminal_report(error);
    return status ? status : own_status;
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
    .details = "Runs the program, records it from its import of PyTorch to its end, writes the\n"
               "table set, and prints the top operators. The exit status is the program's.\n\n"
               "  -o, --output DIR  where the capture folder goes (default: opscope-profile)\n"
               "  -m MODULE         run a module, as python -m does\n"
               "  --shapes          record each operator's inputs\n"
               "  --stack           record Python calls, and each operator's call stack\n"
               "  --memory          record allocations and frees\n"
               "  --modules         record each operator's nn.Module\n"
               "  --children        also record child processes, such as DataLoader workers\n"
               "  --host-only       leave the accelerator's activity out\n"
               "  --max-size SIZE   drop events once a process has recorded SIZE, such as 2G\n"
               "  --flight          keep only the latest steps, in a ring of --max-size (16M),\n"
               "                    and save them after a slow step or an exception\n"
               "  --light           the same, with operators in only one step of 100\n",
    .options = flags,
    .letters = "+:o:m:h",
    .run = run,
};
