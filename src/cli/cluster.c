/* opscope cluster */
#include "base/file.h"
#include "base/progress.h"
#include "cli/quantities.h"
#include "cli/ranks.h"
#include "write/staging.h"
#include "write/text_file.h"

#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define PAGE_FILE "cluster.html"

struct request {
    const char *output, *ray;
    bool is_one_rank;
    struct opscope_open_options open;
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
    return text_file_write_buffer(path, &(struct buffer){.bytes = json, .length = strlen(json)});
}

static opscope_error *write_files(const opscope_cluster *cluster, const struct request *request) {
    char *page = path_join(request->output, PAGE_FILE);
    if (!page)
        return error_no_memory();
    struct staging staging;
    opscope_error *error = staging_open(&staging, request->output);
    if (!error)
        error = stage_files(&staging, cluster, request->answer.name);
    if (!error)
        error = progress_report(&request->open.progress, PAGE_FILE, 0, 0);
    if (!error)
        error = staging_publish(&staging, 0);
    staging_close(&staging);
    if (!error && !request->answer.as_json)
        terminal_print_path("\nReport: ", page);
    free(page);
    return error;
}

static opscope_error *answer(const struct request *request) {
    const char *path = request->answer.name;
    if (request->ray)
        RETURN_IF_ERROR(ray_summarise(request->ray, path, &request->options));
    opscope_cluster *cluster;
    RETURN_IF_ERROR(cli_open_cluster(path, &request->options, request->open.salvage, &cluster));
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

/* Returns what the value should have been, or NULL if it is right. */
static const char *read_number(int option, const char *value, struct request *request) {
    if (option == 'm')
        return parse_size(value, &request->options.max_memory) ? NULL
                                                               : "a size, such as 500M or 8G";
    uint32_t *number = option == 'j'   ? &request->options.jobs
                       : option == 'R' ? &request->options.run
                                       : &request->answer.rows;
    return parse_ordinal(value, number) ? NULL : "a number from 1";
}

static int run(int argc, char **argv) {
    static const struct option options[] = {
        {"output", required_argument, NULL, 'o'},
        {"json", no_argument, NULL, 'J'},
        {"rows", required_argument, NULL, 'r'},
        {"run", required_argument, NULL, 'R'},
        {"jobs", required_argument, NULL, 'j'},
        {"max-memory", required_argument, NULL, 'm'},
        {"ray", required_argument, NULL, 'y'},
        {"salvage", no_argument, NULL, 's'},
        {"rank-summary", no_argument, NULL, '1'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    struct winsize window = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
    struct request request = {.open = {.size = sizeof request.open, .cann = cli_cann},
                              .options = {.size = sizeof request.options, .open = &request.open},
                              .answer = {.size = sizeof request.answer, .width = window.ws_col}};
    for (int option; (option = getopt_long(argc, argv, ":o:j:h", options, NULL)) != -1;) {
        const char *wanted = strchr("rRjm", option) ? read_number(option, optarg, &request) : NULL;
        if (wanted)
            return usage_error(&cluster_verb, "'%s' is not %s", optarg, wanted);
        if (option == 'h')
            return usage_print_help(&cluster_verb);
        if (option == '?' || option == ':')
            return usage_bad_option(&cluster_verb, option, argv);
        request.output = option == 'o' ? optarg : request.output;
        request.ray = option == 'y' ? optarg : request.ray;
        request.answer.as_json |= option == 'J';
        request.open.salvage |= option == 's';
        request.is_one_rank |= option == '1';
    }
    if (argc - optind != 1)
        return usage_error(&cluster_verb, "give one DIR");
    request.answer.name = argv[optind];
    request.open.progress = terminal_progress();
    char *text;
    return terminal_report(
        request.is_one_rank
            ? print_and_free(opscope_cluster_summarise(argv[optind], &request.open, &text), &text)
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
               "  --salvage          read what is intact in a damaged profile\n"
               "  --rank-summary     print the summary of one profile, as Ray's tasks do\n",
    .run = run,
};
