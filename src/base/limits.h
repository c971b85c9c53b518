/* Limits on what a profile may hold, so that a damaged or hostile one is refused quickly. Each is
 * far above what real profiles need, and an environment variable changes it. */
#ifndef BASE_LIMITS_H
#define BASE_LIMITS_H

#include "base/error.h"

enum limit {
    LIMIT_NONE,
    LIMIT_NESTING,      /* levels of JSON arrays and objects */
    LIMIT_STRING,       /* bytes of a name, a cell, an event or another JSON value */
    LIMIT_THREADS,      /* threads and device streams together */
    LIMIT_DEVICES,      /* much of the analysis is done once for each */
    LIMIT_DECOMPRESSED, /* bytes of one file; see limits_allow_expansion() */
    LIMIT_COUNT,
};

/* The code of every refusal. Unlike damage, it is never salvaged. */
#define ERROR_PAST_LIMIT EOVERFLOW

/* A whole number, times a power of 1024 if K, M, G or T follows. 0 for any other text. */
uint64_t limits_read_amount(const char *text);

/* Reading a profile starts with this. Any thread may call any of these. */
opscope_error *limits_read_environment(void);
uint64_t limit_of(enum limit limit);
/* Unless its variable is set, that limit does not stop a file that expands as real ones do. */
bool limits_allow_expansion(uint64_t compressed, uint64_t decompressed);
ERROR_MAKER opscope_error *limit_error(enum limit limit, const char *path);

#endif
