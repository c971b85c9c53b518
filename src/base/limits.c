#include "base/limits.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum {
    /* Traces expand 10 to 100 times, and a run of one byte over 1000 times. */
    PLAUSIBLE_EXPANSION = 500
};

static const struct {
    const char *variable, *what;
    uint64_t usual, most;
} limits[LIMIT_COUNT] = {
    /* JSON is checked by recursion, and SQLite holds no longer strings. */
    [LIMIT_NESTING] = {"OPSCOPE_MAX_NESTING", "levels of nesting in JSON", 256, 4096},
    [LIMIT_STRING] = {"OPSCOPE_MAX_STRING_BYTES", "bytes in one string or event", 128 << 20,
                      1000000000},
    [LIMIT_THREADS] = {"OPSCOPE_MAX_THREADS", "threads and streams", 1 << 18, INT32_MAX},
    [LIMIT_DEVICES] = {"OPSCOPE_MAX_DEVICES", "devices", 1024, INT32_MAX},
    [LIMIT_DECOMPRESSED] = {"OPSCOPE_MAX_DECOMPRESSED_BYTES", "bytes once it is decompressed",
                            256 << 20, INT64_MAX},
};

/* 0 where the variable is not set. */
static _Atomic uint64_t chosen[LIMIT_COUNT];

uint64_t limits_read_amount(const char *text) {
    static const char suffixes[] = "KMGT";
    char *end;
    uint64_t number = strtoull(text, &end, 10);
    const char *suffix = *end && !end[1] ? strchr(suffixes, *end) : NULL;
    int shift = suffix ? 10 * (int)(suffix - suffixes + 1) : 0;
    return (*end && !suffix) || number > UINT64_MAX >> shift ? 0 : number << shift;
}

opscope_error *limits_read_environment(void) {
    for (int limit = LIMIT_NONE + 1; limit < LIMIT_COUNT; limit++) {
        const char *text = getenv(limits[limit].variable);
        uint64_t value = text ? limits_read_amount(text) : 0;
        if (text && *text && (!value || value > limits[limit].most))
            return error_new(EINVAL,
                             "%s is '%s'; set it to a whole number from 1 to %" PRIu64
                             ", which may end in K, M, G or T",
                             limits[limit].variable, text, limits[limit].most);
        chosen[limit] = value;
    }
    return NULL;
}

uint64_t limit_of(enum limit limit) {
    uint64_t value = atomic_load_explicit(&chosen[limit], memory_order_relaxed);
    return value ? value : limits[limit].usual;
}

bool limits_allow_expansion(uint64_t compressed, uint64_t decompressed) {
    return decompressed <= limit_of(LIMIT_DECOMPRESSED) ||
           (!chosen[LIMIT_DECOMPRESSED] && decompressed / PLAUSIBLE_EXPANSION < compressed);
}

opscope_error *limit_error(enum limit limit, const char *path) {
    return error_new(ERROR_PAST_LIMIT,
                     "%s is past the limit of %" PRIu64 " %s; if you trust it, set %s higher", path,
                     limit_of(limit), limits[limit].what, limits[limit].variable);
}
