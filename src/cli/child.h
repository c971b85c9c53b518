/* Finding Python, and running the parts of opscope that are written in it. */
#ifndef CLI_CHILD_H
#define CLI_CHILD_H

#include <opscope/common.h>

#include <limits.h>

/* Gives the path of `name` in this program's folder. False with errno set. */
bool child_find_beside_program(const char *name, char path[static PATH_MAX]);
/* $OPSCOPE_PYTHON, else the interpreter installed beside this program, else "python3". */
const char *child_find_python(void);
opscope_error *child_start_error(int code, const char *python);

/* What a program for `python -c` opens with, so that no file of the working folder is imported. */
#define CHILD_SAFE_PATH "import sys; sys.path[:] = filter(None, sys.path)\n"

/* Runs the command, passes signals on to it, and gives its exit status as a shell would. */
opscope_error *child_run(const char **command, int *status);

#endif
