/* Replacing the results in a folder only once all the new ones are complete. */
#ifndef WRITE_STAGING_H
#define WRITE_STAGING_H

#include "base/file.h"

struct staging {
    const char *folder; /* the caller's */
    char *hidden;       /* the folder inside it in which the new files wait */
    int lock;           /* while it is held, no other run takes `hidden` for a dead one's */
    struct paths staged, absent;
};

/* Also clears away what killed runs left in the folder. Close it even if this fails. */
opscope_error *staging_open(struct staging *staging, const char *folder);
/* Gives the path to write the file to, which lasts until the staging is closed. */
opscope_error *staging_add(struct staging *staging, const char *name, const char **path);
/* The new results have no such file, so one from earlier ones would mislead. */
opscope_error *staging_note_absent(struct staging *staging, const char *name);

enum staging_flags {
    STAGING_KEEPS_ABSENT = 1,
    /* Earlier files go to earlier/ and are not deleted. What is there is never replaced. */
    STAGING_KEEPS_EARLIER = 2,
};

/* Moves all earlier files out, and then the new ones in, so the folder never holds some of each.
 * The file that was added last goes first and comes last. A failure puts everything back. */
opscope_error *staging_publish(struct staging *staging, unsigned flags);
/* Discards what has not been published. */
void staging_close(struct staging *staging);

#endif
