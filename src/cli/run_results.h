/* What `opscope run` ends with: a summary and a report, within a fixed time and memory. */
#ifndef CLI_RUN_RESULTS_H
#define CLI_RUN_RESULTS_H

#include <stdbool.h>

/* For the witness, with its `job`. With the tables, all is read, however long that takes. */
void run_results_write(const char *capture, bool with_tables, int job);

#endif
