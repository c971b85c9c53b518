/* Releasing a local variable wherever its scope is left. Initialise it where it is declared.
 *
 * clang-tidy 14 takes such a variable for a leak if it sees the call of malloc() or strdup(). */
#ifndef BASE_CLEANUP_H
#define BASE_CLEANUP_H

#include <stdlib.h>

/* `release` gets the variable's address. */
#define CLEANUP(release) __attribute__((cleanup(release)))
/* For a pointer, or an ARRAY. */
#define AUTO_FREE CLEANUP(free_pointer_at)

static inline void free_pointer_at(const void *variable) {
    free(*(void *const *)variable);
}

#endif
