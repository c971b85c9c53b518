/* The files that msprof makes from the raw data in a PROF_* folder, and can make again. */
#ifndef READ_ASCEND_DERIVED_H
#define READ_ASCEND_DERIVED_H

#include "base/file.h"
#include "base/progress.h"

/* Of an entry of that folder, or of its host or device_*. */
bool derived_has_name(const char *name);
/* Whether there are any that were not registered, or have been edited. msprof might replace them.
 */
bool derived_has_foreign_files(const char *cann);
/* Lists them all in the folder's manifest, after opscope has run msprof there under its lock. */
opscope_error *derived_register(const char *cann);
/* Removes those that were registered and are unchanged, from each PROF_* folder of an analysed
 * capture that still has its raw data. */
opscope_error *derived_remove(const char *capture, const struct opscope_progress *progress);

#endif
