/* Creating a database, and adding rows to its tables in batches. Failures go to the database. */
#ifndef CODEC_INSERTER_H
#define CODEC_INSERTER_H

#include "base/arena.h"
#include "base/progress.h"
#include "base/value.h"
#include "codec/database.h"

/* The file starts as a copy of the one open as `base`, unless that is -1. It has no journal, so
 * after a failure it is only fit to be deleted. */
struct database database_create(const char *path, int base);
/* The same in a file that is there already. */
struct database database_begin(const char *path);
/* Commits and closes it. */
opscope_error *database_finish(struct database *database);
/* `format` is that of sqlite3_mprintf(). */
void database_execute(struct database *database, const char *format, ...);

enum {
    INSERTER_MOST_VALUES = 960 /* older SQLite binds no more than 999 */
};

/* Set the first four members and zero the rest. The table is created with its first row. */
struct inserter {
    struct database *database;
    const struct opscope_progress *progress;
    const char *table;
    const char *columns; /* such as "id, name TEXT"; one without a type is an INTEGER */
    sqlite3_stmt *full_batch;
    size_t width, count;
    uint64_t batches;
    struct arena texts;
    struct value values[INSERTER_MOST_VALUES], bound[INSERTER_MOST_VALUES];
};

/* Takes a column off a list of them. Returns its name, and an empty `type` if it has none. */
struct text inserter_take_column(struct text *columns, struct text *type);
/* Texts are copied. */
void inserter_add(struct inserter *inserter, const struct value *row, size_t width);
/* With `even_if_empty`, the table is created all the same. */
void inserter_finish(struct inserter *inserter, bool even_if_empty);

#define INSERT(inserter, ...)                                                                      \
    do {                                                                                           \
        const struct value inserted[] = {__VA_ARGS__};                                             \
        inserter_add(inserter, inserted, COUNT_OF(inserted));                                      \
    } while (0)

#endif
