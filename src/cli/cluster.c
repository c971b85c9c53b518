/* opscope cluster */
#include "base/file.h"
#include "base/progress.h"
#include "cli/options.h"
#include "cli/profiles.h"
#include "read/read.h"
#include "write/staging.h"

#include <stdlib.h>

#define PAGE_FILE "cluster.html"

static const char *output, *ray_address;
static bool is_one_rank;
static struct opscope_cluster_options request = {.size = sizeof request};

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
static opscope_error *find_input(const opscope_cluster *cluster, uint64_t *input) {
    CLEANUP(origin_free) struct origin origin = {0};
    struct opscope_rank rank = {.size = sizeof rank};
    for (size_t at = 0; opscope_cluster_rank(cluster, at, &rank); at++)
        RETURN_IF_ERROR(read_add_origin(&(struct opscope_source){.path = rank.path}, &origin));
    *input = origin_id(&origin, output);
    return NULL;
}

static opscope_error *write_files(const opscope_cluster *cluster, const char *path) {
    AUTO_FREE char *page = path_join(output, PAGE_FILE);
    CLEANUP(staging_close) struct staging staging = STAGING_CLOSED;
    uint64_t input = 0;
    RETURN_IF_ERROR(page ? staging_open(&staging, output) : error_no_memory());
    RETURN_IF_ERROR(stage_files(&staging, cluster, path));
    RETURN_IF_ERROR(find_input(cluster, &input));
    RETURN_IF_ERROR(staging_lock(&staging, &request.open->progress));
    RETURN_IF_ERROR(progress_report(&request.open->progress, PAGE_FILE, 0, 0));
    RETURN_IF_ERROR(staging_publish(&staging, input));
    if (staging.notice)
        terminal_warn(staging.notice);
    if (!cli_answer.as_json)
        terminal_print_line("\nReport: ", page);
    return NULL;
}

static opscope_error *answer(const char *path) {
    if (ray_address)
        RETURN_IF_ERROR(ray_summarise(ray_address, path, &request));
    opscope_cluster *cluster;
    RETURN_IF_ERROR(cli_open_cluster(path, request, &cluster));
    /* The text opens with the warnings, but a person may never see the JSON. */
    if (cli_answer.as_json)
        cli_warn_of_cluster(cluster);
    char *text;
    opscope_error *error =
        print_and_free(opscope_cluster_summary(cluster, cli_answer_options(path), &text), &text);
    if (!error && output)
        error = write_files(cluster, path);
    opscope_cluster_close(cluster);
    return error;
}

/* Ray's results come back through a folder, even if they are not to be kept. */
static opscope_error *answer_with_folder(const char *path) {
    CLEANUP(temporary_folder_remove) char *scratch = NULL;
    AUTO_FREE char *kept = output ? path_join(output, "summaries") : NULL;
    if (output && !kept)
        return error_no_memory();
    if (!output && ray_address)
        RETURN_IF_ERROR(temporary_folder_create("opscope-XXXXXX", &scratch));
    /* A kept summary covers all steps. */
    request.summaries = cli_answer.has_steps ? NULL : output ? kept : scratch;
    return answer(path);
}

static int run(int count, char **operands) {
    if (count != 1)
        usage_fail("give one DIR");
    if (cli_answer.has_steps && (ray_address || is_one_rank))
        usage_fail("the summaries of --ray and --rank-summary cover all steps; to choose steps, "
                   "leave that option out");
    request.open = cli_open_options();
    char *text;
    return terminal_report(
        is_one_rank
            ? print_and_free(opscope_cluster_rank_summary(operands[0], &cli_reading, &text), &text)
            : answer_with_folder(operands[0]));
}

static const struct verb_option options[] = {
    {'o', "output", "DIR",
     "write cluster.json and cluster.html, and keep each rank's\n"
     "summary, so that a later run goes on from there",
     .text = &output},
    {0, "json", NULL, "print JSON", .flag = &cli_answer.as_json},
    {0, "rows", "N", "the most rows of each table (default: 16)", .count = &cli_answer.rows},
    STEPS_OPTION,
    {0, "run", "N", "which of several jobs or cycles in DIR to take", .count = &request.run},
    {'j', "jobs", "N", "read at most N ranks at once (default: one for each core)",
     .count = &request.jobs},
    {0, "max-memory", "SIZE", "read no more ranks at once than fit in SIZE, such as 8G",
     .size = &request.max_memory},
    {0, "ray", "ADDRESS",
     "read the ranks as tasks of the Ray cluster at ADDRESS, whose\n"
     "nodes must see DIR; 'local' starts Ray on this machine",
     .text = &ray_address},
    {0, "rank-summary", NULL, "print the summary of one profile, as Ray's tasks do",
     .flag = &is_one_rank},
    {0},
};

const struct verb cluster_verb = {
    .name = "cluster",
    .arguments = "DIR [-o DIR] [--json] [--steps A-B] [OPTIONS]",
    .summary = "find the slow rank of a job, and say why it is slow",
    .details = "Reads the profiles of all ranks in DIR, in any mix of formats. Prints the slow\n"
               "ranks with their causes, each rank's steps, bandwidths and clock offsets.\n",
    .options = options,
    .opens_profiles = true,
    .run = run,
};
