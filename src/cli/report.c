/* opscope report */
#include "cli/answers.h"
#include "cli/ranks.h"
#include "codec/json_read.h"
#include "write/text_file.h"

#include <stdlib.h>
#include <unistd.h>

static bool holds_several_profiles(const char *path) {
    char **paths = NULL;
    opscope_error_free(opscope_find_profiles(path, &paths));
    bool has_several = paths && paths[0] && paths[1];
    opscope_free_paths(paths);
    return has_several;
}

static opscope_error *write_report_of_one(const struct answer_request *request) {
    opscope_profile *before = NULL, *profile = NULL;
    char *page = NULL;
    opscope_error *error = cli_open(request->options.name, request->salvage, &profile);
    if (!error && request->before)
        error = cli_open(request->before, request->salvage, &before);
    if (!error)
        error = opscope_profile_report(profile, before, &request->options, &page);
    opscope_profile_close(before);
    opscope_profile_close(profile);
    if (!error && signals_have_interrupted())
        error = error_new(ECANCELED, "interrupted");
    if (!error)
        return text_file_write_buffer(request->output,
                                      &(struct buffer){.bytes = page, .length = strlen(page)});
    free(page);
    return error;
}

/* Adds its path if the chosen run is one process, as when a script was profiled several times. */
static opscope_error *find_lone_profile(const opscope_cluster *cluster, struct buffer *path) {
    char *text;
    struct opscope_answer_options options = {sizeof options, .as_json = true};
    RETURN_IF_ERROR(opscope_cluster_summary(cluster, &options, &text));
    struct json_value summary = json_parse(text_of(text)), last = {0};
    size_t count = 0;
    FOR_EACH_ITEM (rank, json_get(summary, "ranks")) {
        last = json_get(rank, "path");
        count++;
    }
    if (count == 1 && json_integer_or(json_get(summary, "world_size"), 1) <= 1) {
        json_add_unescaped(path, json_bare(last));
        buffer_add_char(path, 0);
    }
    free(text);
    return path->failed ? error_no_memory() : NULL;
}

static opscope_error *write_report_of_folder(const struct answer_request *request) {
    opscope_cluster *cluster;
    struct buffer lone = {0};
    RETURN_IF_ERROR(cli_open_cluster(request->options.name, NULL, request->salvage, &cluster));
    opscope_error *error = find_lone_profile(cluster, &lone);
    /* JSON cannot hold a name that is not UTF-8. */
    if (!error && lone.length && access(lone.bytes, F_OK) == 0) {
        struct answer_request of_one = *request;
        of_one.options.name = lone.bytes;
        fputs("opscope: of several profiles, this is the report of ", stderr);
        terminal_print_text(stderr, lone.bytes, lone.length - 1, SIZE_MAX);
        fputs("; name another for its own\n", stderr);
        error = write_report_of_one(&of_one);
    } else if (!error) {
        cli_warn_of_cluster(cluster);
        error = cli_write_cluster_report(cluster, request->options.name, request->output);
    }
    buffer_free(&lone);
    opscope_cluster_close(cluster);
    return error;
}

static int run(int argc, char **argv) {
    static const struct option options[] = {
        OPTION_OUTPUT, OPTION_BEFORE, OPTION_SALVAGE, OPTION_HELP, {0}};
    struct answer_request request;
    int status;
    if (!answer_read_options(&report_verb, options, argc, argv, &request, &status))
        return status;
    if (argc - optind != 1 || !request.output)
        return usage_error(&report_verb, "give one PATH, and -o FILE.html");
    /* This also keeps a slip from replacing a trace with the page. */
    if (!text_ends_with(text_of(request.output), ".html") &&
        !text_ends_with(text_of(request.output), ".htm"))
        return usage_error(&report_verb, "the name of the report must end in .html");
    request.options.name = argv[optind];
    request.options.before_name = request.before;
    opscope_error *error = !request.before && holds_several_profiles(request.options.name)
                               ? write_report_of_folder(&request)
                               : write_report_of_one(&request);
    if (!error)
        terminal_print_path("", request.output);
    return terminal_report(error);
}

const struct verb report_verb = {
    .name = "report",
    .arguments = "PATH -o FILE.html [--before PATH] [--salvage]",
    .summary = "write one HTML page with the summary, a timeline and tables",
    .details = "Writes a page that needs no network: health, findings, steps, a timeline, a flame\n"
               "graph, tables and memory. A folder of ranks gets the page of opscope cluster.\n\n"
               "  -o, --output FILE  the page to write\n"
               "  --before PATH      also show what changed since this earlier profile\n"
               "  --salvage          read what is intact in a damaged capture\n",
    .run = run,
};
