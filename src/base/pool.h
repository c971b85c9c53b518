/* Interned byte strings, numbered from 0 in order of arrival. Zero-initialise it. */
#ifndef BASE_POOL_H
#define BASE_POOL_H

#include "base/arena.h"
#include "base/buffer.h"

struct pool {
    ARRAY(struct text) texts; /* terminated, and stable until the pool is freed */
    struct arena arena;
    struct pool_slot *slots;
    size_t slot_count; /* 0 or a power of two */
};

/* NO_ROW if there is no memory. */
uint32_t pool_intern(struct pool *pool, const void *bytes, size_t length);
/* NO_ROW if absent. */
uint32_t pool_find(const struct pool *pool, const void *bytes, size_t length);
void pool_free(struct pool *pool);

#endif
