/* The tables that users see, over one or more models. */
#ifndef QUERY_CATALOGUE_H
#define QUERY_CATALOGUE_H

#include "base/progress.h"
#include "model/rows.h"
#include "model/table.h"

/* It ends with NULL. */
extern const struct table *const shown_tables[];
extern const struct table arguments_table;

struct rank_model {
    const struct model *model;
    int64_t rank;
    /* If there are any, the rows of other ranks are not shown. */
    const int64_t *chosen;
    size_t chosen_count;
};

bool rank_is_chosen(const int64_t *chosen, size_t count, int64_t rank);

/* Serves one thread, and keeps what the tables derive. Set the first three members, and zero the
 * rest. A table's rows are those of each model in turn, and a row's id is its place among them. */
struct catalogue {
    const struct rank_model *models;
    size_t count;
    const struct opscope_progress *progress; /* may be NULL */
    ARRAY(struct opened_table) opened;
};

struct opened_table {
    const struct table *table;
    void **derived; /* by model */
    bool owns_derived;
    size_t *firsts; /* by model, and one more: the id of its first row */
};

void catalogue_free(struct catalogue *catalogue);

/* Reads the shown columns of one table. Once open, each scan may be used by another thread. */
struct scan {
    struct rows rows;
    struct catalogue *catalogue;
    struct opened_table table;
    struct scanned_column {
        struct accessor accessor;
        const size_t *firsts; /* of the table that it refers to */
        struct view view;
    } * columns;
    struct accessor rank;
    size_t id, next_id, model;
    opscope_error *error;
};

/* Of the `only` column, unless that is NULL. Close it through its rows. NULL if there is no memory.
 */
struct scan *scan_open(struct catalogue *catalogue, const struct table *table,
                       const struct column *only);

static inline size_t scan_id_count(const struct scan *scan) {
    return scan->table.firsts[scan->catalogue->count];
}

/* Goes to that row. False if the table has no such row, or does not show it. */
bool scan_seek(struct scan *scan, size_t id);
/* A lack of memory sets the scan's error. */
struct value scan_read(struct scan *scan, size_t column);

/* The shown table of that name, or an error with the nearest names. */
opscope_error *catalogue_find(const char *name, const struct table **table);
/* Writes every table into a new SQLite file. */
opscope_error *catalogue_export(struct catalogue *catalogue, const char *path);

#endif
