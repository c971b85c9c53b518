/* opscope diff */
#include "base/error.h"
#include "cli/answers.h"

#include <stdlib.h>

/* A gate that cannot judge must not pass. */
static opscope_error *apply_gate(const struct opscope_verdict *verdict, double fail_above) {
    if (fail_above < 0)
        return NULL;
    if (verdict->has_nothing_in_common)
        return error_new(ERANGE, "the profiles have nothing in common, so they cannot be judged");
    if (verdict->has_steps_on_one_side)
        return error_new(ERANGE, "only one of the profiles has steps, so they cannot be judged; "
                                 "record both with a schedule and step(), or neither");
    return 100 * verdict->slowdown > fail_above
               ? error_new(ERANGE, "%.2f%% slower, which is above the limit of %g%%",
                           100 * verdict->slowdown, fail_above)
               : NULL;
}

static opscope_error *compare(const struct answer_request *request) {
    opscope_profile *before = NULL, *after = NULL;
    struct opscope_verdict verdict = {.size = sizeof verdict};
    char *text = NULL;
    opscope_error *error = cli_open(request->options.before_name, request->salvage, &before);
    if (!error)
        error = cli_open(request->options.name, request->salvage, &after);
    if (!error)
        error = opscope_profile_diff(before, after, &request->options, &text, &verdict);
    if (!error) {
        fputs(text, stdout);
        fflush(stdout); /* before the gate's message */
    }
    free(text);
    opscope_profile_close(before);
    opscope_profile_close(after);
    return error ? error : apply_gate(&verdict, request->fail_above);
}

static int run(int argc, char **argv) {
    static const struct option options[] = {OPTION_JSON,    OPTION_ROWS, OPTION_FAIL_ABOVE,
                                            OPTION_SALVAGE, OPTION_HELP, {0}};
    struct answer_request request;
    int status;
    if (!answer_read_options(&diff_verb, options, argc, argv, &request, &status))
        return status;
    if (argc - optind != 2)
        return usage_error(&diff_verb, "give two profiles, the earlier one first");
    request.options.before_name = argv[optind];
    request.options.name = argv[optind + 1];
    return terminal_report(compare(&request));
}

const struct verb diff_verb = {
    .name = "diff",
    .arguments = "A B [--json] [--rows N] [--fail-above PCT] [--salvage]",
    .summary = "say what changed between two profiles",
    .details = "Compares B with A, per step if both have steps: by operator, shape, module and\n"
               "kernel. A change is told from noise by how much the steps of each side vary.\n\n"
               "  --json            print JSON\n"
               "  --rows N          the most rows of each table (default: 5, or all in JSON)\n"
               "  --fail-above PCT  exit with 1 if B's steps are more than PCT percent slower,\n"
               "                    beyond noise, or if the two cannot be compared\n"
               "  --salvage         read what is intact in a damaged capture\n",
    .run = run,
};
