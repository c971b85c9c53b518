#include "analyse/tables.h"

#include <stdlib.h>

static void free_rows(struct rows *rows) {
    free(rows->items);
    arena_free(&rows->arena);
}

void *rows_hand_over(struct rows rows, bool is_made) {
    struct rows *kept = is_made ? malloc(sizeof *kept) : NULL;
    if (kept)
        *kept = rows;
    else
        free_rows(&rows);
    return kept;
}

void rows_release(void *rows) {
    if (rows)
        free_rows(rows);
    free(rows);
}
