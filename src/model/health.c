#include "model/health.h"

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
    [HEALTH_UNLINKED_KERNELS] =
        {"unlinked_kernels", "kernel(s) have no launch in the profile, and belong to no operator"},
    [HEALTH_LAUNCHES_WITHOUT_KERNELS] = {"launches_without_kernels",
                                         "launch(es) have no kernel in the profile"},
};
