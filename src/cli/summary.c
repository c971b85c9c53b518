/* opscope summary */
#include "base/error.h"
#include "cli/options.h"
#include "cli/profiles.h"

#include <stdlib.h>

/* The summary opens with the profile's health, so that is not repeated as warnings. */
static opscope_error *summarise(const struct opscope_answer_options *options, bool is_first) {
    opscope_profile *profile;
    RETURN_IF_ERROR(opscope_profile_open(options->name, cli_open_options(), &profile));
    char *text;
    opscope_error *error = opscope_profile_summary(profile, options, &text);
    terminal_clear_progress();
    if (!error)
        printf("%s%s", is_first || options->as_json ? "" : "\n\n", text);
    free(text);
    opscope_profile_close(profile);
    return error;
}

static const struct option flags[] = {
    {"json", no_argument, NULL, 'j'},
    {"rows", required_argument, NULL, 'r'},
    {0},
};

static int run(int argc, char **argv) {
    struct opscope_answer_options options = {.size = sizeof options,
                                             .width = terminal_size().ws_col};
    for (int option; (option = options_next(argc, argv)) != -1;) {
        if (option == 'j')
            options.as_json = true;
        else if (option == 'r')
            options.rows = option_count();
    }
    if (argc - optind != 1)
        usage_fail("give one PATH");
    char **paths;
    if (terminal_report(opscope_find_profiles(argv[optind], &paths)) != EXIT_DONE)
        return EXIT_FAILED;
    int status = EXIT_DONE;
    for (char **path = paths; *path && !signals_have_interrupted() && !ferror(stdout); path++) {
        options.name = *path;
        if (terminal_report(summarise(&options, path == paths)) != EXIT_DONE)
            status = EXIT_FAILED;
    }
    opscope_free_paths(paths);
    return signals_have_interrupted() ? EXIT_FAILED : status;
}

const struct verb summary_verb = {
    .name = "summary",
    .arguments = "PATH [--json] [--rows N] [--salvage]",
    .summary = "say where the time went, and what could be won",
    .details = "Prints a profile's health, how its steps were spent, findings with their\n"
               "remedies, and the top operators and kernels. A folder of profiles gets a\n"
               "summary for each.\n\n"
               "  --json     print JSON, a line for each profile\n"
               "  --rows N   the most rows of each table (default: 5, or 100 in JSON)\n",
    .options = flags,
    .letters = ":h",
    .opens_profiles = true,
    .run = run,
};
