#include "model/health.h"

#include "base/file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const struct health_description health_descriptions[HEALTH_COUNT] = {
    [HEALTH_DROPPED_EVENTS] =
        {"dropped_events",
         "event(s) were dropped at the size limit, on a full disk, or with a capture's file"},
    [HEALTH_DAMAGED_PARTS] = {"damaged_parts",
                              "part(s) of the input are damaged or missing, and were left out"},
    [HEALTH_UNFINISHED_CAPTURES] = {"unfinished_captures",
                                    "process(es) died or are still recording"},
    [HEALTH_OPEN_RANGES] = {"open_ranges", "range(s) were still open, and end with the capture"},
    [HEALTH_REPAIRED_TEXTS] = {"repaired_texts",
                               "name(s) were not valid UTF-8, and have U+FFFD for the bad bytes"},
    [HEALTH_REPAIRED_QUOTES] =
        {"repaired_quotes",
         "text(s) had quotes, backslashes or control characters that were not escaped"},
    [HEALTH_REPAIRED_SYNTAX] =
        {"repaired_syntax",
         "stray or missing comma(s), or value(s) that are not JSON, were repaired"},
    [HEALTH_CUT_OFF_FILES] = {"cut_off_files", "file(s) are cut off, and were read up to the cut"},
    [HEALTH_IMPOSSIBLE_TIMES] =
        {"impossible_times",
         "event(s) had an impossible start or duration, and were mended or left out"},
    [HEALTH_UNLINKED_KERNELS] =
        {"unlinked_kernels", "kernel(s) have no launch in the profile, and belong to no operator"},
    [HEALTH_LAUNCHES_WITHOUT_KERNELS] = {"launches_without_kernels",
                                         "launch(es) have no kernel in the profile"},
    [HEALTH_UNDESCRIBED_KERNELS] =
        {"undescribed_kernels",
         "kernel(s) ran with no record on the host, and are in no kernel table"},
    [HEALTH_HALF_LOGGED_TASKS] = {"half_logged_tasks",
                                  "task(s) have only a start or only an end, and were left out"},
    [HEALTH_LOST_WRAPS] = {"lost_wraps", "record(s) of a wrap of task ids are lost"},
    [HEALTH_UNMATCHED_COUNTERS] =
        {"unmatched_counters", "record(s) of hardware counters match no task, and were left out"},
    [HEALTH_UNKNOWN_RECORDS] = {"unknown_records",
                                "record(s) are of an unknown type, and were left out"},
    [HEALTH_UNDECODED_STREAMS] = {"undecoded_streams",
                                  "kind(s) of raw CANN data are read only by msprof"},
    [HEALTH_UNCONFIRMED_KINDS] =
        {"unconfirmed_kinds",
         "chip(s) or kind(s) of record were decoded by rules not yet confirmed on real data"},
    [HEALTH_DECODER_DIFFERENCES] =
        {"decoder_differences", "difference(s) were found between the native decoder and msprof"},
    [HEALTH_LOST_DEVICE_RECORDS] = {"lost_device_records",
                                    "record(s) were lost in the device vendor's library"},
    [HEALTH_DEVICE_PROBLEMS] = {"device_problems",
                                "problem(s) kept some or all of the device's activity out"},
    [HEALTH_CUT_RANGES] = {"cut_ranges",
                           "range(s) began before the oldest event here, and start with it"},
    [HEALTH_MISSING_STACKS] = {"missing_stacks",
                               "range(s) have no stack or module, as Python's calls could not be "
                               "followed (as under another profiler)"},
    [HEALTH_SUSPENDED_RANGES] =
        {"suspended_ranges",
         "range(s) were open while another task, greenlet or generator ran, and have no self time"},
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
