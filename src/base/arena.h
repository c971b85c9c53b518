/* Memory that is freed all at once, and never moves. */
#ifndef BASE_ARENA_H
#define BASE_ARENA_H

#include <stddef.h>

struct arena {
    struct arena_block *newest;
    size_t used, capacity; /* of the newest block */
};

/* Aligned to 8 bytes. NULL if there is no memory. */
void *arena_allocate(struct arena *arena, size_t size);
/* The copy has a terminator. */
char *arena_copy(struct arena *arena, const void *bytes, size_t length);
void arena_free(struct arena *arena);

#endif
