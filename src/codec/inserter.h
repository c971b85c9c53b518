/* Creating a database, and adding rows to its tables in batches. Failures go to the database. */
#ifndef CODEC_INSERTER_H
#define CODEC_INSERTER_H

#include "base/arena.h"
#include "base/progress.h"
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

struct value {
    int type; /* SQLITE_INTEGER, SQLITE_FLOAT or SQLITE_TEXT; 0 for NULL */
    int length;
    union {
        int64_t integer;
        double real;
        const char *text;
    } as;
};

#define NULL_VALUE ((struct value){0})

static inline struct value integer_value(int64_t integer) {
    return (struct value){.type = SQLITE_INTEGER, .as.integer = integer};
}

static inline struct value integer_if(bool is_known, int64_t integer) {
    return is_known ? integer_value(integer) : NULL_VALUE;
}

static inline struct value real_value(double real) {
    return (struct value){.type = SQLITE_FLOAT, .as.real = real};
}

/* The text is copied when its row is added. */
static inline struct value text_value(struct text text) {
    return (struct value){SQLITE_TEXT, text.length < INT32_MAX ? (int)text.length : INT32_MAX,
                          .as.text = text.bytes};
}

enum {
    INSERTER_MOST_VALUES = 960 /* older SQLite binds no more than 999 */
};

/* Set the first four members and zero the rest. The table is created with its first row. */
struct inserter {
    struct database *database;
    const struct opscope_progress *progress;
    const char *table;
    const char *columns; /* such as "id INTEGER, name TEXT" */
    sqlite3_stmt *full_batch;
    size_t width, count;
    uint64_t batches;
    struct arena texts;
    struct value values[INSERTER_MOST_VALUES], bound[INSERTER_MOST_VALUES];
};

void inserter_add(struct inserter *inserter, const struct value *row, size_t width);
/* With `even_if_empty`, the table is created all the same. */
void inserter_finish(struct inserter *inserter, bool even_if_empty);

#define INSERT(inserter, ...)                                                                      \
    do {                                                                                           \
        const struct value inserted[] = {__VA_ARGS__};                                             \
        inserter_add(inserter, inserted, COUNT_OF(inserted));                                      \
    } while (0)

#endif
