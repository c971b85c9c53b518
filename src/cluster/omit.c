/* Leaving out on all ranks the steps that warmed up on any, or that a move or a loss of device
 * records disturbed. While one rank stands still, the others wait for it in their next collective.
 */
#include "cluster/cluster.h"

#include <inttypes.h>
#include <stdlib.h>

/* A summary has no rows for its late steps, so it cannot take one of them out of its totals. Then
 * nothing after its last row counts. */
static int64_t find_last_counted(const opscope_cluster *cluster, int64_t last_disturbed) {
    int64_t last = INT64_MAX;
    FOR_EACH_RANK (rank, cluster) {
        if (rank->facts.all_steps <= (int64_t)rank->steps.count)
            continue;
        int64_t own = rank->steps.items[rank->steps.count - 1].number;
        last = own < last_disturbed ? time_least(last, own) : last;
    }
    return last;
}

bool cluster_omits_step(const opscope_cluster *cluster, int64_t number) {
    return number >= 0 && (number < cluster->warm_up_steps || number > cluster->last_counted_step ||
                           map_get(&cluster->disturbed, (uint64_t)number, 0) != NO_ROW);
}

static bool leaves_a_step(const opscope_cluster *cluster) {
    FOR_EACH_RANK (rank, cluster)
        for (size_t at = 0; rank->facts.step_source && at < rank->steps.count; at++)
            if (!cluster_omits_step(cluster, rank->steps.items[at].number))
                return true;
    return false;
}

static void omit_from(opscope_cluster *cluster, struct rank *rank, struct map *listed) {
    struct rank_step kept_sum = {0};
    size_t kept = 0;
    for (size_t at = 0; at < rank->steps.count; at++) {
        struct rank_step step = rank->steps.items[at];
        if (!cluster_omits_step(cluster, step.number)) {
            add_step_times(&kept_sum, &step, 1);
            rank->steps.items[kept++] = step;
            continue;
        }
        add_step_times(&rank->whole, &step, -1);
        rank->facts.all_steps--;
        if (step.number >= cluster->warm_up_steps && step.number <= cluster->last_counted_step &&
            map_is_new(listed, (uint64_t)step.number, 0, &cluster->out_of_memory))
            CLUSTER_PUSH(cluster, omitted, (struct rank_disturbance){step.number});
    }
    rank->steps.count = kept;
    if (cluster->last_counted_step < INT64_MAX) {
        rank->whole = kept_sum;
        rank->outside = (struct rank_step){0};
        rank->facts.all_steps = (int64_t)kept;
    }
}

static bool is_disturbed(const opscope_cluster *cluster, const struct rank *rank) {
    return rank->disturbed.count;
}

static bool keeps_moves(const opscope_cluster *cluster, const struct rank *rank) {
    return rank->facts.keeps_moves;
}

static void warn_of_omissions(opscope_cluster *cluster) {
    if (cluster->omitted.count) {
        uint32_t text = cluster_say(cluster,
                                    "device records were moved or are missing, so %zu %s "
                                    "left out on all ranks, the first being %" PRId64,
                                    cluster->omitted.count,
                                    plural(cluster->omitted.count, "step is", "steps are"),
                                    cluster->omitted.items[0].step);
        cluster_warn_of_ranks(cluster, is_disturbed, cluster_text(cluster, text).bytes);
    }
    if (cluster->last_counted_step < INT64_MAX)
        CLUSTER_WARN(cluster,
                     "no figure covers the steps after %" PRId64 ", as device records were moved "
                     "or are missing there, and a rank's later steps are only kept as a total",
                     cluster->last_counted_step);
}

void cluster_omit_steps(opscope_cluster *cluster) {
    int64_t last_disturbed = -1;
    FOR_EACH_RANK (rank, cluster) {
        cluster->warm_up_steps = time_most(cluster->warm_up_steps, rank->facts.warm_up_steps);
        FOR_EACH (disturbance, rank->disturbed) {
            int64_t number = disturbance->step;
            cluster->out_of_memory |= !map_put(&cluster->disturbed, (uint64_t)number, 0, 0);
            last_disturbed = time_most(last_disturbed, number);
        }
    }
    cluster->last_counted_step = find_last_counted(cluster, last_disturbed);
    if (!leaves_a_step(cluster))
        cluster->warm_up_steps = 0;
    if (leaves_a_step(cluster)) {
        struct map listed = {0};
        FOR_EACH_RANK (rank, cluster)
            omit_from(cluster, rank, &listed);
        map_free(&listed);
        cluster->out_of_memory |= !SORT_BY(cluster->omitted, step);
        warn_of_omissions(cluster);
    } else {
        map_free(&cluster->disturbed);
        cluster->last_counted_step = INT64_MAX;
        cluster_warn_of_ranks(cluster, is_disturbed,
                              "moved or missing device records disturb every step, so none is left "
                              "out, and waiting includes the time of any moves");
    }
    cluster_warn_of_ranks(cluster, keeps_moves,
                          "device records were moved and no step is free of that, so the others' "
                          "waiting includes the time of the moves");
}
