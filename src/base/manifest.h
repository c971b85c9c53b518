/* The list of the files that opscope wrote in a folder, by which it tells them from other people's.
 * A manifest that is lost or not understood only makes opscope keep more. */
#ifndef BASE_MANIFEST_H
#define BASE_MANIFEST_H

#include "base/file.h"

#include <limits.h>

#define MANIFEST_FILE ".opscope_manifest"
#define EARLIER_FOLDER "earlier"

struct manifest_entry {
    char *name;     /* its path below the folder */
    uint64_t input; /* stands for what it was made from */
    uint64_t stamp; /* changes when the file is edited */
};

struct manifest {
    ARRAY(struct manifest_entry) entries;
    bool exists; /* it was read from a file */
};

/* Free it even if this fails. A folder without one gives an empty manifest. */
opscope_error *manifest_read(struct manifest *manifest, const char *folder);
opscope_error *manifest_write(const struct manifest *manifest, const char *path);
void manifest_free(struct manifest *manifest);

/* NULL if it is not listed. */
const struct manifest_entry *manifest_find(const struct manifest *manifest, const char *name);
/* Lists the file that is now at `path`, in place of an entry of that name. */
opscope_error *manifest_add(struct manifest *manifest, const char *name, const char *path,
                            uint64_t input);
void manifest_remove(struct manifest *manifest, const char *name);
/* Whether the file at `path` is still as it was listed. `entry` may be NULL. */
bool manifest_is_unchanged(const struct manifest_entry *entry, const char *path);

/* Creates a new folder for files that are in the way in `folder`: earlier, then earlier/2, and so
 * on. So nothing that has been kept is ever replaced. */
opscope_error *earlier_folder_create(const char *folder, char path[PATH_MAX]);

#endif
