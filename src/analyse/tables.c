#include "analyse/tables.h"

#include <stdlib.h>

static void free_rows(struct item_list *rows) {
    free(rows->items);
    arena_free(&rows->arena);
}

void *item_list_hand_over(struct item_list rows, bool is_made) {
    struct item_list *kept = is_made ? malloc(sizeof *kept) : NULL;
    if (kept)
        *kept = rows;
    else
        free_rows(&rows);
    return kept;
}

void item_list_release(void *rows) {
    if (rows)
        free_rows(rows);
    free(rows);
}
