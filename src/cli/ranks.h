/* What the verbs that take a folder of ranks share. */
#ifndef CLI_RANKS_H
#define CLI_RANKS_H

#include "base/array.h"
#include "cli/cli.h"

#include <opscope/cluster.h>

/* With a progress bar. `options` may be NULL, and its `open` is not used. */
opscope_error *cli_open_cluster(const char *path, const struct opscope_cluster_options *options,
                                bool salvage, opscope_cluster **cluster);
void cli_warn_of_cluster(const opscope_cluster *cluster);
opscope_error *cli_write_cluster_report(const opscope_cluster *cluster, const char *name,
                                        const char *path);

struct rank_list {
    int64_t *items;
    size_t count, capacity;
};

/* "0,3" or "0-7,12". Any other text is EINVAL. Free `items` even after an error. */
opscope_error *parse_ranks(const char *text, struct rank_list *ranks);
/* "2": a count from 1. */
bool parse_ordinal(const char *text, uint32_t *number);

/* Has Ray's tasks write the summaries that are not yet in the options' folder. Where a task fails,
 * its summary stays missing. */
opscope_error *ray_summarise(const char *address, const char *path,
                             const struct opscope_cluster_options *options);

#endif
