/* Reading a file in Chrome's trace format event by event, whoever wrote it.
 *
 * The file is an object with "traceEvents", or a bare array of events. What its producers are known
 * to get wrong is repaired, and counted in the model's health. */
#ifndef READ_CHROME_CHROME_H
#define READ_CHROME_CHROME_H

#include "codec/json_read.h"
#include "model/model.h"

#define CHROME_NO_TIME INT64_MIN
#define CHROME_SPELLINGS 1024

/* It is valid during the visit only. Its texts are valid UTF-8, and its values valid JSON. */
struct chrome_event {
    char phase;                 /* 0 if it has none */
    struct text category, name; /* unescaped; empty if absent */
    struct json_value pid, tid, id;
    /* In nanoseconds, or CHROME_NO_TIME. An impossible start is absent, and such a duration 0. */
    int64_t start, duration;
    struct json_value written_duration; /* with any digits below a nanosecond */
    /* All members but "ts", "dur" and, if it is an object, "args"; and the members of that. */
    const struct json_member *members, *args;
    size_t member_count, arg_count;
    /* Arguments with the same number, which is below CHROME_SPELLINGS, have the same key; but 0
     * says nothing. */
    const uint16_t *arg_spellings;
    bool has_args, has_impossible_time;
};

/* An error that a visit returns ends the reading, and so does the model's `out_of_memory`. */
struct chrome_visitor {
    opscope_error *(*event)(void *context, const struct chrome_event *event);
    /* Gets the file's members other than "traceEvents", before or after the events. May be NULL. */
    opscope_error *(*member)(void *context, const struct json_member *member);
    void *context;
};

/* Goes by the file's opening. */
bool chrome_recognises(const char *path);
/* Of the model, only the health and the warnings change. */
opscope_error *chrome_read(const char *path, const struct opscope_open_options *options,
                           struct model *model, const struct chrome_visitor *visitor);

static inline struct json_value chrome_arg(const struct chrome_event *event, const char *key) {
    return json_find(event->args, event->arg_count, key);
}

/* Adds the event to the model's `other_events`. `scratch` is overwritten. */
void chrome_keep_event(struct model *model, const struct chrome_event *event, bool repeats_model,
                       struct buffer *scratch);

#endif
