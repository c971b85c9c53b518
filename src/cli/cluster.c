/* opscope cluster */
#include "base/file.h"
#include "base/progress.h"
#include "cli/options.h"
#include "cli/profiles.h"
#include "read/read.h"
#include "write/staging.h"

#include <stdlib.h>
#include <unistd.h>

#define PAGE_FILE "cluster.html"

struct request {
    const char *output, *ray;
    struct opscope_cluster_options options;
    struct opscope_answer_options answer;
};

static opscope_error *print_and_free(opscope_error *error, char **text) {
    if (!error) {
        fputs(*text, stdout);
        free(*text);
    }
    return error;
}

static opscope_error *stage_files(struct staging *staging, const opscope_cluster *cluster,
                                  const char *name) {
    struct opscope_answer_options options = {.size = sizeof options, .as_json = true, .name = name};
    const char *path;
    char *json;
    RETURN_IF_ERROR(staging_add(staging, PAGE_FILE, &path));
    RETURN_IF_ERROR(cli_write_cluster_report(cluster, name, path));
    RETURN_IF_ERROR(staging_add(staging, OPSCOPE_CLUSTER_JSON, &path));
    RETURN_IF_ERROR(opscope_cluster_summary(cluster, &options, &json));
    return cli_write_text(path, json);
}

/* Stands for the profiles of the chosen run. */
static opscope_error *find_input(const opscope_cluster *cluster, const char *folder,
                                 uint64_t *input) {
    struct origin origin = {0};
    struct opscope_rank rank = {.size = sizeof rank};
    opscope_error *error = NULL;
    for (size_t at = 0; !error && opscope_cluster_rank(cluster, at, &rank); at++)
        error = read_add_origin(&(struct opscope_source){.path = rank.path}, &origin);
    *input = origin_id(&origin, folder);
    origin_free(&origin);
    return error;
}

static opscope_error *write_files(const opscope_cluster *cluster, const struct request *request) {
    char *page = path_join(request->output, PAGE_FILE);
    if (!page)
        return error_no_memory();
    struct staging staging;
    opscope_error *error = staging_open(&staging, request->output);
    if (!error)
        error = stage_files(&staging, cluster, request->answer.name);
    uint64_t input = 0;
    if (!error)
        error = find_input(cluster, request->output, &input);
    if (!error)
        error = staging_lock(&staging, &request->options.open->progress);
    if (!error)
        error = progress_report(&request->options.open->progress, PAGE_FILE, 0, 0);
    if (!error)
        error = staging_publish(&staging, input);
    if (!error && staging.notice)
        terminal_warn(staging.notice);
    staging_close(&staging);
    if (!error && !request->answer.as_json)
        terminal_print_line("\nReport: ", page);
    free(page);
    return error;
}

static opscope_error *answer(const struct request *request) {
    const char *path = request->answer.name;
    if (request->ray)
        RETURN_IF_ERROR(ray_summarise(request->ray, path, &request->options));
    opscope_cluster *cluster;
    RETURN_IF_ERROR(cli_open_cluster(path, request->options, &cluster));
    /* The text opens with the warnings, but a person may never see the JSON. */
    if (request->answer.as_json)
        cli_warn_of_cluster(cluster);
    char *text;
    opscope_error *error =
        print_and_free(opscope_cluster_summary(cluster, &request->answer, &text), &text);
    if (!error && request->output)
        error = write_files(cluster, request);
    opscope_cluster_close(cluster);
    return error;
}

static void remove_scratch(const char *folder) {
    struct paths files = {0};
    opscope_error_free(folder_list(folder, &files));
    for (size_t at = 0; at < files.count; at++)
        unlink(files.items[at]);
    paths_free(&files);
    rmdir(folder);
}

/* Ray's results come back through a folder, even if they are not to be kept. */
static opscope_error *answer_with_folder(struct request *request) {
    if (!request->output && !request->ray)
        return answer(request);
    char *folder = request->output ? path_join(request->output, "summaries")
                                   : path_join(path_of_temporary_files(), "opscope-XXXXXX");
    opscope_error *error = !folder ? error_no_memory()
                           : request->output || mkdtemp(folder)
                               ? NULL
                               : error_system(errno, "cannot create %s", folder);
    request->options.summaries = folder;
    if (!error) {
        error = answer(request);
        if (!request->output)
            remove_scratch(folder);
    }
    free(folder);
    return error;
}

static const struct option flags[] = {
    {"output", required_argument, NULL, 'o'},
    {"json", no_argument, NULL, 'J'},
    {"rows", required_argument, NULL, 'r'},
    {"run", required_argument, NULL, 'R'},
    {"jobs", required_argument, NULL, 'j'},
    {"max-memory", required_argument, NULL, 'm'},
    {"ray", required_argument, NULL, 'y'},
    {"rank-summary", no_argument, NULL, '1'},
    {0},
};

static int run(int argc, char **argv) {
    struct request request = {
        .options = {.size = sizeof request.options},
        .answer = {.size = sizeof request.answer, .width = terminal_size().ws_col}};
    bool is_one_rank = false;
    for (int option; (option = options_next(argc, argv)) != -1;) {
        if (option == 'o')
            request.output = optarg;
        else if (option == 'J')
            request.answer.as_json = true;
        else if (option == 'r')
            request.answer.rows = option_count();
        else if (option == 'R')
            request.options.run = option_count();
        else if (option == 'j')
            request.options.jobs = option_count();
        else if (option == 'm')
            request.options.max_memory = option_size();
        else if (option == 'y')
            request.ray = optarg;
        else if (option == '1')
            is_one_rank = true;
    }
    if (argc - optind != 1)
        usage_fail("give one DIR");
    request.answer.name = argv[optind];
    request.options.open = cli_open_options();
    char *text;
    return terminal_report(
        is_one_rank
            ? print_and_free(opscope_cluster_rank_summary(argv[optind], &cli_reading, &text), &text)
            : answer_with_folder(&request));
}

const struct verb cluster_verb = {
    .name = "cluster",
    .arguments = "DIR [-o DIR] [--json] [OPTIONS]",
    .summary = "find the slow rank of a job, and say why it is slow",
    .details = "Reads the profiles of all ranks in DIR, in any mix of formats. Prints the slow\n"
               "ranks with their causes, each rank's steps, bandwidths and clock offsets.\n\n"
               "  -o, --output DIR   write cluster.json and cluster.html, and keep each rank's\n"
               "                     summary, so that a later run goes on from there\n"
               "  --json             print JSON\n"
               "  --rows N           the most rows of each table (default: 16)\n"
               "  --run N            which of several jobs or cycles in DIR to take\n"
               "  -j, --jobs N       read at most N ranks at once (default: one for each core)\n"
               "  --max-memory SIZE  read no more ranks at once than fit in SIZE, such as 8G\n"
               "  --ray ADDRESS      read the ranks as tasks of the Ray cluster at ADDRESS, whose\n"
               "                     nodes must see DIR; 'local' starts Ray on this machine\n"
               "  --rank-summary     print the summary of one profile, as Ray's tasks do\n",
    .options = flags,
    .letters = ":o:j:h",
    .opens_profiles = true,
    .run = run,
};
