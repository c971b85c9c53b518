#include "model/health.h"

#include "base/file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNTER(name, one, many, rest)                                                             \
    { name, many " " rest, one " " rest }

const struct health_description health_descriptions[HEALTH_COUNT] = {
    [HEALTH_DROPPED_EVENTS] =
        COUNTER("dropped_events", "event was", "events were",
                "dropped at the size limit, on a full disk, or with a capture's file"),
    [HEALTH_DAMAGED_PARTS] =
        COUNTER("damaged_parts", "part of the input is damaged or missing, and was",
                "parts of the input are damaged or missing, and were", "left out"),
    [HEALTH_UNFINISHED_CAPTURES] = COUNTER("unfinished_captures", "process died or is",
                                           "processes died or are", "still recording"),
    [HEALTH_OPEN_RANGES] = COUNTER("open_ranges", "range was still open, and ends",
                                   "ranges were still open, and end", "with the capture"),
    [HEALTH_REPAIRED_TEXTS] =
        COUNTER("repaired_texts", "name was not valid UTF-8, and has",
                "names were not valid UTF-8, and have", "U+FFFD for the bad bytes"),
    [HEALTH_REPAIRED_QUOTES] =
        COUNTER("repaired_quotes", "text", "texts",
                "had quotes, backslashes or control characters that were not escaped"),
    [HEALTH_REPAIRED_SYNTAX] =
        COUNTER("repaired_syntax", "stray or missing comma, or value that is not JSON, was",
                "stray or missing commas, or values that are not JSON, were", "repaired"),
    [HEALTH_CUT_OFF_FILES] = COUNTER("cut_off_files", "file is cut off, and was",
                                     "files are cut off, and were", "read up to the cut"),
    [HEALTH_IMPOSSIBLE_TIMES] =
        COUNTER("impossible_times", "event had an impossible start or duration, and was",
                "events had an impossible start or duration, and were", "mended or left out"),
    [HEALTH_UNLINKED_KERNELS] =
        COUNTER("unlinked_kernels", "kernel has no launch in the profile, and belongs",
                "kernels have no launch in the profile, and belong", "to no operator"),
    [HEALTH_LAUNCHES_WITHOUT_KERNELS] = COUNTER("launches_without_kernels", "launch has",
                                                "launches have", "no kernel in the profile"),
    [HEALTH_UNDESCRIBED_KERNELS] =
        COUNTER("undescribed_kernels", "kernel ran with no record on the host, and is",
                "kernels ran with no record on the host, and are", "in no kernel table"),
    [HEALTH_HALF_LOGGED_TASKS] =
        COUNTER("half_logged_tasks", "task has only a start or only an end, and was",
                "tasks have only a start or only an end, and were", "left out"),
    [HEALTH_LOST_WRAPS] = COUNTER("lost_wraps", "record of a wrap of task ids is",
                                  "records of a wrap of task ids are", "lost"),
    [HEALTH_UNMATCHED_COUNTERS] =
        COUNTER("unmatched_counters", "record of hardware counters matches no task, and was",
                "records of hardware counters match no task, and were", "left out"),
    [HEALTH_UNKNOWN_RECORDS] = COUNTER("unknown_records", "record is of an unknown type, and was",
                                       "records are of an unknown type, and were", "left out"),
    [HEALTH_UNDECODED_STREAMS] = COUNTER("undecoded_streams", "kind of raw CANN data is",
                                         "kinds of raw CANN data are", "read only by msprof"),
    [HEALTH_UNCONFIRMED_KINDS] =
        COUNTER("unconfirmed_kinds", "chip or kind of record was", "chips or kinds of record were",
                "decoded by rules not yet confirmed on real data"),
    [HEALTH_DECODER_DIFFERENCES] =
        COUNTER("decoder_differences", "difference was", "differences were",
                "found between the native decoder and msprof"),
    [HEALTH_LOST_DEVICE_RECORDS] = COUNTER("lost_device_records", "record was", "records were",
                                           "lost in the device vendor's library"),
    [HEALTH_DEVICE_PROBLEMS] = COUNTER("device_problems", "problem", "problems",
                                       "kept some or all of the device's activity out"),
    [HEALTH_CUT_RANGES] =
        COUNTER("cut_ranges", "range began before the oldest event here, and starts",
                "ranges began before the oldest event here, and start", "with it"),
    [HEALTH_MISSING_STACKS] = COUNTER(
        "missing_stacks", "range has", "ranges have",
        "no stack or module, as Python's calls could not be followed (as under another profiler)"),
    [HEALTH_SUSPENDED_RANGES] = COUNTER(
        "suspended_ranges", "range was open while another task, greenlet or generator ran, and has",
        "ranges were open while another task, greenlet or generator ran, and have", "no self time"),
};

static void copy_text(struct text text, char *to, size_t size) {
    snprintf(to, size, "%.*s", (int)(text.length < size ? text.length : size), text.bytes);
}

void health_take_stated(struct stated_health *health, struct text key, struct text value) {
    char digits[19];
    copy_text(value, digits, sizeof digits);
    for (size_t at = 0; at < HEALTH_COUNT; at++)
        if (text_is(key, health_descriptions[at].name) && *digits != '-')
            health->counts[at] = strtoull(digits, NULL, 10);
    if (text_is(key, HEALTH_DECODER_KEY))
        copy_text(value, health->decoder, sizeof health->decoder);
    if (text_is(key, "unconfirmed"))
        copy_text(value, health->unconfirmed, sizeof health->unconfirmed);
}

/* The object is flat, and its strings have no escapes, so its quotes show all of its structure. */
struct stated_health health_read_stated(const char *folder) {
    char *path = folder ? path_join(folder, HEALTH_FILE) : NULL, text[4096];
    text[path ? file_read_opening(path, text, sizeof text - 1) : 0] = 0;
    free(path);
    struct stated_health health = {.is_stated = folder && folder_has(folder, HEALTH_FILE)};
    struct text rest = text_of(text);
    for (text_take_item(&rest, '"'); rest.bytes;) {
        struct text key = text_take_item(&rest, '"');
        struct text value = text_take_item(&rest, '"');
        size_t gap = value.bytes ? strspn(value.bytes, ": \t\r\n") : 0;
        if (gap < value.length) {
            value = text_after(value, gap);
        } else {
            value = text_take_item(&rest, '"');
            text_take_item(&rest, '"');
        }
        if (value.bytes)
            health_take_stated(&health, key, value);
    }
    return health;
}
