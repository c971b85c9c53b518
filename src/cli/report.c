/* opscope report */
#include "base/error.h"
#include "cli/options.h"
#include "cli/profiles.h"
#include "read/read.h"

#include <stdlib.h>
#include <unistd.h>

static const char *output, *earlier;

static opscope_error *write_report_of_one(const char *path) {
    struct opscope_answer_options options = *cli_answer_options(path);
    options.before_name = earlier;
    CLEANUP(cli_close_jobs) struct job_pair jobs = {0};
    RETURN_IF_ERROR(earlier ? cli_choose_same_rank(&options, &jobs) : NULL);
    CLEANUP(cli_close) opscope_profile *before = NULL, *profile = NULL;
    char *page;
    RETURN_IF_ERROR(cli_open(options.name, &profile));
    RETURN_IF_ERROR(earlier ? cli_open(options.before_name, &before) : NULL);
    RETURN_IF_ERROR(opscope_profile_report(profile, before, &options, &page));
    if (!signals_have_interrupted())
        return cli_write_text(output, page);
    free(page);
    return error_new(ECANCELED, "interrupted");
}

static opscope_error *write_report_of_folder(const char *path) {
    opscope_cluster *cluster;
    RETURN_IF_ERROR(cli_open_cluster(path, (struct opscope_cluster_options){0}, &cluster));
    const char *lone = cli_find_lone_profile(cluster);
    opscope_error *error;
    if (lone) {
        terminal_print_between(stderr, "opscope: of several profiles, this is the report of ", lone,
                               "; name another for its own");
        error = write_report_of_one(lone);
    } else {
        cli_warn_of_cluster(cluster);
        error = cli_write_cluster_report(cluster, path, output);
    }
    opscope_cluster_close(cluster);
    return error;
}

/* `path` may be NULL. */
static opscope_error *check_output(const char *path) {
    if (!path || access(output, F_OK) != 0)
        return NULL;
    CLEANUP(origin_free) struct origin origin = {0};
    RETURN_IF_ERROR(read_add_origins_below(path, &origin));
    return origin_check_output(&origin, output);
}

static opscope_error *write_report(const char *path) {
    RETURN_IF_ERROR(check_output(path));
    RETURN_IF_ERROR(check_output(earlier));
    RETURN_IF_ERROR(!earlier && cli_holds_several_profiles(path) ? write_report_of_folder(path)
                                                                 : write_report_of_one(path));
    terminal_print_line("", output);
    return NULL;
}

static int run(int count, char **operands) {
    if (count != 1 || !output)
        usage_fail("give one PATH, and -o FILE.html");
    /* This also keeps a slip from replacing a trace with the page. */
    if (!text_ends_with(text_of(output), ".html") && !text_ends_with(text_of(output), ".htm"))
        usage_fail("the name of the report must end in .html");
    return terminal_report(write_report(operands[0]));
}

static const struct verb_option options[] = {
    {'o', "output", "FILE", "the page to write", .text = &output},
    {0, "before", "PATH", "also show what changed since this earlier profile", .text = &earlier},
    STEPS_OPTION,
    PEAK_OPTIONS,
    {0},
};

const struct verb report_verb = {
    .name = "report",
    .arguments = "PATH -o FILE.html [--before PATH] [--steps A-B] [--salvage]",
    .summary = "write one HTML page with the summary, a timeline and tables",
    .details =
        "Writes a page that needs no network: health, findings, steps, a timeline, a flame\n"
        "graph, tables and memory. A folder of ranks gets the page of opscope cluster.\n"
        "With --before, two such folders get the page of the rank that opscope diff takes.\n",
    .options = options,
    .opens_profiles = true,
    .run = run,
};
