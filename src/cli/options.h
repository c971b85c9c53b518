/* Reading the options of the verb that runs. Help and wrong usage end the program. */
#ifndef CLI_OPTIONS_H
#define CLI_OPTIONS_H

#include "cli/cli.h"

/* `argv[0]` is the verb. Returns the exit status. */
int options_run_verb(const struct verb *verb, int argc, char **argv);
/* The verb's own and the shared ones. They end with {0}, and last until the next call. */
const struct verb_option *options_of(const struct verb *verb);
void options_print_help(FILE *stream, const struct verb_option *options);

_Noreturn void usage_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Unless `is_right`, says that the value of the option at hand is not what is `wanted`. */
void option_expect(bool is_right, const char *wanted);

#endif
