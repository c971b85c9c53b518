/* Finding each collective on all of its ranks, and how long its transfer took. */
#include "base/cleanup.h"
#include "cluster/cluster.h"

static void note_numbering(opscope_cluster *cluster) {
    FOR_EACH_RANK (rank, cluster) {
        FOR_EACH (collective, rank->collectives) {
            struct group *group = &cluster->groups.items[collective->group];
            group->lacks_sequence |= collective->sequence < 0 && !is_send(cluster, collective);
            group->has_batches |= text_is(cluster_text(cluster, collective->operation), "sendrecv");
        }
    }
}

/* The row of the match that the collective is part of; NO_ROW if that cannot be told. */
static uint32_t find_match(opscope_cluster *cluster, struct matcher *matcher, uint32_t rank,
                           const struct rank_collective *collective) {
    const struct group *group = &cluster->groups.items[collective->group];
    struct series series = {(uint32_t)collective->group,
                            .is_by_order = group->lacks_sequence || collective->sequence < 0};
    series.direction =
        direction_of(cluster_text(cluster, collective->operation),
                     series.is_by_order && !group->has_batches, group->members.items[0] == rank);
    /* A send does not name its peer. Before the first step, ranks have caught different amounts. */
    if ((series.direction != AMONG_ALL && group_size_of(group) != 2) ||
        (series.is_by_order && collective->step < 0 &&
         cluster->ranks.items[rank].facts.step_source == STEPS_MARKED))
        return NO_ROW;
    uint32_t row = matcher_find(matcher, rank, series,
                                series.is_by_order ? collective->step : collective->sequence);
    if (row == cluster->matches.count)
        CLUSTER_PUSH(cluster, matches,
                     (struct match){.shortest = INT64_MAX,
                                    .transit = -1,
                                    .group_size = group->size,
                                    .group = (uint32_t)collective->group,
                                    .operation = (uint32_t)collective->operation});
    cluster->out_of_memory |= matcher->failed;
    return cluster->out_of_memory ? NO_ROW : row;
}

static void join(opscope_cluster *cluster, const struct rank *rank,
                 const struct rank_collective *collective) {
    struct match *match = &cluster->matches.items[collective->match];
    bool is_pair = is_send(cluster, collective);
    match->members++;
    match->is_omitted |= cluster_omits_step(cluster, collective->step);
    match->is_contradicted |= (!is_pair && match->operation != collective->operation) ||
                              (collective->group_size && match->members > collective->group_size);
    if (collective->bytes > match->bytes) {
        match->bytes = collective->bytes;
        match->amount = (uint8_t)(collective->traits & AMOUNT_BITS);
    }
    match->transit = time_most(match->transit, collective->transit);
    match->group_size = is_pair ? 2 : time_most(match->group_size, collective->group_size);
    if (collective->end - collective->start < match->shortest) {
        match->shortest = collective->end - collective->start;
        match->last_rank = cluster_row(cluster, rank);
        match->last_at = (uint32_t)(collective - rank->collectives.items);
    }
}

static void drop_unsound_matches(opscope_cluster *cluster) {
    FOR_EACH_RANK (rank, cluster) {
        FOR_EACH_MUTABLE (collective, rank->collectives) {
            if (collective->match != NO_ROW &&
                match_is_sound(&cluster->matches.items[collective->match])) {
                cluster->matched++;
                continue;
            }
            collective->match = NO_ROW;
            /* A group of one has nobody to be matched with. */
            cluster->unmatched += cluster->groups.items[collective->group].members.count > 1;
        }
    }
}

static void add_bandwidths(const opscope_cluster *cluster, struct bandwidths *sums,
                           const struct match *match) {
    struct bus_volume volume = operation_volume(cluster_text(cluster, match->operation),
                                                match->bytes, match->amount, match->group_size);
    if (!isnan(volume.algorithm))
        sums->algorithm = (struct throughput){sums->algorithm.amount + volume.algorithm,
                                              sums->algorithm.time + match->transfer};
    if (!isnan(volume.bus))
        sums->bus =
            (struct throughput){sums->bus.amount + volume.bus, sums->bus.time + match->transfer};
}

static void add_to_size_class(opscope_cluster *cluster, struct map *rows,
                              const struct match *match) {
    int64_t most = size_class_of(match->bytes);
    uint32_t row =
        MAP_FIND_OR_PUSH(rows, (uint64_t)most, match->operation, cluster->sizes,
                         (struct size_class){.most_bytes = most, .operation = match->operation});
    cluster->out_of_memory |= row == NO_ROW;
    if (cluster->out_of_memory)
        return;
    cluster->sizes.items[row].count++;
    cluster->sizes.items[row].bytes += match->bytes;
    cluster->sizes.items[row].transfer += match->transfer;
    add_bandwidths(cluster, &cluster->sizes.items[row].bandwidths, match);
}

static void add_up_matches(opscope_cluster *cluster) {
    CLEANUP(map_free) struct map classes = {0};
    FOR_EACH_WHILE (match, cluster->matches, !cluster->out_of_memory) {
        struct group *group = &cluster->groups.items[match->group];
        if (!match_is_sound(match) || match->is_omitted)
            continue;
        group->count++;
        group->transfer += match->transfer;
        if (match->bytes > 0) {
            group->bytes += match->bytes;
            group->sized_transfer += match->transfer;
            add_bandwidths(cluster, &group->bandwidths, match);
            add_to_size_class(cluster, &classes, match);
        }
    }
    cluster->out_of_memory |= !SORT_BY(cluster->sizes, most_bytes);
}

static bool is_cut_short(const opscope_cluster *cluster, const struct rank *rank) {
    return rank->facts.all_collectives > (int64_t)rank->collectives.count;
}

/* All who are here may have waited for a member that is not. The vendor's transit tells how long.
 */
static void settle_transfers(opscope_cluster *cluster) {
    bool knows_world = cluster->runs.items[cluster->chosen_run].world_size > 0;
    size_t doubtful = 0, unsized = 0;
    FOR_EACH_MUTABLE (match, cluster->matches) {
        size_t seen = cluster->groups.items[match->group].members.count;
        bool may_lack = match->group_size ? match->members < match->group_size
                                          : match->members < seen || cluster->missing.count;
        bool counts = match_is_sound(match) && !match->is_omitted;
        match->transfer = may_lack && match->transit >= 0
                              ? time_least(match->transit, match->shortest)
                              : match->shortest;
        doubtful += counts && may_lack && match->transit < 0;
        unsized += counts && !may_lack && !match->group_size && !knows_world && match->bytes > 0;
        if (!may_lack && !match->group_size && knows_world)
            match->group_size = match->members;
    }
    if (doubtful)
        CLUSTER_WARN(cluster,
                     "%zu %s may lack a member; waiting for it counts as transfer, so "
                     "bandwidth may be too low",
                     doubtful, plural(doubtful, "collective", "collectives"));
    if (unsized)
        CLUSTER_WARN(cluster,
                     "the profiles do not say how many ranks there are; if any are missing, "
                     "waiting for them counts as transfer");
}

void cluster_match(opscope_cluster *cluster) {
    struct matcher matcher = {0};
    note_numbering(cluster);
    FOR_EACH_RANK (rank, cluster) {
        FOR_EACH_MUTABLE (collective, rank->collectives) {
            collective->match =
                find_match(cluster, &matcher, cluster_row(cluster, rank), collective);
            if (collective->match != NO_ROW)
                join(cluster, rank, collective);
        }
        map_free(&matcher.counts);
    }
    matcher_free(&matcher);
    drop_unsound_matches(cluster);
    settle_transfers(cluster);
    add_up_matches(cluster);
    _Static_assert(RANK_MOST_COLLECTIVES == 4096, "the warning has the number");
    cluster_warn_of_ranks(cluster, is_cut_short,
                          "waiting, transfer and bandwidth cover only the first 4,096 collectives");
}

void cluster_share_transits(const opscope_cluster *cluster, const struct rank *rank,
                            struct model *own) {
    FOR_EACH (collective, rank->collectives) {
        const struct match *match =
            collective->match == NO_ROW ? NULL : &cluster->matches.items[collective->match];
        if (match && !cluster->mixes_groups && match->members == match->group_size)
            own->out_of_memory |=
                !ARRAY_PUSH(own->transits,
                            (struct transit){collective->start, collective->end, match->transfer});
    }
}
