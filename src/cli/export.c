/* opscope export */
#include "base/error.h"
#include "cli/cli.h"

static int export_one(const char *path, const char *output, bool salvage) {
    opscope_profile *profile;
    opscope_error *error = cli_open(path, salvage, &profile);
    if (error)
        return terminal_report(error);
    struct opscope_export_options options = {.size = sizeof options,
                                             .progress = terminal_progress()};
    error = opscope_profile_export(profile, output, &options);
    opscope_profile_close(profile);
    bool has_wrong_suffix = error && opscope_error_code(error) == EINVAL;
    if (!error)
        terminal_print_path("", output);
    int status = terminal_report(error);
    return has_wrong_suffix ? EXIT_USAGE : status;
}

static int run(int argc, char **argv) {
    static const struct option options[] = {
        {"output", required_argument, NULL, 'o'},
        {"salvage", no_argument, NULL, 's'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    const char *output = NULL;
    bool salvage = false;
    for (int option; (option = getopt_long(argc, argv, ":o:h", options, NULL)) != -1;) {
        if (option == 'o')
            output = optarg;
        else if (option == 's')
            salvage = true;
        else if (option == 'h')
            return usage_print_help(&export_verb);
        else
            return usage_bad_option(&export_verb, option, argv);
    }
    if (argc - optind != 1 || !output)
        return usage_error(&export_verb, "give one PATH, and -o FILE");
    return export_one(argv[optind], output, salvage);
}

const struct verb export_verb = {
    .name = "export",
    .arguments = "PATH -o FILE [--salvage]",
    .summary = "write a capture as a Chrome trace or as folded stacks",
    .details = "Writes one capture in the format that FILE's suffix names:\n\n"
               "  .json, .json.gz, .json.zst  a Chrome trace, for Perfetto and TensorBoard\n"
               "  .folded                     stacks with self times, for flame graphs\n\n"
               "  -o, --output FILE  the file to write\n"
               "  --salvage          read what is intact in a damaged capture\n",
    .run = run,
};
