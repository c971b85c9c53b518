/* opscope diff */
#include "api/cluster.h"
#include "base/error.h"
#include "cli/options.h"
#include "cli/profiles.h"
#include "codec/number.h"

#include <inttypes.h>

static double fail_above = -1; /* in percent; negative for no gate */

/* A gate that cannot judge must not pass. */
static opscope_error *apply_gate(const struct opscope_verdict *verdict) {
    if (fail_above < 0)
        return NULL;
    if (verdict->incomplete)
        return error_new(ERANGE,
                         "the later profile cannot be judged, as %s; record the whole job again",
                         verdict->incomplete);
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

static opscope_error *compare(struct opscope_answer_options *options) {
    CLEANUP(cli_close_jobs) struct job_pair jobs = {0};
    RETURN_IF_ERROR(cli_choose_same_rank(options, &jobs));
    CLEANUP(cli_close) opscope_profile *before = NULL, *after = NULL;
    struct opscope_verdict verdict = {.size = sizeof verdict};
    AUTO_FREE char *text = NULL;
    RETURN_IF_ERROR(cli_open(options->before_name, &before));
    RETURN_IF_ERROR(cli_open(options->name, &after));
    RETURN_IF_ERROR(opscope_profile_diff(before, after, options, &text, &verdict));
    fputs(text, stdout);
    fflush(stdout); /* before the gate's message */
    if (jobs.after && !verdict.incomplete && cluster_is_incomplete(jobs.after))
        verdict.incomplete = "one of its ranks is missing, died or lost events";
    return apply_gate(&verdict);
}

static void parse_limit(void) {
    struct text text = text_of(optarg);
    text.length -= text_ends_with(text, "%");
    option_expect(number_read_real(text, &fail_above) && fail_above >= 0,
                  "a percentage, such as 5");
}

static int run(int count, char **operands) {
    if (count != 2)
        usage_fail("give two profiles, the earlier one first");
    cli_answer.before_name = operands[0];
    struct opscope_answer_options answer = *cli_answer_options(operands[1]);
    return terminal_report(compare(&answer));
}

static const struct verb_option options[] = {
    {0, "json", NULL, "print JSON", .flag = &cli_answer.as_json},
    {0, "rows", "N", "the most rows of each table (default: 5, or all in JSON)",
     .count = &cli_answer.rows},
    {0, "fail-above", "PCT",
     "exit with 1 if B's steps are more than PCT percent slower,\n"
     "beyond A's noise, if B died early or lost events,\n"
     "or if the two cannot be compared",
     .parse = parse_limit},
    STEPS_OPTION,
    {0},
};

const struct verb diff_verb = {
    .name = "diff",
    .arguments = "A B [--json] [--rows N] [--steps A-B] [--fail-above PCT] [--salvage]",
    .summary = "say what changed between two profiles",
    .details =
        "Compares B with A, per step if both have steps: by operator, shape, module and\n"
        "kernel. A change is told from noise by how much the steps of A vary.\n"
        "Of two folders of ranks, it compares the rank that A waited for, or else the first.\n",
    .options = options,
    .opens_profiles = true,
    .run = run,
};
