/* The links that a vendor measured, between the job's ranks; and links or groups that are slow. */
#include "analyse/answers/figures.h"
#include "base/cleanup.h"
#include "cluster/cluster.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    LEAST_JUDGED_BYTES = 8 << 20, /* less shows a link's latency, and not its bandwidth */
    LEAST_JUDGED_MESSAGE = 1 << 20,
};
#define SLOWER_BY 1.5
#define LEAST_SHARE 0.05
#define NEAR_WORST 0.75

/* Links name ranks within their group. A rank's copies to itself tell which of those it is, and
 * else the group's members are taken in order, if none can be missing. */
static void place_members(opscope_cluster *cluster, struct map *places) {
    FOR_EACH_WHILE (group, cluster->groups, !cluster->missing.count)
        for (size_t at = 0; at < group->members.count; at++)
            cluster->out_of_memory |= !map_put(places, at, group->name, group->members.items[at]);
    FOR_EACH_RANK (rank, cluster) {
        FOR_EACH (link, rank->links)
            if (link->source == link->destination)
                cluster->out_of_memory |=
                    !map_put(places, (uint64_t)link->source, (uint32_t)link->group,
                             cluster_row(cluster, rank));
    }
}

static void add_link(opscope_cluster *cluster, struct map *rows, struct cluster_link link) {
    uint64_t ends = (uint64_t)link.source << 32 | link.destination;
    uint32_t row = map_get(rows, ends, link.transport);
    if (row == NO_ROW) {
        cluster->out_of_memory |=
            MAP_PUSH(rows, ends, link.transport, cluster->links, link) == NO_ROW;
        return;
    }
    cluster->links.items[row].bytes += link.bytes;
    cluster->links.items[row].time += link.time;
}

static int compare_ends(const void *a, const void *b) {
    const struct cluster_link *left = a, *right = b;
    int order = COMPARE(left->source, right->source);
    order = order ? order : COMPARE(left->destination, right->destination);
    return order ? order : COMPARE(left->transport, right->transport);
}

void cluster_join_links(opscope_cluster *cluster) {
    CLEANUP(map_free) struct map places = {0}, rows = {0};
    size_t unplaced = 0;
    place_members(cluster, &places);
    FOR_EACH_RANK (rank, cluster) {
        FOR_EACH_WHILE (own, rank->links, !cluster->out_of_memory) {
            struct cluster_link link = {
                map_get(&places, (uint64_t)own->source, (uint32_t)own->group),
                map_get(&places, (uint64_t)own->destination, (uint32_t)own->group),
                (uint32_t)own->transport, own->bytes, own->time};
            if (link.source == NO_ROW || link.destination == NO_ROW)
                unplaced++;
            else
                add_link(cluster, &rows, link);
        }
    }
    ARRAY_SORT(cluster->links, compare_ends);
    if (unplaced)
        CLUSTER_WARN(cluster, "%zu %s left out", unplaced,
                     plural(unplaced, "link leads to a rank that is not here, and was",
                            "links lead to ranks that are not here, and were"));
}

/* A link, or a group's collectives of one kind and size, among others of its `kind`. */
struct route {
    uint32_t kind, row;
    double amount, time;
};

struct routes {
    struct route *items;
    size_t count, capacity;
};

/* What each rank lost on slow routes, and the worst of them. */
struct suspicion {
    double loss, worst;
    uint32_t evidence;
};

static double pace_of(const struct route *route) {
    return route->time / route->amount;
}

static int compare_routes(const void *a, const void *b) {
    const struct route *left = a, *right = b;
    int order = COMPARE(left->kind, right->kind);
    order = order ? order : COMPARE(pace_of(left), pace_of(right));
    return order ? order : COMPARE(left->row, right->row);
}

static void suspect(struct suspicion *suspicion, double loss, uint32_t evidence) {
    suspicion->loss += loss;
    if (loss > suspicion->worst)
        *suspicion = (struct suspicion){suspicion->loss, loss, evidence};
}

typedef void route_blamer(opscope_cluster *cluster, struct suspicion *suspicions,
                          const struct route *route, double usual_pace);

static void blame_slow_routes(opscope_cluster *cluster, struct suspicion *suspicions,
                              struct routes *routes, route_blamer *blame) {
    ARRAY_SORT(*routes, compare_routes);
    for (size_t first = 0, end = 0; first < routes->count; first = end) {
        while (end < routes->count && routes->items[end].kind == routes->items[first].kind)
            end++;
        double usual = pace_of(&routes->items[first + (end - first - 1) / 2]);
        for (size_t at = first; at < end; at++)
            if (usual > 0 && pace_of(&routes->items[at]) > SLOWER_BY * usual)
                blame(cluster, suspicions, &routes->items[at], usual);
    }
    free(routes->items);
}

static void blame_link(opscope_cluster *cluster, struct suspicion *suspicions,
                       const struct route *route, double usual_pace) {
    const struct cluster_link *link = &cluster->links.items[route->row];
    double loss = route->time - route->amount * usual_pace;
    uint32_t evidence = cluster_say(
        cluster,
        "The %s link from rank %" PRId64 " to rank %" PRId64 " carries %s, and the typical one %s.",
        cluster_text(cluster, link->transport).bytes, cluster_number(cluster, link->source),
        cluster_number(cluster, link->destination), say_rate(1e9 / pace_of(route), "B/s").text,
        say_rate(1e9 / usual_pace, "B/s").text);
    suspect(&suspicions[link->source], loss, evidence);
    suspect(&suspicions[link->destination], loss, evidence);
}

static void blame_group(opscope_cluster *cluster, struct suspicion *suspicions,
                        const struct route *route, double usual_pace) {
    const struct match *example = &cluster->matches.items[route->row];
    const struct group *group = &cluster->groups.items[example->group];
    struct buffer list = {0};
    cluster_list_ranks(cluster, group->members.items, group->members.count, &list);
    uint32_t evidence = cluster_say(
        cluster,
        "With nobody to wait for, %s of %s takes %s among ranks %.*s, and %s in the typical group.",
        cluster_text(cluster, example->operation).bytes, say_bytes((double)example->bytes).text,
        say_time(pace_of(route)).text, (int)list.length, buffer_text(&list).bytes,
        say_time(usual_pace).text);
    buffer_free(&list);
    for (size_t at = 0; at < group->members.count; at++)
        suspect(&suspicions[group->members.items[at]], route->time - route->amount * usual_pace,
                evidence);
}

static struct routes routes_of_links(opscope_cluster *cluster) {
    struct routes routes = {0};
    for (uint32_t row = 0; row < cluster->links.count; row++) {
        const struct cluster_link *link = &cluster->links.items[row];
        if (link->source != link->destination && link->bytes >= LEAST_JUDGED_BYTES)
            cluster->out_of_memory |=
                !ARRAY_PUSH(routes, (struct route){link->transport, row, (double)link->bytes,
                                                   (double)link->time});
    }
    return routes;
}

/* A transfer in a group that lacks a member may hide the wait for that member. */
static struct routes routes_of_groups(opscope_cluster *cluster) {
    struct routes routes = {0};
    CLEANUP(pool_free) struct pool kinds = {0};
    CLEANUP(map_free) struct map rows = {0};
    for (uint32_t at = 0;
         at < cluster->matches.count && !cluster->missing.count && !cluster->out_of_memory; at++) {
        const struct match *match = &cluster->matches.items[at];
        if (!match_is_sound(match) || match->is_omitted || match->bytes < LEAST_JUDGED_MESSAGE ||
            match->members != cluster->groups.items[match->group].members.count ||
            !operation_synchronises(cluster_text(cluster, match->operation)))
            continue;
        const int64_t key[] = {match->operation, match->bytes, match->members};
        uint32_t kind = pool_intern(&kinds, key, sizeof key),
                 row = map_get(&rows, kind, match->group);
        if (row == NO_ROW)
            cluster->out_of_memory |=
                kind == NO_ROW ||
                !map_put(&rows, kind, match->group, row = (uint32_t)routes.count) ||
                !ARRAY_PUSH(routes, (struct route){.kind = kind, .row = at});
        if (row < routes.count) {
            routes.items[row].amount++;
            routes.items[row].time += (double)match->transfer;
        }
    }
    return routes;
}

/* Every rank at the end of a slow route loses by it. Those that the most of them meet are named. */
void cluster_find_slow_links(opscope_cluster *cluster) {
    AUTO_FREE struct suspicion *suspicions = array_new(cluster->ranks.count, sizeof *suspicions);
    if (!suspicions) {
        cluster->out_of_memory = true;
        return;
    }
    bool has_links = cluster->links.count;
    struct routes routes = has_links ? routes_of_links(cluster) : routes_of_groups(cluster);
    blame_slow_routes(cluster, suspicions, &routes, has_links ? blame_link : blame_group);
    double most = 0;
    for (size_t row = 0; row < cluster->ranks.count; row++)
        most = suspicions[row].loss > most ? suspicions[row].loss : most;
    /* What all ranks lose alike comes from the layout, such as one kind of group's small messages.
     */
    bool is_shared = cluster->ranks.count > 2;
    for (size_t row = 0; row < cluster->ranks.count; row++)
        is_shared &= suspicions[row].loss >= NEAR_WORST * most;
    for (uint32_t row = 0; !is_shared && row < cluster->ranks.count; row++) {
        const struct rank *rank = &cluster->ranks.items[row];
        int64_t steps = time_most(rank->facts.all_steps, 1);
        if (suspicions[row].worst > LEAST_SHARE * (double)rank->whole.duration / 4 &&
            suspicions[row].loss > LEAST_SHARE * (double)rank->whole.duration &&
            suspicions[row].loss >= NEAR_WORST * most && !cluster_straggler(cluster, row))
            cluster_add_straggler(
                cluster, (struct straggler){.rank = row,
                                            .cause = SLOW_LINK,
                                            .delay = time_least((int64_t)suspicions[row].loss,
                                                                rank->whole.communication) /
                                                     steps,
                                            .of = rank->whole.duration / steps,
                                            .steps = (size_t)steps,
                                            .evidence = suspicions[row].evidence});
    }
}
