/* Copying some rows of a model's tables to another model, as the declarations direct. */
#ifndef MODEL_ROW_MAP_H
#define MODEL_ROW_MAP_H

#include "model/table.h"

/* Where the rows of one table go. */
struct row_map {
    const struct table *table;
    uint32_t *new_rows; /* by old row; NO_ROW for those that are left out */
    uint32_t *targets;  /* if set, references go by this instead; it is freed with the maps */
    size_t old_count;
    size_t first, end; /* of the new rows */
};

/* Zero-initialise it. */
struct row_maps {
    struct row_map items[TABLE_MOST_ARRAYS];
    size_t count;
};

/* Its `new_rows` are 0. False if there is no memory. */
bool row_maps_add(struct row_maps *maps, const struct table *table, const struct model *from);
/* NULL if the table has none. */
struct row_map *row_maps_find(struct row_maps *maps, const struct table *table);
void row_maps_free(struct row_maps *maps);

/* Leaves out the rows that refer to a row which another table leaves out. */
void row_map_drop_orphans(struct row_maps *maps, struct row_map *map, const struct model *from);
/* Numbers the rows that stay from `first` on. */
void row_map_number(struct row_map *map, size_t first);
/* Copies them into those arrays of the table that `to` has, which have just the room for them, and
 * renumbers their references. */
void row_map_copy(struct row_maps *maps, const struct row_map *map, const struct model *from,
                  struct model *to);

#endif
