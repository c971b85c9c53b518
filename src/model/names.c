/* The table set's names for the model's enumerations, which readers and writers share. */
#include "model/model.h"

const char *const overlap_names[OVERLAP_KIND_COUNT] = {"Computing", "Communication",
                                                       "Communication(Not Overlapped)", "Free"};

const char *const transfer_time_keys[TRANSFER_TIME_COUNT] = {
    "Elapse Time(ms)", "Transit Time(ms)", "Wait Time(ms)", "Synchronization Time(ms)",
    "Idle Time(ms)"};

const char *const memory_component_names[COMPONENT_COUNT] = {"PTA", "WORKSPACE", "GE", "PTA+GE",
                                                             "APP"};
