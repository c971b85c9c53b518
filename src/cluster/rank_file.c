/* A profile's summary as JSON: for each of its ranks, an object of tables whose rows are arrays. */
#include "cluster/rank.h"
#include "codec/json.h"
#include "codec/json_read.h"

#include <inttypes.h>
#include <stdlib.h>

/* Raise it when a row or its meaning changes. */
#define LAYOUT "1"

struct layout {
    const char *key;
    size_t texts, cells;
};

#define LAYOUT_OF(key, type, texts)                                                                \
    (struct layout) {                                                                              \
        key, texts, sizeof(type) / sizeof(int64_t)                                                 \
    }

/* X(member, how many of its cells are texts) */
#define RANK_ROWS(X) X(facts, 4) X(whole, 0)
#define RANK_TABLES(X) X(steps, 0) X(collectives, 2) X(operators, 1) X(links, 2) X(health, 1)

void rank_free(struct rank *rank) {
#define FREE_TABLE(member, texts) free(rank->member.items);
    RANK_TABLES(FREE_TABLE)
}

void rank_file_open(struct buffer *out, struct fingerprint fingerprint) {
    buffer_printf(out,
                  "{\"rank_summary\":\"" OPSCOPE_VERSION "/" LAYOUT "/%016" PRIx64 "\",\"ranks\":[",
                  fingerprint.hash);
}

static void add_table(struct buffer *out, struct layout layout, const void *rows, size_t count,
                      const struct pool *texts) {
    const int64_t *cell = rows;
    buffer_printf(out, "\n\"%s\":[", layout.key);
    for (size_t row = 0; row < count; row++) {
        buffer_add_string(out, row ? ",[" : "[");
        for (size_t at = 0; at < layout.cells; at++, cell++) {
            if (at < layout.texts)
                json_add_string(out, texts->texts.items[*cell]);
            else
                number_add_integer(out, *cell);
            buffer_add_char(out, at + 1 < layout.cells ? ',' : ']');
        }
    }
    buffer_add_string(out, "],");
}

void rank_file_add(struct buffer *out, const struct rank *rank, const struct pool *texts) {
    buffer_add_string(out, text_ends_with(buffer_text(out), "[") ? "{" : ",{");
#define ADD_ROW(member, count)                                                                     \
    add_table(out, LAYOUT_OF(#member, rank->member, count), &rank->member, 1, texts);
#define ADD_TABLE(member, text_count)                                                              \
    add_table(out, LAYOUT_OF(#member, *rank->member.items, text_count), rank->member.items,        \
              rank->member.count, texts);
    RANK_ROWS(ADD_ROW)
    RANK_TABLES(ADD_TABLE)
    if (!out->failed)
        out->bytes[out->length - 1] = '}';
}

void rank_file_close(struct buffer *out) {
    buffer_add_string(out, "]}\n");
}

bool rank_file_is_current(struct text file, struct fingerprint fingerprint) {
    struct buffer opening = {0};
    rank_file_open(&opening, fingerprint);
    bool is_current = !opening.failed && file.length > opening.length &&
                      memcmp(file.bytes, opening.bytes, opening.length) == 0 && json_is_valid(file);
    buffer_free(&opening);
    return is_current;
}

struct loading {
    struct pool *texts;
    struct buffer scratch;
    bool failed;
};

static size_t count_rows(struct json_value table) {
    size_t count = 0;
    FOR_EACH_ITEM (row, table)
        count++;
    return count;
}

/* `rows` are zeroed, and cells that the file lacks stay so. */
static void read_rows(struct loading *loading, struct layout layout, struct json_value table,
                      void *rows, size_t count) {
    struct json_cursor rest = json_items(table);
    struct json_value row, value;
    for (int64_t *cells = rows; count-- && json_next_item(&rest, &row); cells += layout.cells) {
        struct json_cursor values = json_items(row);
        for (size_t at = 0; at < layout.cells && json_next_item(&values, &value); at++) {
            if (at >= layout.texts) {
                json_integer(value, &cells[at]);
                continue;
            }
            struct text text = json_text(value, &loading->scratch);
            uint32_t id = pool_intern(loading->texts, text.bytes, text.length);
            loading->failed |= id == NO_ROW;
            cells[at] = id == NO_ROW ? 0 : id;
        }
    }
}

static void *read_table(struct loading *loading, struct layout layout, struct json_value table,
                        size_t *count) {
    size_t wanted = count_rows(table);
    void *rows = array_new(wanted, layout.cells * sizeof(int64_t));
    loading->failed |= !rows;
    *count = rows ? wanted : 0;
    read_rows(loading, layout, table, rows, *count);
    return rows;
}

static void read_member(struct loading *loading, struct rank *rank, struct json_member found) {
#define READ_ROW(member, texts)                                                                    \
    if (text_is(found.key, #member))                                                               \
        read_rows(loading, LAYOUT_OF(#member, rank->member, texts), found.value, &rank->member, 1);
#define READ_TABLE(member, texts)                                                                  \
    if (text_is(found.key, #member) && !rank->member.items)                                        \
        rank->member.items = read_table(loading, LAYOUT_OF(#member, *rank->member.items, texts),   \
                                        found.value, &rank->member.count);
    RANK_ROWS(READ_ROW)
    RANK_TABLES(READ_TABLE)
}

bool rank_file_read(struct text file, struct pool *texts, struct ranks *ranks) {
    struct loading loading = {.texts = texts};
    FOR_EACH_ITEM (item, json_get(json_parse(file), "ranks")) {
        struct rank rank = {0};
        FOR_EACH_MEMBER (member, item)
            read_member(&loading, &rank, member);
        if ((uint64_t)rank.facts.step_source >= STEP_SOURCE_COUNT)
            rank.facts.step_source = STEPS_NONE;
        if (loading.failed || !ARRAY_PUSH(*ranks, rank)) {
            loading.failed = true;
            rank_free(&rank);
        }
    }
    loading.failed |= loading.scratch.failed;
    buffer_free(&loading.scratch);
    return !loading.failed;
}
