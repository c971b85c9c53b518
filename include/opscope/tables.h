/* The tables of one profile, or of all ranks in a folder, through SQL and Arrow.
 *
 * docs/columns.md lists them. Tables and results may be used from several threads at once. */
#ifndef OPSCOPE_TABLES_H
#define OPSCOPE_TABLES_H

#include <opscope/cluster.h>

typedef struct opscope_tables opscope_tables;
typedef struct opscope_result opscope_result;
struct ArrowArrayStream; /* of the Arrow C Stream Interface */

/* The profile must outlive its tables. */
OPSCOPE_API opscope_error *opscope_profile_tables(const opscope_profile *profile,
                                                  opscope_tables **tables);
/* Opens a profile, or the ranks that opscope_cluster_open() finds in a folder: those listed, or all
 * if `count` is 0. If they would need more than `max_memory`, whose default here is the memory that
 * the process may use, it is ENOMEM and none is loaded. */
OPSCOPE_API opscope_error *opscope_tables_open(const char *path,
                                               const struct opscope_cluster_options *options,
                                               const int64_t *ranks, size_t count,
                                               opscope_tables **tables);
OPSCOPE_API void opscope_tables_close(opscope_tables *tables);
/* Sentences on what is missing or left out. NULL past the last one. */
OPSCOPE_API const char *opscope_tables_warning(const opscope_tables *tables, size_t index);

/* Runs one statement of SQLite's dialect, which can only read the tables. A mistake is EINVAL.
 * `progress` may be NULL, here and below. */
OPSCOPE_API opscope_error *opscope_tables_query(const opscope_tables *tables, const char *sql,
                                                const struct opscope_progress *progress,
                                                opscope_result **result);
/* One whole table. It is faster than a query. */
OPSCOPE_API opscope_error *opscope_tables_get(const opscope_tables *tables, const char *name,
                                              const struct opscope_progress *progress,
                                              opscope_result **result);
/* Writes them all into a new SQLite file, with indexes. */
OPSCOPE_API opscope_error *opscope_tables_export(const opscope_tables *tables, const char *path,
                                                 const struct opscope_progress *progress);

/* A result does not depend on its tables. Each column has one type: one in which SQL mixed them is
 * of reals if all its values are numbers, and else of texts. */
enum opscope_type {
    OPSCOPE_TYPE_NULL = 0,
    OPSCOPE_TYPE_INTEGER,
    OPSCOPE_TYPE_REAL,
    OPSCOPE_TYPE_TEXT,
};

struct opscope_cell {
    uint32_t type;
    int64_t integer;
    double real;
    const char *text; /* UTF-8 with no terminator */
    size_t length;
};

OPSCOPE_API size_t opscope_result_rows(const opscope_result *result);
/* The column's name, or NULL past the last one. */
OPSCOPE_API const char *opscope_result_column(const opscope_result *result, size_t column);
/* Its type is OPSCOPE_TYPE_NULL outside the result too. */
OPSCOPE_API struct opscope_cell opscope_result_cell(const opscope_result *result, size_t row,
                                                    size_t column);
/* Fills in a new stream. It shares the result's memory, and may outlive the result. */
OPSCOPE_API void opscope_result_stream(opscope_result *result, struct ArrowArrayStream *stream);
OPSCOPE_API void opscope_result_close(opscope_result *result);

#endif
