/* What the parts of ascend_pytorch_profiler.db share. */
#ifndef WRITE_ASCEND_DATABASE_MAIN_H
#define WRITE_ASCEND_DATABASE_MAIN_H

#include "codec/inserter.h"
#include "codec/json_read.h"
#include "write/ascend/ascend.h"

/* CANN's value for an id that does not apply. */
#define NO_ID UINT32_MAX

enum {
    FILES_DIFFER_NS = 250 /* in the start of one task */
};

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
/* The same, with N/A for the empty text. */
struct value main_known(struct main_database *output, uint32_t text);
struct value main_number_or(const struct main_database *output, uint32_t text, int64_t number);
/* Writes a table of an enumeration, unless it is there. */
void main_add_codes(struct main_database *output, const char *table, const struct cann_code *codes);

/* The model's other event in that row, held in `scratch`, if its JSON has `sign`; else absent. */
struct json_value main_event(const struct model *model, size_t row, const char *sign,
                             struct buffer *scratch);

/* The rows of the tasks that another of CANN's files could say to start at that time. */
struct task_span {
    uint32_t first, end;
};
struct task_span main_tasks_near(const struct model *model, int64_t time);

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
void main_add_collectives(struct main_database *output);
void main_add_samples(struct main_database *output);

#endif
