/* The names that the members of a task's detail have among its arguments in a Chrome trace:
 * Kineto's where it has one, else the table set's. */
#ifndef MODEL_DETAIL_KEYS_H
#define MODEL_DETAIL_KEYS_H

#include "model/tasks.h"

struct detail_key {
    const char *name;
    size_t offset;
    bool is_number;
};

enum {
    DETAIL_KEY_COUNT = 23
};

extern const struct detail_key detail_keys[DETAIL_KEY_COUNT];

static inline uint32_t *detail_member(struct task_detail *detail, size_t key) {
    return (uint32_t *)((char *)detail + detail_keys[key].offset);
}

#endif
