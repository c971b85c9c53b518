/* Telling the caller how far long work has come. */
#ifndef BASE_PROGRESS_H
#define BASE_PROGRESS_H

#include "base/error.h"

#include <opscope/profile.h>

static inline opscope_error *progress_report(const struct opscope_progress *progress,
                                             const char *stage, uint64_t done, uint64_t total) {
    if (progress && progress->report && !progress->report(progress->context, stage, done, total))
        return error_new(ECANCELED, "interrupted");
    return NULL;
}

#endif
