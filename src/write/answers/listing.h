/* Members of an answer's JSON from a table's declaration. A column `x_ns` becomes `x_us`. */
#ifndef WRITE_ANSWERS_LISTING_H
#define WRITE_ANSWERS_LISTING_H

#include "analyse/answers/totals.h"
#include "write/answers/answers.h"
#include "write/answers/members.h"

/* The rows of an ARRAY, and any other members of `struct item_list`. */
#define ITEMS_OF(array, ...)                                                                       \
    ((struct item_list){.items = (array).items, .count = (array).count, __VA_ARGS__})

/* An array of the first `most` rows as objects, and then what listing_add_columns() adds. */
void listing_add_json(struct buffer *out, const struct listing *listing, struct item_list rows,
                      size_t most, const struct answer_style *style);
/* The cells of one row, as members of the object that is open. */
void listing_add_row(struct buffer *out, const struct listing *listing, struct item_list row,
                     const struct answer_style *style);
/* In a report, the member KEY_table, from which the page draws the table. */
void listing_add_columns(struct buffer *out, const struct listing *listing,
                         const struct answer_style *style);
/* `counts` are those of all rows in the tables of totals. */
void listing_add_left_out(struct buffer *out, const size_t counts[TOTALS_COUNT], size_t most);

#endif
