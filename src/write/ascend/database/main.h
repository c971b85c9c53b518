/* What the parts of ascend_pytorch_profiler.db share. */
#ifndef WRITE_ASCEND_DATABASE_MAIN_H
#define WRITE_ASCEND_DATABASE_MAIN_H

#include "codec/inserter.h"
#include "write/ascend/ascend.h"

struct main_database {
    struct database database;
    const struct model *model;
    const struct opscope_progress *progress;
    struct inserter rows; /* of the table that main_begin() has begun */
    struct buffer scratch;
    /* Our rows of STRING_IDS, which are written last. */
    struct pool strings;
    int64_t first_string;
    uint32_t *string_of_text; /* by text: its row in `strings` plus one, or 0 */
};

#define MAIN_TABLE(output, name, definition)                                                       \
    {                                                                                              \
        .database = &(output)->database, .progress = (output)->progress, .table = (name),          \
        .columns = (definition)                                                                    \
    }

/* Finishes the table before it. A table is created with its first row. */
struct inserter *main_begin(struct main_database *output, const char *table, const char *columns);
/* The same for a table that is not written where the input's database has it: then NULL. */
struct inserter *main_begin_new(struct main_database *output, const char *table,
                                const char *columns);

/* The id in STRING_IDS of any text, and of one of the model's. */
struct value main_string(struct main_database *output, struct text text);
struct value main_text(struct main_database *output, uint32_t text);

static inline struct value main_thread(const struct main_database *output, uint32_t row) {
    const struct thread *thread = &output->model->threads.items[row];
    return integer_value((int64_t)((uint64_t)thread->pid << 32 | thread->tid));
}

/* PYTORCH_API and the tables that it refers to. */
void main_add_framework(struct main_database *output);
void main_add_blocks(struct main_database *output);
void main_add_usage(struct main_database *output);
/* CANN's tables, where the database does not have them yet. */
void main_add_device(struct main_database *output);

#endif
