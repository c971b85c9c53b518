/* Replacing the results in a folder only once all the new ones are complete. */
#ifndef WRITE_STAGING_H
#define WRITE_STAGING_H

#include "base/file.h"

struct staging {
    const char *folder; /* the caller's */
    char *hidden;       /* the folder inside it in which the new files wait */
    struct paths staged, absent;
};

/* Close it even if this fails. */
opscope_error *staging_open(struct staging *staging, const char *folder);
/* Gives the path to write the file to, which lasts until the staging is closed. */
opscope_error *staging_add(struct staging *staging, const char *name, const char **path);
/* The new results have no such file, so one that we wrote earlier would mislead. */
opscope_error *staging_note_absent(struct staging *staging, const char *name);
/* Moves the files in, and then writes analyse.done. If the new results are `partial`, nothing is
 * deleted, and a vendor's files that they replace are kept in earlier/. If their input
 * `is_damaged`, so are those that we made from a whole one. What is in earlier/ is never replaced.
 */
opscope_error *staging_publish(struct staging *staging, bool partial, bool is_damaged);
/* Discards what has not been published. */
void staging_close(struct staging *staging);

#endif
