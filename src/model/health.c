#include "model/health.h"

#include "base/file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const struct health_description health_descriptions[HEALTH_COUNT] = {
    [HEALTH_DROPPED_EVENTS] = {"dropped_events",
                               "event(s) were dropped at the size limit or on a full disk"},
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
                           "range(s) began before the ring's oldest event, and start with it"},
};

bool health_shows_damage(const char *folder) {
    static const size_t counters[] = {HEALTH_DAMAGED_PARTS, HEALTH_CUT_OFF_FILES};
    char *path = path_join(folder, HEALTH_FILE), text[4096];
    text[path ? file_read_opening(path, text, sizeof text - 1) : 0] = 0;
    free(path);
    for (size_t at = 0; at < COUNT_OF(counters); at++) {
        char key[64];
        int length = snprintf(key, sizeof key, "\"%s\": ", health_descriptions[counters[at]].name);
        const char *found = strstr(text, key);
        if (found && found[length] != '0')
            return true;
    }
    return false;
}
