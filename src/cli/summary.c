/* opscope summary */
#include "base/error.h"
#include "cli/answers.h"

#include <stdlib.h>

/* The summary opens with the profile's health, so that is not repeated as warnings. */
static opscope_error *summarise(struct answer_request *request, const char *path, bool is_first) {
    opscope_profile *profile;
    struct opscope_open_options options = {sizeof options, request->salvage, terminal_progress(),
                                           cli_cann};
    RETURN_IF_ERROR(opscope_profile_open(path, &options, &profile));
    char *text;
    request->options.name = path;
    opscope_error *error = opscope_profile_summary(profile, &request->options, &text);
    terminal_clear_progress();
    if (!error)
        printf("%s%s", is_first || request->options.as_json ? "" : "\n\n", text);
    free(text);
    opscope_profile_close(profile);
    return error;
}

static int run(int argc, char **argv) {
    static const struct option options[] = {
        OPTION_JSON, OPTION_ROWS, OPTION_SALVAGE, OPTION_HELP, {0}};
    struct answer_request request;
    int status;
    if (!answer_read_options(&summary_verb, options, argc, argv, &request, &status))
        return status;
    if (argc - optind != 1)
        return usage_error(&summary_verb, "give one PATH");
    char **paths;
    if (terminal_report(opscope_find_profiles(argv[optind], &paths)) != EXIT_DONE)
        return EXIT_FAILED;
    for (char **path = paths; *path && !signals_have_interrupted() && !ferror(stdout); path++)
        if (terminal_report(summarise(&request, *path, path == paths)) != EXIT_DONE)
            status = EXIT_FAILED;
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
               "  --rows N   the most rows of each table (default: 5, or 100 in JSON)\n"
               "  --salvage  read what is intact in a damaged capture\n",
    .run = run,
};
