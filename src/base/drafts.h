/* The hidden files and folders in which results wait until they are whole. */
#ifndef BASE_DRAFTS_H
#define BASE_DRAFTS_H

#include <stdbool.h>

#define DRAFT_PREFIX ".opscope-"
#define DRAFT_SUFFIX ".tmp"     /* of a file */
#define DRAFT_LOCK_FILE ".lock" /* in a folder */

/* Marks a draft as in use until the descriptor is closed. False if it is in use already, or the
 * file system has no locks. */
bool draft_lock(int fd);

/* Removes the drafts that this user's killed processes left in the folder. It never fails. */
void drafts_remove_abandoned(const char *folder);

#endif
