/* What `opscope top` shows. */
#ifndef CLI_TOP_SCREEN_H
#define CLI_TOP_SCREEN_H

#include "read/capture/live.h"

#include <stdio.h>

/* Sets `shown` to the number of processes. */
opscope_error *top_print(FILE *out, const struct live_folder *folder, size_t *shown);

#endif
