/* Finding each collective on all of its ranks, and splitting it into waiting and transfer. */
#include "cluster/cluster.h"

#include <stdlib.h>

/* Where only some ranks name their group, and there is just one, all go by that name. */
static void name_only_group(opscope_cluster *cluster) {
    int64_t only = 0;
    FOR_EACH_RANK (rank, cluster) {
        for (size_t at = 0; at < rank->collectives.count; at++) {
            int64_t group = rank->collectives.items[at].group;
            if (group && only && group != only)
                return;
            only = group ? group : only;
        }
    }
    FOR_EACH_RANK (rank, cluster)
        for (size_t at = 0; at < rank->collectives.count; at++)
            rank->collectives.items[at].group = only;
}

/* Afterwards each collective's `group` is a row of the groups. */
static void find_groups(opscope_cluster *cluster) {
    struct map rows = {0};
    FOR_EACH_RANK (rank, cluster) {
        uint32_t member = (uint32_t)(rank - cluster->ranks.items);
        for (size_t at = 0; at < rank->collectives.count && !cluster->out_of_memory; at++) {
            struct rank_collective *collective = &rank->collectives.items[at];
            uint32_t name = (uint32_t)collective->group, row = map_get(&rows, name, 0);
            if (row == NO_ROW)
                row = MAP_PUSH(&rows, name, 0, cluster->groups, (struct group){.name = name});
            if (row == NO_ROW) {
                cluster->out_of_memory = true;
                break;
            }
            struct group *group = &cluster->groups.items[row];
            if (!group->members.count || group->members.items[group->members.count - 1] != member)
                cluster->out_of_memory |= !ARRAY_PUSH(group->members, member);
            group->lacks_sequence |=
                collective->sequence < 0 &&
                !operation_is_point_to_point(cluster_text(cluster, collective->operation));
            collective->group = row;
        }
    }
    map_free(&rows);
}

struct matching {
    opscope_cluster *cluster;
    struct map matches; /* by (place in a series, series) */
    struct map counts;  /* of the rank at hand, by (step or sequence, series) */
};

/* The row of the match that the collective is part of; NO_ROW if that cannot be told. */
static uint32_t find_match(struct matching *matching, const struct rank *rank,
                           const struct rank_collective *collective) {
    enum {
        COUNT_BITS = 16
    };
    _Static_assert(RANK_MOST_COLLECTIVES < 1 << COUNT_BITS, "a count fits its bits");
    opscope_cluster *cluster = matching->cluster;
    const struct group *group = &cluster->groups.items[collective->group];
    bool is_pair = operation_is_point_to_point(cluster_text(cluster, collective->operation));
    bool is_by_order = group->lacks_sequence || collective->sequence < 0;
    /* A send does not name its peer. Before the first step, ranks have caught different amounts. */
    if ((is_pair && group->members.count != 2) ||
        (is_by_order && collective->step < 0 && rank->facts.step_source == STEPS_MARKED))
        return NO_ROW;
    /* Several kernels can share a sequence number, so those are counted too. */
    uint32_t series = (uint32_t)collective->group << 2 | (uint32_t)is_pair << 1 | is_by_order;
    uint64_t place = (uint64_t)(is_by_order ? collective->step : collective->sequence);
    uint32_t count = map_get(&matching->counts, place, series) + 1;
    uint32_t row = map_get(&matching->matches, place << COUNT_BITS | count, series);
    cluster->out_of_memory |= !map_put(&matching->counts, place, series, count);
    if (row != NO_ROW)
        return row;
    struct match match = {.transfer = INT64_MAX,
                          .bytes = collective->bytes,
                          .group = (uint32_t)collective->group,
                          .operation = (uint32_t)collective->operation};
    row =
        MAP_PUSH(&matching->matches, place << COUNT_BITS | count, series, cluster->matches, match);
    cluster->out_of_memory |= row == NO_ROW;
    return cluster->out_of_memory ? NO_ROW : row;
}

static void join(opscope_cluster *cluster, const struct rank *rank,
                 const struct rank_collective *collective) {
    struct match *match = &cluster->matches.items[collective->match];
    bool is_pair = operation_is_point_to_point(cluster_text(cluster, collective->operation));
    match->members++;
    match->is_omitted |= cluster_omits_step(cluster, collective->step);
    match->is_contradicted |= (!is_pair && match->operation != collective->operation) ||
                              (collective->group_size && match->members > collective->group_size);
    match->bytes = time_most(match->bytes, collective->bytes);
    match->group_size = time_most(match->group_size, is_pair ? 2 : collective->group_size);
    if (collective->end - collective->start < match->transfer) {
        match->transfer = collective->end - collective->start;
        match->last_rank = (uint32_t)(rank - cluster->ranks.items);
    }
}

static void split(opscope_cluster *cluster, struct rank *rank) {
    struct map steps = {0};
    for (uint32_t at = 0; at < rank->steps.count; at++)
        cluster->out_of_memory |= !map_put(&steps, (uint64_t)rank->steps.items[at].number, 0, at);
    int64_t *waited = cluster->waited[(size_t)(rank - cluster->ranks.items) / cluster->block_size];
    for (size_t at = 0; at < rank->collectives.count; at++) {
        struct rank_collective *collective = &rank->collectives.items[at];
        const struct match *match =
            collective->match == NO_ROW ? NULL : &cluster->matches.items[collective->match];
        if (!match || !match_is_sound(match)) {
            collective->match = NO_ROW;
            /* A group of one has nobody to be matched with. */
            cluster->unmatched += cluster->groups.items[collective->group].members.count > 1;
            continue;
        }
        cluster->matched++;
        if (match->is_omitted)
            continue;
        uint32_t step = map_get(&steps, (uint64_t)collective->step, 0);
        if (step == NO_ROW && rank->facts.step_source > STEPS_MARKED)
            continue; /* start-up, in which ranks wait for each other's imports */
        int64_t waiting = collective->end - collective->start - match->transfer;
        cluster->groups.items[match->group].waiting += waiting;
        waited[match->last_rank / cluster->block_size] += waiting;
        rank->whole.waiting += waiting;
        rank->whole.transfer += match->transfer;
        if (step != NO_ROW) {
            rank->steps.items[step].waiting += waiting;
            rank->steps.items[step].transfer += match->transfer;
        }
    }
    map_free(&steps);
}

static void add_to_size_class(opscope_cluster *cluster, struct map *rows,
                              const struct match *match) {
    int64_t most = 1;
    while (most < match->bytes && most < INT64_MAX / 4)
        most *= 2;
    uint32_t row = map_get(rows, (uint64_t)most, match->operation);
    if (row == NO_ROW)
        row = MAP_PUSH(rows, (uint64_t)most, match->operation, cluster->sizes,
                       (struct size_class){.most_bytes = most, .operation = match->operation});
    cluster->out_of_memory |= row == NO_ROW;
    if (cluster->out_of_memory)
        return;
    cluster->sizes.items[row].count++;
    cluster->sizes.items[row].bytes += match->bytes;
    cluster->sizes.items[row].transfer += match->transfer;
}

static void add_up_matches(opscope_cluster *cluster) {
    struct map classes = {0};
    for (size_t at = 0; at < cluster->matches.count && !cluster->out_of_memory; at++) {
        const struct match *match = &cluster->matches.items[at];
        struct group *group = &cluster->groups.items[match->group];
        if (!match_is_sound(match) || match->is_omitted)
            continue;
        group->count++;
        group->transfer += match->transfer;
        if (match->bytes > 0) {
            group->bytes += match->bytes;
            group->sized_transfer += match->transfer;
            add_to_size_class(cluster, &classes, match);
        }
    }
    map_free(&classes);
    cluster->out_of_memory |= !SORT_BY(cluster->sizes, most_bytes);
}

static bool is_cut_short(const opscope_cluster *cluster, const struct rank *rank) {
    return rank->facts.all_collectives > (int64_t)rank->collectives.count;
}

static void warn_of_absent_members(opscope_cluster *cluster) {
    size_t count = 0;
    for (size_t at = 0; at < cluster->matches.count; at++) {
        const struct match *match = &cluster->matches.items[at];
        size_t seen = cluster->groups.items[match->group].members.count;
        bool may_lack = match->group_size ? match->members < match->group_size
                                          : match->members < seen || cluster->missing.count;
        count += match_is_sound(match) && !match->is_omitted && may_lack;
    }
    if (count)
        CLUSTER_WARN(cluster,
                     "%zu collective(s) may lack a member; waiting for it counts as transfer, so "
                     "bandwidth may be too low",
                     count);
}

void cluster_match(opscope_cluster *cluster) {
    struct matching matching = {.cluster = cluster};
    name_only_group(cluster);
    find_groups(cluster);
    FOR_EACH_RANK (rank, cluster) {
        for (size_t at = 0; at < rank->collectives.count && !cluster->out_of_memory; at++) {
            struct rank_collective *collective = &rank->collectives.items[at];
            collective->match = find_match(&matching, rank, collective);
            if (collective->match != NO_ROW)
                join(cluster, rank, collective);
        }
        map_free(&matching.counts);
    }
    map_free(&matching.matches);
    cluster->block_size = (cluster->ranks.count + WAIT_BLOCKS - 1) / WAIT_BLOCKS;
    FOR_EACH_RANK (rank, cluster)
        if (!cluster->out_of_memory)
            split(cluster, rank);
    add_up_matches(cluster);
    warn_of_absent_members(cluster);
    _Static_assert(RANK_MOST_COLLECTIVES == 4096, "the warning has the number");
    cluster_warn_of_ranks(cluster, is_cut_short,
                          "waiting, transfer and bandwidth cover only the first 4,096 collectives");
}
