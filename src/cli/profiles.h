/* The steps that several verbs take with a profile, or with a folder of ranks. */
#ifndef CLI_PROFILES_H
#define CLI_PROFILES_H

#include "cli/cli.h"
#include "cli/quantities.h"

#include <opscope/tables.h>

static inline void cli_close(opscope_profile **profile) {
    opscope_profile_close(*profile);
}

/* `cli_reading`, with a progress bar. */
const struct opscope_open_options *cli_open_options(void);
/* What --json, --rows and --steps have asked for. */
extern struct opscope_answer_options cli_answer;
/* Reads the value of --steps. */
void cli_parse_steps(int64_t *first, int64_t *last);
void cli_choose_steps(void);
#define STEPS_OPTION                                                                               \
    {                                                                                              \
        0, "steps", "A-B", "only these steps; inferred steps count from 0",                        \
            .parse = cli_choose_steps                                                              \
    }
/* `cli_answer`, for the profile of this name and the terminal's width. */
const struct opscope_answer_options *cli_answer_options(const char *name);
bool cli_holds_several_profiles(const char *path);
/* Also warns of the profile's health. */
opscope_error *cli_open(const char *path, opscope_profile **profile);
/* The options' `size` and `open` are set here. It follows --steps. */
opscope_error *cli_open_cluster(const char *path, struct opscope_cluster_options options,
                                opscope_cluster **cluster);
/* The same. It also prints the warnings. */
opscope_error *cli_open_tables(const char *path, struct opscope_cluster_options options,
                               const struct rank_list *ranks, opscope_tables **tables);
/* These ranks as one profile, or all if the list is empty. It also prints the warnings. */
opscope_error *cli_open_merged(const char *path, struct opscope_cluster_options options,
                               const struct rank_list *ranks, opscope_profile **profile);
/* Its path if the chosen run is one process, as when a script was profiled several times. */
const char *cli_find_lone_profile(const opscope_cluster *cluster);
void cli_warn_of_cluster(const opscope_cluster *cluster);
opscope_error *cli_write_cluster_report(const opscope_cluster *cluster, const char *name,
                                        const char *path);
/* Frees the text. */
opscope_error *cli_write_text(const char *path, char *text);

struct job_pair {
    opscope_cluster *before, *after;
};

static inline void cli_close_jobs(struct job_pair *jobs) {
    opscope_cluster_close(jobs->before);
    opscope_cluster_close(jobs->after);
}

/* If both names of the options are folders of ranks, they become the paths of one rank, which the
 * jobs own, and it prints which. Otherwise `jobs->after` stays NULL. */
opscope_error *cli_choose_same_rank(struct opscope_answer_options *options, struct job_pair *jobs);

/* Has Ray's tasks write the summaries that are not yet in the options' folder. Where a task fails,
 * its summary stays missing. */
opscope_error *ray_summarise(const char *address, const char *path,
                             const struct opscope_cluster_options *options);

#endif
