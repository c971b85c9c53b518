/* Running the profiled program as a child, so that its results are written however it ends. */
#ifndef CLI_CHILD_H
#define CLI_CHILD_H

#include <opscope/common.h>

/* $OPSCOPE_PYTHON, else the interpreter installed beside this program, else "python3". The caller
 * frees it. */
char *child_find_python(void);

/* Runs the command, passes signals on to it, and gives its exit status as a shell would. */
opscope_error *child_run(char **command, int *status);

#endif
