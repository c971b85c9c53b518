#include "cli/profiles.h"

#include "api/cluster.h"
#include "api/tables.h"
#include "cli/options.h"
#include "write/text_file.h"

#include <inttypes.h>

const struct opscope_open_options *cli_open_options(void) {
    cli_reading.progress = terminal_progress();
    return &cli_reading;
}

struct opscope_answer_options cli_answer = {.size = sizeof cli_answer};

void cli_parse_steps(int64_t *first, int64_t *last) {
    *first = 0;
    *last = INT64_MAX;
    option_expect(parse_range(optarg, parse_count, first, last) && *first <= *last,
                  "steps, such as 3 or 3-5");
}

void cli_choose_steps(void) {
    cli_answer.has_steps = true;
    cli_parse_steps(&cli_answer.first_step, &cli_answer.last_step);
}

const struct opscope_answer_options *cli_answer_options(const char *name) {
    cli_answer.name = name;
    cli_answer.width = terminal_size().ws_col;
    return &cli_answer;
}

bool cli_holds_several_profiles(const char *path) {
    char **paths = NULL;
    opscope_error_free(opscope_find_profiles(path, &paths));
    bool has_several = paths && paths[0] && paths[1];
    opscope_free_paths(paths);
    return has_several;
}

opscope_error *cli_open(const char *path, opscope_profile **profile) {
    RETURN_IF_ERROR(opscope_profile_open(path, cli_open_options(), profile));
    terminal_warn_of_health(*profile, path);
    return NULL;
}

opscope_error *cli_open_cluster(const char *path, struct opscope_cluster_options options,
                                opscope_cluster **cluster) {
    options.size = sizeof options;
    options.open = cli_open_options();
    struct interval steps = {cli_answer.first_step, cli_answer.last_step};
    opscope_error *error =
        cluster_open_steps(path, &options, cli_answer.has_steps ? &steps : NULL, cluster);
    terminal_clear_progress();
    return error;
}

opscope_error *cli_open_tables(const char *path, struct opscope_cluster_options options,
                               const struct rank_list *ranks, opscope_tables **tables) {
    options.size = sizeof options;
    options.open = cli_open_options();
    RETURN_IF_ERROR(opscope_tables_open(path, &options, ranks->items, ranks->count, tables));
    terminal_clear_progress();
    for (size_t at = 0; opscope_tables_warning(*tables, at); at++)
        terminal_warn(opscope_tables_warning(*tables, at));
    const opscope_profile *profile;
    for (size_t at = 0; (profile = tables_profile(*tables, at, &path)); at++)
        terminal_name_decoder(profile, path);
    return NULL;
}

opscope_error *cli_open_merged(const char *path, struct opscope_cluster_options options,
                               const struct rank_list *ranks, opscope_profile **profile) {
    opscope_cluster *cluster;
    RETURN_IF_ERROR(cli_open_cluster(path, options, &cluster));
    cli_warn_of_cluster(cluster);
    AUTO_FREE ARRAY(int64_t) all = {0};
    struct opscope_rank rank = {.size = sizeof rank};
    bool has_memory = true;
    for (size_t at = 0; has_memory && !ranks->count && opscope_cluster_rank(cluster, at, &rank);
         at++)
        has_memory = ARRAY_PUSH(all, rank.rank);
    opscope_error *error = !has_memory ? error_no_memory()
                           : ranks->count
                               ? opscope_cluster_merge(cluster, ranks->items, ranks->count, profile)
                               : opscope_cluster_merge(cluster, all.items, all.count, profile);
    if (!error)
        terminal_warn_of_health(*profile, path);
    opscope_cluster_close(cluster);
    return error;
}

const char *cli_find_lone_profile(const opscope_cluster *cluster) {
    struct opscope_rank rank = {.size = sizeof rank};
    bool is_alone = !opscope_cluster_rank(cluster, 1, &rank) &&
                    opscope_cluster_rank(cluster, 0, &rank) && rank.world_size <= 1;
    return is_alone ? rank.path : NULL;
}

void cli_warn_of_cluster(const opscope_cluster *cluster) {
    const char *warning;
    for (size_t at = 0; (warning = opscope_cluster_warning(cluster, at)); at++)
        terminal_warn(warning);
}

/* It stays NULL for one profile, and for several runs of one process. */
static opscope_error *open_ranks(const char *path, opscope_cluster **cluster) {
    if (!cli_holds_several_profiles(path))
        return NULL;
    RETURN_IF_ERROR(cli_open_cluster(path, (struct opscope_cluster_options){0}, cluster));
    if (cli_find_lone_profile(*cluster)) {
        opscope_cluster_close(*cluster);
        *cluster = NULL;
    }
    return NULL;
}

/* Collectives make the step equally long on all ranks, and the slow one shows why it changed. */
static opscope_error *choose_rank(const opscope_cluster *before, const opscope_cluster *after,
                                  struct opscope_answer_options *options) {
    struct opscope_rank chosen = {.size = sizeof chosen}, same = chosen;
    opscope_cluster_rank(before, cluster_leading_rank(before), &chosen);
    cli_warn_of_cluster(before);
    cli_warn_of_cluster(after);
    for (size_t at = 0; opscope_cluster_rank(after, at, &same); at++) {
        if (same.rank != chosen.rank)
            continue;
        options->before_name = chosen.path;
        options->name = same.path;
        fprintf(options->as_json ? stderr : stdout,
                "This compares rank %" PRId64 " of both jobs%s.\n", chosen.rank,
                cluster_waits_for_a_rank(before) ? ", as the earlier job waited for that rank"
                                                 : "");
        return NULL;
    }
    return error_new(ENOENT, "%s has no rank %" PRId64 "; name one rank's profile of each job",
                     options->name, chosen.rank);
}

opscope_error *cli_choose_same_rank(struct opscope_answer_options *options, struct job_pair *jobs) {
    RETURN_IF_ERROR(open_ranks(options->before_name, &jobs->before));
    RETURN_IF_ERROR(jobs->before ? open_ranks(options->name, &jobs->after) : NULL);
    return jobs->after ? choose_rank(jobs->before, jobs->after, options) : NULL;
}

opscope_error *cli_write_cluster_report(const opscope_cluster *cluster, const char *name,
                                        const char *path) {
    struct opscope_answer_options options = {.size = sizeof options, .name = name};
    char *page;
    RETURN_IF_ERROR(opscope_cluster_report(cluster, &options, &page));
    return cli_write_text(path, page);
}

opscope_error *cli_write_text(const char *path, char *text) {
    return text_file_write_buffer(path, &(struct buffer){.bytes = text, .length = strlen(text)});
}
