/* What the verbs that give answers share. */
#ifndef CLI_ANSWERS_H
#define CLI_ANSWERS_H

#include "cli/cli.h"

#include <opscope/answers.h>

struct answer_request {
    struct opscope_answer_options options;
    const char *output, *before;
    double fail_above; /* a percentage; negative for no gate */
    bool salvage;
};

/* Each verb lists those that it takes. */
#define OPTION_JSON                                                                                \
    { "json", no_argument, NULL, 'j' }
#define OPTION_ROWS                                                                                \
    { "rows", required_argument, NULL, 'r' }
#define OPTION_SALVAGE                                                                             \
    { "salvage", no_argument, NULL, 's' }
#define OPTION_FAIL_ABOVE                                                                          \
    { "fail-above", required_argument, NULL, 'f' }
#define OPTION_OUTPUT                                                                              \
    { "output", required_argument, NULL, 'o' }
#define OPTION_BEFORE                                                                              \
    { "before", required_argument, NULL, 'b' }
#define OPTION_HELP                                                                                \
    { "help", no_argument, NULL, 'h' }

/* False if the verb is over, with `*status` as its exit status. */
bool answer_read_options(const struct verb *verb, const struct option *options, int argc,
                         char **argv, struct answer_request *request, int *status);

#endif
