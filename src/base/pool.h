/* Interned byte strings, numbered from 0 in order of arrival. Zero-initialise it. */
#ifndef BASE_POOL_H
#define BASE_POOL_H

#include "base/arena.h"
#include "base/buffer.h"
#include "base/hash.h"

struct pool_slot {
    uint32_t hash;
    uint32_t id_plus_one; /* 0 in an empty slot */
};

struct pool {
    ARRAY(struct text) texts; /* terminated, and stable until the pool is freed */
    struct arena arena;
    struct pool_slot *slots;
    size_t slot_count; /* 0 or a power of two */
};

/* NO_ROW if there is no memory. */
uint32_t pool_intern(struct pool *pool, const void *bytes, size_t length);
void pool_free(struct pool *pool);

/* The key's slot, or the empty one where it belongs. The pool has slots. */
static inline __attribute__((always_inline)) struct pool_slot *
pool_search(const struct pool *pool, const void *bytes, size_t length, uint32_t hash) {
    size_t mask = pool->slot_count - 1;
    for (size_t at = hash & mask;; at = (at + 1) & mask) {
        struct pool_slot *slot = &pool->slots[at];
        if (!slot->id_plus_one)
            return slot;
        if (slot->hash != hash)
            continue;
        struct text known = pool->texts.items[slot->id_plus_one - 1];
        if (known.length == length && memcmp(known.bytes, bytes, length) == 0)
            return slot;
    }
}

/* NO_ROW if absent. Inlined, it needs no loop and no call for a key of constant size. */
static inline __attribute__((always_inline)) uint32_t pool_find(const struct pool *pool,
                                                                const void *bytes, size_t length) {
    if (!pool->slot_count)
        return NO_ROW;
    return pool_search(pool, bytes, length, (uint32_t)hash_bytes(bytes, length))->id_plus_one - 1;
}

#endif
