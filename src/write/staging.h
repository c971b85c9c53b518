/* Replacing the results in a folder only once all the new ones are complete, and deleting only what
 * opscope wrote there from the same input. */
#ifndef WRITE_STAGING_H
#define WRITE_STAGING_H

#include "base/lock.h"
#include "base/manifest.h"

struct staging {
    const char *folder; /* the caller's */
    char *hidden;       /* the folder inside it in which the new files wait */
    int lock;           /* while it is held, no other run takes `hidden` for a dead one's */
    int folder_lock;
    struct manifest manifest; /* of the folder, once it is locked */
    struct paths staged, absent;
    char *notice; /* after publishing: a sentence on the files that were kept, or NULL */
};

#define STAGING_CLOSED ((struct staging){.lock = NO_LOCK, .folder_lock = NO_LOCK})

/* Also clears away what killed runs left in the folder. Close it even if this fails. */
opscope_error *staging_open(struct staging *staging, const char *folder);
/* Gives the path to write the file to, which lasts until the staging is closed. */
opscope_error *staging_add(struct staging *staging, const char *name, const char **path);
/* Waits until no other run reads or replaces the folder's files, and reads its manifest. */
opscope_error *staging_lock(struct staging *staging, const struct opscope_progress *progress);
/* The new results have no such file, so one from earlier ones would mislead. */
opscope_error *staging_note_absent(struct staging *staging, const char *name);

/* Moves all earlier files out, and then the new ones in, so the folder never holds some of each.
 * The file that was added last goes first and comes last. A failure puts everything back.
 * Earlier files go to earlier/ unless the manifest has them, unchanged, from this `input`. It
 * needs the lock, and gives it up. */
opscope_error *staging_publish(struct staging *staging, uint64_t input);
/* Discards what has not been published. */
void staging_close(struct staging *staging);

#endif
