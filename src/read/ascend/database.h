/* What the readers of a capture's databases share. */
#ifndef READ_ASCEND_DATABASE_H
#define READ_ASCEND_DATABASE_H

#include "codec/database.h"
#include "read/ascend/ascend.h"

struct database_reader {
    struct ascend *capture;
    struct model *model;
    struct database database;
    struct map strings; /* from STRING_IDS to the model's texts */
    unsigned sides;
};

/* The text that a column refers to; empty for NULL and for an id that has no row. */
static inline uint32_t string_at(const struct database_reader *reader, sqlite3_stmt *row,
                                 int column) {
    uint32_t text = map_get(&reader->strings, (uint64_t)database_integer_or(row, column, -1), 0);
    return text == NO_ROW ? 0 : text;
}

static inline uint32_t thread_at(struct database_reader *reader, sqlite3_stmt *row, int column) {
    uint64_t both = (uint64_t)sqlite3_column_int64(row, column);
    return builder_thread(&reader->capture->builder, (uint32_t)(both >> 32), (uint32_t)both);
}

static inline bool has_table(struct database_reader *reader, const char *table) {
    return database_has_table(&reader->database, table);
}

static inline struct text string_text(const struct database_reader *reader, sqlite3_stmt *row,
                                      int column) {
    return model_text(reader->model, string_at(reader, row, column));
}

/* The column's own value, as a text of the model. */
static inline uint32_t cell_at(struct model *model, sqlite3_stmt *row, int column) {
    return model_intern(model, database_text(row, column));
}

static inline void copy_query_row(struct vendor_table *table, sqlite3_stmt *row) {
    for (int column = 0; column < sqlite3_column_count(row); column++)
        vendor_table_add_cell(table, database_text(row, column));
    vendor_table_end_row(table);
}

struct database_reader database_reader_open(struct ascend *capture, const char *path,
                                            unsigned sides);
/* A failure becomes a warning that says what was `lost`. */
opscope_error *database_reader_close(struct database_reader *reader, const char *lost);

void database_read_strings(struct database_reader *reader);
void database_read_tasks(struct database_reader *reader);
void database_read_memory(struct database_reader *reader);

#endif
