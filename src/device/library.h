/* Loading vendors' libraries. None is ever unloaded, since they keep threads and callbacks. */
#ifndef DEVICE_LIBRARY_H
#define DEVICE_LIBRARY_H

#include "base/error.h"

struct symbol {
    const char *name;
    size_t offset; /* of its pointer in the caller's table of functions */
    bool is_optional;
};

/* The table's members have the names of the functions. */
#define REQUIRED(table, name)                                                                      \
    { #name, offsetof(struct table, name), false }
#define OPTIONAL(table, name)                                                                      \
    { #name, offsetof(struct table, name), true }

/* $ASCEND_HOME_PATH/lib64/NAME if that exists, else NULL. The caller frees it. */
char *library_in_cann(const char *name);
/* Tries CANN's folder, and then the loader's own search. */
opscope_error *library_open_cann(const char *name, int flags, void **library);
opscope_error *library_bind(void *library, const char *name, const struct symbol *symbols,
                            size_t count, void *table);

#endif
