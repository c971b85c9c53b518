/* Becoming the job's interpreter, with python/startup/sitecustomize.py set to record in it. */
#ifndef CLI_LAUNCH_H
#define CLI_LAUNCH_H

#include "cli/witness.h"

struct launch {
    const char *module; /* or NULL */
    char **arguments;   /* with the script first, unless there is a module */
    char *capture;
    struct witness witness;
    char features[128]; /* the names of switches, each followed by a space */
    uint64_t max_bytes;
};

/* Returns only after a failure. */
opscope_error *launch_job(const struct launch *launch);

#endif
