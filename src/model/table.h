/* How a table is declared. Whatever is the same for all tables follows from the declarations. */
#ifndef MODEL_TABLE_H
#define MODEL_TABLE_H

#include "base/value.h"
#include "model/model.h"

/* What cells are read from. It serves one thread. Zero the rest, and free `scratch`. */
struct view {
    const struct model *model;
    void *derived;         /* what the table's `derive` has made */
    int64_t rank;          /* of the processes whose rank the model does not tell */
    struct buffer scratch; /* holds a computed text until the next cell is read */
};

/* An array, by the place of its pointer in the model or in what `derive` makes. */
struct array_place {
    uint32_t pointer, item_size;
};

enum time_role {
    NO_TIME,
    TIME_START, /* or the only time of its row */
    TIME_END,
};

/* A column is stored, computed, or a path. With none of these it is NULL in every row. */
struct column {
    const char *name;
    const char *meaning; /* one sentence; NULL if users do not see the column */
    const char *unit;
    const struct table *refers; /* its values are rows of that table; NO_ROW is NULL */
    enum value_type type;
    enum time_role time;

    /* Stored. The array may be NULL, and then so are the cells. */
    struct array_place array;
    uint16_t offset;
    uint8_t size;
    bool is_signed;
    bool is_indirect;   /* the item starts with a pointer, and `offset` counts from there */
    bool is_text_id;    /* the empty text is NULL; a column of integers reads the text as one */
    bool is_optional;   /* a negative number is NULL */
    bool is_derived;    /* a pass makes its array, so readers neither grow nor sort that */
    bool is_packed;     /* it holds ids of the model's packed JSON */
    bool is_for_report; /* no JSON but the report's has it */
    bool is_json;       /* an answer's JSON has its text as a value, and not as a string */
    const char *title;  /* its heading in the report; NULL if that does not show it */

    struct value (*compute)(struct view *view, size_t row);
    const char *const *names; /* the texts for the numbers that are stored or computed */

    /* Columns joined by dots, each but the last of which refers to the table of the next. The last
     * gives the type, the unit, and the meaning if this one's is empty. */
    const char *path;
};

struct table {
    const char *name;
    const char *meaning; /* NULL if users do not see the table */
    const struct column *columns;
    size_t column_count;
    struct array_place items; /* of its structs, if it has any */
    uint32_t count;           /* the place of its number of rows, unless it has `count_rows` */
    size_t (*count_rows)(const struct view *view);
    bool (*shows)(struct view *view, size_t row); /* NULL if users see every row */
    /* For a table that is made when it is first asked for. Tables with the same function share its
     * result, which is NULL if there is no memory. */
    void *(*derive)(const struct model *model);
    void (*release)(void *derived);
};

/* These give the members of a declaration. Its file defines OWNER as the type that has the arrays.
 */
#define OWNED(member) (((OWNER *)0)->member)
#define ARRAY_PLACE(pointer)                                                                       \
    { offsetof(OWNER, pointer), sizeof *OWNED(pointer) }
/* NOLINTNEXTLINE(bugprone-macro-parentheses): offsetof takes no parentheses */
#define ROWS(array) .items = ARRAY_PLACE(array.items), .count = offsetof(OWNER, array.count)
#define COLUMNS(list) .columns = (list), .column_count = COUNT_OF(list)
#define SIZED_AS(cell)                                                                             \
    .size = sizeof(cell),                                                                          \
    .is_signed = _Generic((cell), int64_t : 1, int32_t : 1, int16_t : 1, default : 0)
/* A member of the structs at `pointer`, and an array of its own. */
#define MEMBER(pointer, member)                                                                    \
    .array = ARRAY_PLACE(pointer), .offset = offsetof(__typeof__(*OWNED(pointer)), member),        \
    SIZED_AS(OWNED(pointer)->member)
#define OWN_ARRAY(pointer) .array = ARRAY_PLACE(pointer), SIZED_AS(*OWNED(pointer))

#define AS_INTEGER .type = VALUE_INTEGER
#define AS_REAL .type = VALUE_REAL
#define AS_TEXT .type = VALUE_TEXT
#define AS_TEXT_ID AS_TEXT, .is_text_id = true
#define AS_NS AS_INTEGER, .unit = "ns"
#define AS_BYTES AS_INTEGER, .unit = "bytes"
#define AS_START AS_NS, .time = TIME_START
#define AS_END AS_NS, .time = TIME_END
#define AS_ROW_OF(table) AS_INTEGER, .refers = &(table)
#define ID_COLUMN(table)                                                                           \
    {                                                                                              \
        "id", "The row's number, which no other rank's row has.", AS_ROW_OF(table),                \
            .compute = table_own_row                                                               \
    }
#define RANK_COLUMN(...)                                                                           \
    { "rank", "The rank of the process; 0 if the profile names none.", __VA_ARGS__ }
/* For the rows that belong to no one process. */
#define PROFILE_RANK_COLUMN                                                                        \
    {                                                                                              \
        "rank", "The rank; NULL if one file holds several, and the row is about all of them.",     \
            AS_INTEGER, .compute = table_profile_rank                                              \
    }

struct value table_own_row(struct view *view, size_t row);
struct value table_profile_rank(struct view *view, size_t row);

#define FOR_EACH_COLUMN(column, table)                                                             \
    for (const struct column *(column) = (table)->columns;                                         \
         (column) && (column) < (table)->columns + (table)->column_count; (column)++)

size_t table_count_rows(const struct table *table, const struct view *view);
/* NULL if it has none of that name. */
const struct column *table_find_column(const struct table *table, struct text name);

enum {
    TABLE_MOST_ARRAYS = 32,
    LONGEST_PATH = 5,
    MOST_SHOWN_COLUMNS = 64,
};

/* Lists the arrays that hold its rows, each once, and returns how many there are. */
size_t table_arrays(const struct table *table, bool with_derived,
                    struct array_place arrays[TABLE_MOST_ARRAYS]);
void table_free(const struct table *table, void *owner);

/* The address of the array's pointer. */
static inline void **array_in(const void *owner, struct array_place array) {
    return (void **)((char *)owner + array.pointer);
}

/* Where a stored column has that row's cell. Its array is there. */
static inline void *column_cell(const struct column *column, const void *owner, size_t row) {
    char *item = (char *)*array_in(owner, column->array) + row * column->array.item_size;
    return (column->is_indirect ? *(char **)item : item) + column->offset;
}

/* A column, with its path looked up. */
struct accessor {
    const struct column *column, *leaf;
    const struct column *hops[LONGEST_PATH];
    size_t hop_count;
    bool starts_in_derived;
};

struct accessor table_accessor(const struct table *table, const struct column *column);
/* Its own, or else that of the column that its path leads to. */
const char *column_meaning(const struct table *table, const struct column *column);
/* A text is valid until the view's next cell is read. A lack of memory sets `scratch.failed`. */
struct value accessor_read(const struct accessor *accessor, struct view *view, size_t row);

#endif
