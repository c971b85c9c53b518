/* The named counters of all that was lost or odd in a profile. */
#ifndef MODEL_HEALTH_H
#define MODEL_HEALTH_H

#include "base/buffer.h"

/* In a table set, it also shows that opscope wrote it. */
#define HEALTH_FILE "opscope_health.json"
#define HEALTH_DECODER_KEY "cann_decoder"

enum health_counter {
    HEALTH_DROPPED_EVENTS,
    HEALTH_DAMAGED_PARTS,
    HEALTH_UNFINISHED_CAPTURES,
    HEALTH_OPEN_RANGES,
    HEALTH_REPAIRED_TEXTS,
    HEALTH_REPAIRED_QUOTES,
    HEALTH_REPAIRED_SYNTAX,
    HEALTH_CUT_OFF_FILES,
    HEALTH_IMPOSSIBLE_TIMES,
    HEALTH_UNLINKED_KERNELS,
    HEALTH_LAUNCHES_WITHOUT_KERNELS,
    HEALTH_UNDESCRIBED_KERNELS,
    HEALTH_HALF_LOGGED_TASKS,
    HEALTH_LOST_WRAPS,
    HEALTH_UNMATCHED_COUNTERS,
    HEALTH_UNKNOWN_RECORDS,
    HEALTH_UNDECODED_STREAMS,
    HEALTH_UNCONFIRMED_KINDS,
    HEALTH_DECODER_DIFFERENCES,
    HEALTH_LOST_DEVICE_RECORDS,
    HEALTH_DEVICE_PROBLEMS,
    HEALTH_CUT_RANGES,
    HEALTH_MISSING_STACKS,
    HEALTH_SUSPENDED_RANGES,
    HEALTH_COUNT,
};

struct health_description {
    const char *name;
    const char *meaning, *meaning_of_one; /* they follow the count */
};

extern const struct health_description health_descriptions[HEALTH_COUNT];

static inline const char *health_meaning(size_t counter, uint64_t count) {
    return plural(count, health_descriptions[counter].meaning_of_one,
                  health_descriptions[counter].meaning);
}

/* What a table set of ours says of the input that it was made from. */
struct stated_health {
    bool is_stated;
    uint64_t counts[HEALTH_COUNT];
    char decoder[16], unconfirmed[512]; /* as in struct run */
};

/* From the folder's HEALTH_FILE. The folder may be NULL. */
struct stated_health health_read_stated(const char *folder);
/* One member of that file's object, without quotes. */
void health_take_stated(struct stated_health *health, struct text key, struct text value);

static inline bool health_shows_damage(const uint64_t counts[HEALTH_COUNT]) {
    return counts[HEALTH_DAMAGED_PARTS] || counts[HEALTH_CUT_OFF_FILES];
}

#endif
