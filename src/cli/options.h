/* Reading the options of the verb that runs. Help and wrong usage end the program. */
#ifndef CLI_OPTIONS_H
#define CLI_OPTIONS_H

#include "cli/cli.h"
#include "cli/quantities.h"

/* `argv[0]` is the verb. Returns the exit status. */
int options_run_verb(const struct verb *verb, int argc, char **argv);
/* getopt_long() for the verb's own options. The shared ones are dealt with here. */
int options_next(int argc, char **argv);
/* The help of --salvage and --cann, if the verb has them. */
const char *options_shared_help(const struct verb *verb);

_Noreturn void usage_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Unless `is_right`, says that the value of the option at hand is not what is `wanted`. */
void option_expect(bool is_right, const char *wanted);
/* The value of the option at hand: a count from 1, a size, and a list as parse_ranks() takes. */
uint32_t option_count(void);
uint64_t option_size(void);
void option_ranks(struct rank_list *ranks);

#endif
