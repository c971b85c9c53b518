/* Telling apart the jobs and cycles in a folder, choosing one, and finding what it lacks. */
#include "analyse/answers/figures.h"
#include "base/cleanup.h"
#include "cluster/cluster.h"
#include "read/read.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum {
    MOST_JOBS = 64,      /* at once on the same hosts */
    MOST_COMPARED = 256, /* collectives */
    MOST_NAMED = 10,     /* warnings of one kind */
    MOST_RANKS = 1 << 24 /* a link's end above this is a vendor's mark for "none" */
};

/* The digits after the last "rank" in the file's name, or -1. */
static int64_t number_in_name(const char *path) {
    int64_t number = -1;
    for (const char *at = path_name(path); (at = strcasestr(at, "rank"));) {
        at += strlen("rank");
        at += *at == '_' || *at == '-';
        if (is_digit(*at) && strspn(at, "0123456789") < 8)
            number = strtoll(at, NULL, 10);
    }
    return number;
}

static struct interval steps_of(const struct rank *rank) {
    if (rank->facts.step_source != STEPS_MARKED || !rank->steps.count)
        return (struct interval){-1, -1};
    return (struct interval){rank->steps.items[0].number,
                             rank->steps.items[0].number + rank->facts.all_steps - 1};
}

/* Unknown values agree with any. */
static bool may_belong(const struct cluster_run *run, const struct rank *rank) {
    struct interval steps = steps_of(rank);
    const struct rank_facts *facts = &rank->facts;
    return (run->world_size < 0 || facts->world_size < 0 || run->world_size == facts->world_size) &&
           (!run->job || !facts->job || run->job == facts->job) &&
           (run->first_step < 0 || steps.start < 0 ||
            (steps.start <= run->last_step && run->first_step <= steps.end));
}

/* A profile that is cut off went on for longer than it shows. */
static int64_t latest_end(const opscope_cluster *cluster, const struct rank *rank) {
    return rank_health(cluster, rank, HEALTH_CUT_OFF_FILES) ? INT64_MAX : rank->facts.end;
}

/* It must overlap every member, or one long profile would bridge separate runs. A profile without
 * a rank may be of some other process, so it does not keep ranks apart. */
static bool is_simultaneous(const opscope_cluster *cluster, const struct cluster_run *run,
                            const struct rank *rank) {
    struct interval shared = rank->facts.number < 0 ? run->shared : run->shared_by_numbered;
    return rank->facts.start <= time_least(shared.end, run->end) &&
           latest_end(cluster, rank) >= shared.start;
}

static void narrow(struct interval *shared, int64_t start, int64_t end) {
    *shared = (struct interval){time_most(shared->start, start), time_least(shared->end, end)};
}

static struct cluster_run run_from(const struct rank *first) {
    return (struct cluster_run){.world_size = -1,
                                .start = first->facts.start,
                                .end = first->facts.end,
                                .first_step = -1,
                                .last_step = -1,
                                .example = first->path,
                                .shared = {INT64_MIN, INT64_MAX},
                                .shared_by_numbered = {INT64_MIN, INT64_MAX},
                                .host = first->facts.host};
}

static void absorb(const opscope_cluster *cluster, struct cluster_run *run,
                   const struct rank *rank) {
    struct interval steps = steps_of(rank);
    run->world_size = time_most(run->world_size, rank->facts.world_size);
    run->job = run->job ? run->job : rank->facts.job;
    run->end = time_most(run->end, rank->facts.end);
    run->first_step = run->first_step < 0 ? steps.start : run->first_step;
    run->last_step = time_most(run->last_step, steps.end);
    run->has_several_hosts |= rank->facts.host != run->host;
    narrow(&run->shared, rank->facts.start, latest_end(cluster, rank));
    if (rank->facts.number >= 0)
        narrow(&run->shared_by_numbered, rank->facts.start, latest_end(cluster, rank));
}

/* What each run has so far, by (value, run). A number leads to its rank's host. */
struct claims {
    struct map numbers, hosts;
};

/* A rank that was not recorded at the same time may still belong, if its clock is off. That cannot
 * be if the run has its number or its host already. */
static bool may_be_skewed(const struct claims *claims, uint32_t run, const struct rank *rank) {
    return rank->facts.number >= 0 &&
           map_get(&claims->numbers, (uint64_t)rank->facts.number, run) == NO_ROW &&
           (!rank->facts.host ||
            map_get(&claims->hosts, (uint64_t)rank->facts.host, run) == NO_ROW);
}

static bool is_on_another_host(const struct claims *claims, uint32_t run, const struct rank *rank) {
    uint32_t host = map_get(&claims->numbers, (uint64_t)rank->facts.number, run);
    return rank->facts.number >= 0 && host != NO_ROW && host && rank->facts.host &&
           host != rank->facts.host;
}

/* The ranks are in order of start. Those that one host recorded together stay together. */
static void group_by_host_and_time(opscope_cluster *cluster) {
    FOR_EACH_RANK (rank, cluster) {
        const struct cluster_run *runs = cluster->runs.items;
        size_t later = cluster->runs.count;
        while (later && !(runs[later - 1].host == rank->facts.host &&
                          is_simultaneous(cluster, &runs[later - 1], rank) &&
                          may_belong(&runs[later - 1], rank)))
            later--;
        if (!later) {
            CLUSTER_PUSH(cluster, runs, run_from(rank));
            later = cluster->runs.count;
        }
        if (cluster->out_of_memory)
            return;
        rank->run = later - 1;
        absorb(cluster, &cluster->runs.items[rank->run], rank);
    }
}

static int compare_runs_and_starts(const void *a, const void *b) {
    const struct rank *left = a, *right = b;
    if (left->run != right->run)
        return COMPARE(left->run, right->run);
    int order = COMPARE(left->facts.start, right->facts.start);
    order = order ? order : strcmp(left->path, right->path);
    return order ? order : COMPARE(left->facts.device, right->facts.device);
}

enum joining {
    JOIN_SIMULTANEOUS,
    JOIN_SKEWED,
};

/* Marks the run and the group as rivals, if only a repeated number keeps them apart. */
static bool may_all_join(opscope_cluster *cluster, const struct claims *claims, uint32_t row,
                         const struct rank *first, const struct rank *end, enum joining joining) {
    struct cluster_run *run = &cluster->runs.items[row];
    bool is_rival = false;
    for (const struct rank *rank = first; rank < end; rank++) {
        if (!may_belong(run, rank) ||
            !(joining == JOIN_SKEWED ? may_be_skewed(claims, row, rank)
                                     : is_simultaneous(cluster, run, rank)))
            return false;
        is_rival |= is_on_another_host(claims, row, rank);
    }
    run->has_rival |= is_rival;
    cluster->runs.items[first->run].has_rival |= is_rival;
    return !is_rival;
}

/* Joins each group to the earliest run that it may complete, and numbers the runs again. */
static void join_groups(opscope_cluster *cluster, enum joining joining) {
    struct claims claims = {0};
    struct cluster_run *runs = cluster->runs.items;
    struct rank *ranks = cluster->ranks.items, *all_end = ranks + cluster->ranks.count;
    array_sort(ranks, cluster->ranks.count, sizeof *ranks, compare_runs_and_starts);
    uint32_t count = 0;
    for (struct rank *first = ranks, *end = ranks; first < all_end; first = end) {
        while (end < all_end && end->run == first->run)
            end++;
        uint32_t run = 0;
        while (run < count && !may_all_join(cluster, &claims, run, first, end, joining))
            run++;
        if (run < count)
            runs[run].has_rival |= runs[first->run].has_rival;
        if (run == count) {
            runs[count++] = runs[first->run];
            runs[run].ranks = 0;
        } else if (joining == JOIN_SKEWED) {
            runs[run].skew = time_most(runs[run].skew, first->facts.start - runs[run].start);
        }
        for (struct rank *rank = first; rank < end; rank++) {
            uint64_t number = (uint64_t)rank->facts.number;
            uint32_t host = (uint32_t)rank->facts.host;
            rank->run = run;
            absorb(cluster, &runs[run], rank);
            runs[run].ranks +=
                rank->facts.number < 0 || map_get(&claims.numbers, number, run) == NO_ROW;
            cluster->out_of_memory |= !map_put(&claims.numbers, number, run, host) ||
                                      !map_put(&claims.hosts, host, run, 0);
        }
    }
    cluster->runs.count = count;
    map_free(&claims.numbers);
    map_free(&claims.hosts);
}

static int compare_runs_and_numbers(const void *a, const void *b) {
    const struct rank *left = a, *right = b;
    return left->run == right->run && left->facts.number != right->facts.number
               ? COMPARE(left->facts.number, right->facts.number)
               : compare_runs_and_starts(a, b);
}

static size_t shared_folders(const char *one, const char *other) {
    size_t count = 0;
    for (; *one && *one == *other; one++, other++)
        count += *one == '/';
    return count;
}

/* The ranks of one job leave their collectives together. */
static double time_apart(const struct rank *one, const struct rank *other) {
    size_t count = 0;
    double sum = 0;
    for (; count < one->collectives.count && count < other->collectives.count &&
           count < MOST_COMPARED;
         count++)
        sum += fabs((double)one->collectives.items[count].end -
                    (double)other->collectives.items[count].end);
    return count ? sum / (double)count
                 : (fabs((double)one->facts.start - (double)other->facts.start) +
                    fabs((double)one->facts.end - (double)other->facts.end)) /
                       2;
}

static bool is_nearer(const struct rank *rank, const struct rank *one, const struct rank *other) {
    int order =
        COMPARE(shared_folders(rank->path, one->path), shared_folders(rank->path, other->path));
    return order ? order > 0 : time_apart(rank, one) < time_apart(rank, other);
}

/* One profile of each job: those of the number that most processes have. A copy has the start of
 * its original, unless it is cut off. Returns their count. */
static size_t find_jobs(const opscope_cluster *cluster, const struct rank *first,
                        const struct rank *end, const struct rank **jobs) {
    const struct rank *own[MOST_JOBS];
    size_t most = 0, count = 0;
    for (const struct rank *rank = first; rank < end; rank++) {
        count = count && own[0]->facts.number == rank->facts.number ? count : 0;
        if (rank->facts.number < 0 || count == MOST_JOBS ||
            latest_end(cluster, rank) == INT64_MAX ||
            (count && own[count - 1]->facts.start == rank->facts.start))
            continue;
        own[count++] = rank;
        if (count > most)
            memcpy((void *)jobs, (const void *)own, (most = count) * sizeof(struct rank *));
    }
    return most;
}

static void split_run(opscope_cluster *cluster, struct rank *first, const struct rank *end) {
    const struct rank *jobs[MOST_JOBS];
    size_t row = first->run, added = cluster->runs.count - 1;
    struct cluster_run whole = cluster->runs.items[row];
    size_t count = whole.job ? 0 : find_jobs(cluster, first, end, jobs);
    if (count < 2 || (cluster->out_of_memory |= !ARRAY_RESERVE(cluster->runs, added + count)))
        return;
    cluster->runs.count = added + count;
    int64_t last_numbers[MOST_JOBS];
    for (size_t job = 0; job < count; job++) {
        struct cluster_run *run = &cluster->runs.items[job ? added + job : row];
        *run = run_from(jobs[job]);
        run->skew = whole.skew;
        run->was_split = true;
        last_numbers[job] = -1;
    }
    for (struct rank *rank = first; rank < end; rank++) {
        size_t best = 0;
        for (size_t job = 1; job < count && rank != jobs[best]; job++)
            best = rank == jobs[job] || is_nearer(rank, jobs[job], jobs[best]) ? job : best;
        rank->run = best ? added + best : row;
        struct cluster_run *run = &cluster->runs.items[rank->run];
        absorb(cluster, run, rank);
        run->start = time_least(run->start, rank->facts.start);
        run->ranks += rank->facts.number < 0 || rank->facts.number != last_numbers[best];
        last_numbers[best] = rank->facts.number;
    }
}

/* Jobs without an id that share their hosts and their time show only in numbers that repeat. */
static void split_runs(opscope_cluster *cluster) {
    struct rank *ranks = cluster->ranks.items, *all_end = ranks + cluster->ranks.count;
    ARRAY_SORT(cluster->ranks, compare_runs_and_numbers);
    for (struct rank *first = ranks, *end = ranks; first < all_end; first = end) {
        while (end < all_end && end->run == first->run)
            end++;
        split_run(cluster, first, end);
    }
}

static int compare_numbers(const void *a, const void *b) {
    const struct rank *left = a, *right = b;
    int order = COMPARE(left->facts.number, right->facts.number);
    /* Of two files of one rank, the sounder one comes first. */
    if (!order && left->facts.number >= 0)
        order = COMPARE(left->health.count, right->health.count);
    order = order ? order : strverscmp(left->path, right->path);
    return order ? order : COMPARE(left->facts.device, right->facts.device);
}

static void skip(opscope_cluster *cluster, struct rank *rank, uint32_t reason) {
    CLUSTER_PUSH(cluster, skipped, (struct skipped){rank->path, reason});
    rank_free(rank);
}

static int compare_ids_and_starts(const void *a, const void *b) {
    const struct rank_facts *left = &((const struct rank *)a)->facts;
    const struct rank_facts *right = &((const struct rank *)b)->facts;
    int order = COMPARE(left->trace_id, right->trace_id);
    order = order ? order : COMPARE(left->number, right->number);
    return order ? order : compare_runs_and_starts(a, b);
}

/* A trace handler leaves the capture's folder beside the trace that it made from it. The id alone
 * does not show that, as the user may give the same one to every profile. */
static bool is_other_form(const struct rank *earlier, const struct rank *later) {
    const struct rank_facts *a = &earlier->facts, *b = &later->facts;
    return a->trace_id && a->trace_id == b->trace_id && a->number == b->number &&
           (a->host == b->host || !a->host || !b->host) && b->start <= a->end &&
           path_is_folder(earlier->path) != path_is_folder(later->path);
}

/* Keeps the sounder form, and else the capture. */
static void drop_other_forms(opscope_cluster *cluster) {
    struct rank *ranks = cluster->ranks.items;
    array_sort(ranks, cluster->ranks.count, sizeof *ranks, compare_ids_and_starts);
    size_t kept = 0;
    FOR_EACH_RANK (rank, cluster) {
        if (!kept || !is_other_form(&ranks[kept - 1], rank)) {
            ranks[kept++] = *rank;
            continue;
        }
        struct rank *first = &ranks[kept - 1];
        int order = COMPARE(rank->health.count, first->health.count);
        bool is_better = order ? order < 0 : path_is_folder(rank->path);
        rank_free(is_better ? first : rank);
        if (is_better)
            *first = *rank;
    }
    cluster->ranks.count = kept;
}

/* Returns whether the ranks have numbers of their own. */
static bool keep_chosen_ranks(opscope_cluster *cluster) {
    struct rank *ranks = cluster->ranks.items;
    array_sort(ranks, cluster->ranks.count, sizeof *ranks, compare_numbers);
    bool has_numbers = false;
    FOR_EACH_RANK (rank, cluster)
        has_numbers |= rank->run == cluster->chosen_run && rank->facts.number >= 0;
    size_t kept = 0;
    FOR_EACH_RANK (rank, cluster) {
        if (!has_numbers)
            rank->facts.number = (int64_t)kept;
        if (rank->run != cluster->chosen_run)
            rank_free(rank);
        else if (rank->facts.number < 0)
            skip(cluster, rank,
                 cluster_say(cluster, "%s names no rank; put rank<N> in its name", rank->path));
        else if (kept && ranks[kept - 1].facts.number == rank->facts.number)
            skip(cluster, rank,
                 cluster_say(cluster,
                             "%s is a duplicate of rank %" PRId64 ", which is taken from %s",
                             rank->path, rank->facts.number, ranks[kept - 1].path));
        else
            ranks[kept++] = *rank;
    }
    cluster->ranks.count = kept;
    if (!has_numbers && kept > 1)
        CLUSTER_WARN(cluster,
                     "the profiles name no ranks, so they are numbered by name and device");
    return has_numbers;
}

/* A job is at least as large as any of its groups, within which links name their ends. */
static int64_t least_world_size(const opscope_cluster *cluster) {
    int64_t size = 0;
    FOR_EACH_RANK (rank, cluster) {
        FOR_EACH (link, rank->links) {
            int64_t end = time_most(link->source, link->destination);
            size = end < MOST_RANKS ? time_most(size, end + 1) : size;
        }
        FOR_EACH (collective, rank->collectives) {
            int64_t members = collective->group_size;
            size = members <= MOST_RANKS ? time_most(size, members) : size;
        }
    }
    return size;
}

static void find_missing(opscope_cluster *cluster, bool has_numbers) {
    int64_t next = 0, world_size = cluster->runs.items[cluster->chosen_run].world_size;
    if (world_size < 0 && has_numbers)
        world_size = least_world_size(cluster);
    FOR_EACH_RANK (rank, cluster) {
        if (rank->facts.number > next)
            CLUSTER_PUSH(cluster, missing, (struct interval){next, rank->facts.number - 1});
        next = rank->facts.number + 1;
    }
    if (world_size > next)
        CLUSTER_PUSH(cluster, missing, (struct interval){next, world_size - 1});
    CLEANUP(buffer_free) struct buffer list = {0};
    uint64_t absent = 0;
    for (size_t at = 0; at < cluster->missing.count && at < MOST_NAMED; at++) {
        struct interval span = cluster->missing.items[at];
        absent += (uint64_t)(span.end - span.start) + 1;
        buffer_printf(&list, "%s%s", at ? ", " : "", say_span(span.start, span.end).text);
    }
    if (list.length)
        CLUSTER_WARN(cluster, "missing %s: %.*s%s", plural(absent, "rank", "ranks"),
                     (int)list.length, list.bytes,
                     cluster->missing.count > MOST_NAMED ? ", ..." : "");
}

/* A file that is too damaged to be recognised may be the one that a missing rank wrote. */
static void name_unreadable_files(opscope_cluster *cluster, const char *folder) {
    const char *suffixes =
        ".json .gz .zst .sqlite .nsys-rep .db .opscope .zip .tar .tgz .xz .bz2 .7z";
    opscope_error_free(read_find_unrecognised(folder, &cluster->neighbours));
    for (size_t at = 0; at < cluster->neighbours.count; at++) {
        const char *path = cluster->neighbours.items[at];
        bool is_likely = path_is_folder(path) || text_ends_with_one_of(text_of(path), suffixes);
        if (!is_likely || strcmp(path_name(path), OPSCOPE_CLUSTER_JSON) == 0)
            continue;
        struct paths found = {0};
        opscope_error *error = read_find_profiles(path, &found);
        if (error)
            CLUSTER_PUSH(
                cluster, skipped,
                (struct skipped){path, cluster_say(cluster, "%s", opscope_error_message(error))});
        opscope_error_free(error);
        paths_free(&found);
    }
}

/* One step more or less is usual where ranks are told to record at a moment, and not at a step. */
static void warn_of_steps(opscope_cluster *cluster) {
    struct interval shared = {0, INT64_MAX}, all = NO_INTERVAL;
    FOR_EACH_RANK (rank, cluster) {
        struct interval steps = steps_of(rank);
        if (steps.start < 0 || rank_health(cluster, rank, HEALTH_CUT_OFF_FILES))
            continue;
        narrow(&shared, steps.start, steps.end);
        interval_widen(&all, steps.start, steps.end);
    }
    if (all.start <= all.end && shared.start - all.start > 1 - (all.end - shared.end))
        CLUSTER_WARN(cluster,
                     "the ranks recorded different steps between %" PRId64 " and %" PRId64
                     "; they are taken for one run, so check that they are",
                     all.start, all.end);
}

static void warn_of_files(opscope_cluster *cluster) {
    const struct cluster_run *run = &cluster->runs.items[cluster->chosen_run];
    for (size_t at = 0; at < cluster->skipped.count && at < MOST_NAMED; at++)
        CLUSTER_WARN(cluster, "left out: %s",
                     cluster_text(cluster, cluster->skipped.items[at].reason).bytes);
    if (cluster->skipped.count > MOST_NAMED)
        CLUSTER_WARN(cluster, "%zu more files were left out; the JSON names them",
                     cluster->skipped.count - MOST_NAMED);
    if (cluster->runs.count > 1)
        CLUSTER_WARN(cluster,
                     "there are %zu runs here, from different jobs or cycles; this is run %zu, and "
                     "`opscope cluster --run N` chooses another",
                     cluster->runs.count, cluster->chosen_run + 1);
    if (run->has_rival && run->has_several_hosts)
        CLUSTER_WARN(cluster, "jobs without a job id ran at the same time, so this run may have "
                              "hosts of another; give each job a folder of its own");
    if (run->was_split)
        CLUSTER_WARN(
            cluster,
            "several profiles without a job id have one rank and overlap, so they are taken for "
            "jobs that ran at the same time; their ranks are told apart by folder and by when "
            "their collectives ended, so check that, or name one job's own folder");
    if (run->skew)
        CLUSTER_WARN(
            cluster,
            "by their clocks the ranks were recorded up to %s apart; they are taken for one "
            "job whose clocks differ, so check that they are",
            say_time((double)run->skew).text);
}

opscope_error *cluster_choose_run(opscope_cluster *cluster, const char *path) {
    if (!cluster->ranks.count)
        return error_new(EBADMSG, "no rank can be read: %s",
                         cluster->skipped.count
                             ? cluster_text(cluster, cluster->skipped.items[0].reason).bytes
                             : path);
    FOR_EACH_RANK (rank, cluster)
        if (rank->facts.number < 0 && rank->facts.device < 0)
            rank->facts.number = number_in_name(rank->path);
    drop_other_forms(cluster);
    struct ranks *ranks = &cluster->ranks;
    ARRAY_SORT(*ranks, compare_runs_and_starts);
    group_by_host_and_time(cluster);
    if (cluster->out_of_memory)
        return error_no_memory();
    join_groups(cluster, JOIN_SIMULTANEOUS);
    join_groups(cluster, JOIN_SKEWED);
    split_runs(cluster);
    for (size_t at = 0; at < cluster->runs.count; at++)
        if (cluster->runs.items[at].ranks >= cluster->runs.items[cluster->chosen_run].ranks)
            cluster->chosen_run = at;
    if (cluster->options.run > cluster->runs.count)
        return error_new(ERANGE, "there is no run %u; %s holds %zu", cluster->options.run, path,
                         cluster->runs.count);
    cluster->chosen_run = cluster->options.run ? cluster->options.run - 1 : cluster->chosen_run;
    bool has_numbers = keep_chosen_ranks(cluster);
    find_missing(cluster, has_numbers);
    if (cluster->missing.count || cluster->runs.items[cluster->chosen_run].world_size < 0)
        name_unreadable_files(cluster, path);
    warn_of_files(cluster);
    warn_of_steps(cluster);
    return NULL;
}
