/* The files that a profile was read from. */
#ifndef MODEL_ORIGIN_H
#define MODEL_ORIGIN_H

#include "base/file.h"

/* Zero-initialise it. Its paths are absolute. */
struct origin {
    struct paths files;
    struct paths result_folders; /* the table sets among them */
    /* These change with the files. The second is of those table sets, and the first of the rest. */
    uint64_t hash, results_hash;
};

/* Fails with EINVAL if writing `path` would replace one of the files, under any name. */
opscope_error *origin_check_output(const struct origin *origin, const char *path);
bool origin_has_results_in(const struct origin *origin, const char *folder);
/* Stands for the input in the manifest of `folder`. */
uint64_t origin_id(const struct origin *origin, const char *folder);
void origin_free(struct origin *origin);

#endif
