/* Reading SQLite files. The first failure is remembered and later calls do nothing, so callers
 * check once, when they close the file. */
#ifndef CODEC_DATABASE_H
#define CODEC_DATABASE_H

#include "base/buffer.h"
#include "base/error.h"

#include <sqlite3.h>

struct database {
    sqlite3 *handle;
    const char *path;     /* for messages; the caller's */
    const char *original; /* if this is a copy that is being added to */
    opscope_error *error;
};

bool database_has_magic(const char *path);
/* Read-only: it creates and changes nothing, not even beside the file. */
struct database database_open(const char *path);
/* For a handle on a file that came from elsewhere. */
void database_distrust(struct database *database);
/* Returns the first failure. */
opscope_error *database_close(struct database *database);
/* Records the failure that `code` stands for, unless it is a success. Returns whether all is well.
 */
bool database_check(struct database *database, int code);

static inline bool database_check_memory(struct database *database, bool has_memory) {
    return database_check(database, has_memory ? SQLITE_OK : SQLITE_NOMEM);
}

/* Names are compared without case. Views count as no table. */
bool database_has_table(struct database *database, const char *table);
/* Whether the file is a sound database with any of the tables. The list ends with NULL. */
bool database_holds_any(const char *path, const char *const *tables);
bool database_has_column(struct database *database, const char *table, const char *column);
/* For a query that must work on every schema: `column` if the table has it. */
const char *database_column_or(struct database *database, const char *table, const char *column,
                               const char *otherwise);

/* `format` is that of sqlite3_mprintf(). NULL after a failure. */
sqlite3_stmt *database_query(struct database *database, const char *format, ...);
/* Queries the columns that `format` gives. A table that is absent has no rows. */
sqlite3_stmt *database_select(struct database *database, const char *table, const char *format,
                              ...);
/* Moves to the next row. At the end it frees the query and returns false; a caller that leaves
 * earlier calls sqlite3_finalize(). */
bool database_next(struct database *database, sqlite3_stmt *query);

#define FOR_EACH_ROW(row, database, ...)                                                           \
    for (sqlite3_stmt * (row) = database_query(database, __VA_ARGS__);                             \
         database_next(database, row);)

#define FOR_EACH_ROW_OF(row, database, ...)                                                        \
    for (sqlite3_stmt * (row) = database_select(database, __VA_ARGS__);                            \
         database_next(database, row);)

/* Empty for NULL, and valid until the next row. */
struct text database_text(sqlite3_stmt *row, int column);

static inline int64_t database_integer_or(sqlite3_stmt *row, int column, int64_t for_null) {
    return sqlite3_column_type(row, column) == SQLITE_NULL ? for_null
                                                           : sqlite3_column_int64(row, column);
}

#endif
