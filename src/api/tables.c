/* The tables of a profile, or of the ranks in a folder. */
#include "api/tables.h"

#include "analyse/answers/figures.h"
#include "api/profile.h"
#include "base/cleanup.h"
#include "base/sized.h"
#include "cluster/cluster.h"
#include "query/sql.h"
#include "read/read.h"
#include "write/sinks/sinks.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

struct opscope_tables {
    ARRAY(struct rank_model) models;
    ARRAY(opscope_profile *) owned;
    struct paths paths; /* of those */
    ARRAY(int64_t) chosen;
    struct paths warnings;
};

struct opening {
    const char *path;
    struct opscope_cluster_options cluster;
    struct opscope_open_options open;
    ARRAY(struct opscope_rank) ranks;
};

static opscope_error *add_model(opscope_tables *tables, const struct model *model, int64_t rank) {
    rank = rank < 0 ? model->run.rank : rank;
    struct rank_model added = {model, rank < 0 ? 0 : rank, tables->chosen.items,
                               model->process_ranks.count ? tables->chosen.count : 0};
    return ARRAY_PUSH(tables->models, added) ? NULL : error_no_memory();
}

static opscope_error *hand_over(opscope_tables *tables, opscope_error *error,
                                opscope_tables **opened) {
    if (error)
        opscope_tables_close(tables);
    *opened = error ? NULL : tables;
    return error;
}

opscope_error *opscope_profile_tables(const opscope_profile *profile, opscope_tables **opened) {
    opscope_tables *tables = calloc(1, sizeof *tables);
    return hand_over(tables, tables ? add_model(tables, &profile->model, -1) : error_no_memory(),
                     opened);
}

static uint64_t usable_memory(void) {
    uint64_t most = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    struct rlimit limit;
    if (getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur < most)
        most = limit.rlim_cur;
    char text[32] = {0};
    file_read_opening("/sys/fs/cgroup/memory.max", text, sizeof text - 1);
    uint64_t of_container = strtoull(text, NULL, 10);
    return of_container && of_container < most ? of_container : most;
}

static opscope_error *check_memory(const struct opening *opening) {
    uint64_t needed = 0,
             most = opening->cluster.max_memory ? opening->cluster.max_memory : usable_memory();
    FOR_EACH (rank, opening->ranks)
        needed += rank_fingerprint(rank->path, &opening->open).memory;
    if (needed <= most || opening->ranks.count < 2)
        return NULL;
    return error_new(ENOMEM,
                     "the %zu profiles in %s need about %s of memory, and there is %s; name one of "
                     "them, choose some with --ranks, or allow more with --max-memory",
                     opening->ranks.count, opening->path, say_bytes((double)needed).text,
                     say_bytes((double)most).text);
}

/* Several files may each number their processes from 0. */
static void start_ranks_at(struct model *model, int64_t first) {
    bool starts_at_zero = false;
    FOR_EACH (process, model->process_ranks)
        starts_at_zero |= !process->rank;
    for (size_t at = 0; starts_at_zero && at < model->process_ranks.count; at++)
        model->process_ranks.items[at].rank += first;
    for (size_t at = 0; starts_at_zero && at < model->process_steps.count; at++)
        model->process_steps.items[at].owner += (uint32_t)first;
}

static opscope_error *load(opscope_tables *tables, const struct opening *opening,
                           const opscope_cluster *cluster, struct opscope_rank rank) {
    if (!ARRAY_RESERVE(tables->owned, tables->owned.count + 1))
        return error_no_memory();
    RETURN_IF_ERROR(profile_open_for_tables(rank.path, &opening->open,
                                            &tables->owned.items[tables->owned.count]));
    struct model *model = &tables->owned.items[tables->owned.count++]->model;
    RETURN_IF_ERROR(paths_take(&tables->paths, strdup(rank.path)));
    if (rank.rank >= 0)
        start_ranks_at(model, rank.rank);
    for (size_t row = 0; cluster && !model->process_ranks.count && row < cluster->ranks.count;
         row++)
        if (cluster->ranks.items[row].path == rank.path)
            cluster_share_transits(cluster, &cluster->ranks.items[row], model);
    if (model->out_of_memory)
        return error_no_memory();
    for (size_t at = 0; at < model->warnings.count; at++)
        RETURN_IF_ERROR(paths_take(&tables->warnings,
                                   strdup(model_text(model, model->warnings.items[at]).bytes)));
    for (size_t at = 0; at < HEALTH_COUNT; at++)
        if (model->health[at])
            RETURN_IF_ERROR(paths_take(
                &tables->warnings, string_printf("%s: %" PRIu64 " %s", rank.path, model->health[at],
                                                 health_meaning(at, model->health[at]))));
    return add_model(tables, model, rank.rank);
}

const opscope_profile *tables_profile(const opscope_tables *tables, size_t at, const char **path) {
    if (at >= tables->paths.count)
        return NULL;
    *path = tables->paths.items[at];
    return tables->owned.items[at];
}

/* The cluster knows which files are ranks of one run, and which are other forms of the same. A file
 * with several ranks is listed once, under the first. */
static opscope_error *choose_files(opscope_tables *tables, struct opening *opening,
                                   const opscope_cluster *cluster) {
    CLEANUP(map_free) struct map firsts = {0}, listed = {0}; /* by the address of a path */
    struct opscope_rank rank = {.size = sizeof rank};
    bool failed = false;
    opening->ranks.count = 0;
    for (uint32_t at = 0; !failed && opscope_cluster_rank(cluster, at, &rank); at++) {
        uintptr_t file = (uintptr_t)rank.path;
        failed = map_get(&firsts, file, 0) == NO_ROW && !map_put(&firsts, file, 0, at);
        if (!failed && rank_is_chosen(tables->chosen.items, tables->chosen.count, rank.rank) &&
            map_is_new(&listed, file, 0, &failed))
            failed = !opscope_cluster_rank(cluster, map_get(&firsts, file, 0), &rank) ||
                     !ARRAY_PUSH(opening->ranks, rank);
    }
    if (failed)
        return error_no_memory();
    for (size_t at = 0; opscope_cluster_warning(cluster, at); at++)
        RETURN_IF_ERROR(
            paths_take(&tables->warnings, strdup(opscope_cluster_warning(cluster, at))));
    return check_memory(opening);
}

static opscope_error *check_chosen(const opscope_tables *tables, const char *path, int64_t rank) {
    FOR_EACH (each, tables->models) {
        const struct model *model = each->model;
        if (!model->process_ranks.count && each->rank == rank)
            return NULL;
        FOR_EACH (process, model->process_ranks)
            if (process->rank == rank)
                return NULL;
    }
    return error_new(ERANGE, "%s has no rank %" PRId64 "; leave out --ranks to get all", path,
                     rank);
}

opscope_error *opscope_tables_open(const char *path, const struct opscope_cluster_options *given,
                                   const int64_t *wanted, size_t count, opscope_tables **opened) {
    struct opening opening = {.path = path};
    *opened = NULL;
    RETURN_IF_ERROR(sized_read_options(&opening.cluster, sizeof opening.cluster, given));
    RETURN_IF_ERROR(sized_read_options(&opening.open, sizeof opening.open, opening.cluster.open));
    opening.open.size = sizeof opening.open;
    opscope_tables *tables = calloc(1, sizeof *tables);
    opscope_cluster *cluster = NULL;
    CLEANUP(paths_free) struct paths found = {0};
    opscope_error *error = tables ? read_find_profiles(path, &found) : error_no_memory();
    for (size_t at = 0; !error && at < found.count; at++)
        if (!ARRAY_PUSH(opening.ranks, (struct opscope_rank){.rank = -1, .path = found.items[at]}))
            error = error_no_memory();
    for (size_t at = 0; !error && at < count; at++)
        error = ARRAY_PUSH(tables->chosen, wanted[at]) ? NULL : error_no_memory();
    if (!error && !count && !opening.cluster.run)
        error = check_memory(&opening);
    if (!error && (found.count > 1 || opening.cluster.run))
        error = opscope_cluster_open(path, given, &cluster);
    if (cluster)
        error = choose_files(tables, &opening, cluster);
    for (size_t at = 0; !error && at < opening.ranks.count; at++)
        error = load(tables, &opening, cluster, opening.ranks.items[at]);
    for (size_t at = 0; !error && at < count; at++)
        error = check_chosen(tables, path, wanted[at]);
    opscope_cluster_close(cluster);
    free(opening.ranks.items);
    return hand_over(tables, error, opened);
}

void opscope_tables_close(opscope_tables *tables) {
    if (!tables)
        return;
    for (size_t at = 0; at < tables->owned.count; at++)
        opscope_profile_close(tables->owned.items[at]);
    free(tables->owned.items);
    free(tables->models.items);
    free(tables->chosen.items);
    paths_free(&tables->warnings);
    paths_free(&tables->paths);
    free(tables);
}

const char *opscope_tables_warning(const opscope_tables *tables, size_t index) {
    return index < tables->warnings.count ? tables->warnings.items[index] : NULL;
}

struct catalogue tables_catalogue(const opscope_tables *tables,
                                  const struct opscope_progress *progress) {
    return (struct catalogue){tables->models.items, tables->models.count, .progress = progress};
}

opscope_error *opscope_tables_query(const opscope_tables *tables, const char *sql,
                                    const struct opscope_progress *progress,
                                    opscope_result **result) {
    CLEANUP(catalogue_free) struct catalogue catalogue = tables_catalogue(tables, progress);
    struct rows *rows;
    RETURN_IF_ERROR(sql_open(&catalogue, sql, &rows));
    return sink_result(rows, result);
}

opscope_error *opscope_tables_get(const opscope_tables *tables, const char *name,
                                  const struct opscope_progress *progress,
                                  opscope_result **result) {
    const struct table *table;
    RETURN_IF_ERROR(catalogue_find(name, &table));
    CLEANUP(catalogue_free) struct catalogue catalogue = tables_catalogue(tables, NULL);
    struct rows *columns[MOST_SHOWN_COLUMNS];
    size_t width = 0;
    FOR_EACH_COLUMN (column, table)
        if (column->meaning)
            columns[width++] = (struct rows *)scan_open(&catalogue, table, column);
    return sink_columns(columns, width, progress, result);
}

opscope_error *opscope_tables_export(const opscope_tables *tables, const char *path,
                                     const struct opscope_progress *progress) {
    FOR_EACH (model, tables->models)
        RETURN_IF_ERROR(origin_check_output(&model->model->origin, path));
    CLEANUP(catalogue_free) struct catalogue catalogue = tables_catalogue(tables, progress);
    return catalogue_export(&catalogue, path);
}
