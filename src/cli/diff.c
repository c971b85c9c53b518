/* opscope diff */
#include "base/error.h"
#include "cli/options.h"
#include "cli/profiles.h"
#include "codec/number.h"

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

static opscope_error *compare(const struct opscope_answer_options *options, double fail_above) {
    opscope_profile *before = NULL, *after = NULL;
    struct opscope_verdict verdict = {.size = sizeof verdict};
    char *text = NULL;
    opscope_error *error = cli_open(options->before_name, &before);
    if (!error)
        error = cli_open(options->name, &after);
    if (!error)
        error = opscope_profile_diff(before, after, options, &text, &verdict);
    if (!error) {
        fputs(text, stdout);
        fflush(stdout); /* before the gate's message */
    }
    free(text);
    opscope_profile_close(before);
    opscope_profile_close(after);
    return error ? error : apply_gate(&verdict, fail_above);
}

static bool parse_percentage(struct text text, double *percent) {
    text.length -= text_ends_with(text, "%");
    return number_read_real(text, percent) && *percent >= 0;
}

static const struct option flags[] = {
    {"json", no_argument, NULL, 'j'},
    {"rows", required_argument, NULL, 'r'},
    {"fail-above", required_argument, NULL, 'f'},
    {0},
};

static int run(int argc, char **argv) {
    struct opscope_answer_options options = {.size = sizeof options,
                                             .width = terminal_size().ws_col};
    double fail_above = -1; /* no gate */
    for (int option; (option = options_next(argc, argv)) != -1;) {
        if (option == 'j')
            options.as_json = true;
        else if (option == 'r')
            options.rows = option_count();
        else if (option == 'f')
            option_expect(parse_percentage(text_of(optarg), &fail_above),
                          "a percentage, such as 5");
    }
    if (argc - optind != 2)
        usage_fail("give two profiles, the earlier one first");
    options.before_name = argv[optind];
    options.name = argv[optind + 1];
    return terminal_report(compare(&options, fail_above));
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
               "                    beyond noise, or if the two cannot be compared\n",
    .options = flags,
    .letters = ":h",
    .opens_profiles = true,
    .run = run,
};
