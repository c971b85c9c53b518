/* opscope analyse */
#include "base/buffer.h"
#include "base/file.h"
#include "cli/cli.h"

#include <stdlib.h>

struct request {
    const char *path, *output;
    bool salvage, has_several;
};

/* The caller frees it. */
static char *table_folder(const struct request *request, const char *capture) {
    if (request->output && !request->has_several)
        return strdup(request->output);
    if (request->output)
        return path_join(request->output, capture + strlen(request->path) +
                                              strspn(capture + strlen(request->path), "/"));
    if (path_is_folder(capture))
        return path_join(capture, TABLE_FOLDER);
    const char *slash = strrchr(capture, '/');
    char *folder;
    int length = slash ? (int)(slash + 1 - capture) : 0;
    return asprintf(&folder, "%.*s" TABLE_FOLDER, length, capture) < 0 ? NULL : folder;
}

static opscope_error *analyse_one(const struct request *request, const char *capture) {
    opscope_profile *profile;
    RETURN_IF_ERROR(cli_open(capture, request->salvage, &profile));
    char *folder = table_folder(request, capture);
    opscope_error *error = folder ? cli_write_tables(profile, folder) : error_no_memory();
    if (!error)
        terminal_print_path("", folder);
    free(folder);
    opscope_profile_close(profile);
    return error;
}

static int analyse_all(struct request *request) {
    char **captures;
    int status = terminal_report(opscope_find_profiles(request->path, &captures));
    if (status != EXIT_DONE)
        return status;
    request->has_several = captures[1] != NULL;
    for (char **capture = captures; *capture && !terminal_was_interrupted(); capture++)
        if (terminal_report(analyse_one(request, *capture)) != EXIT_DONE)
            status = EXIT_FAILED;
    opscope_free_paths(captures);
    return terminal_was_interrupted() ? EXIT_FAILED : status;
}

static int run(int argc, char **argv) {
    static const struct option options[] = {
        {"output", required_argument, NULL, 'o'},
        {"export", required_argument, NULL, 'e'},
        {"salvage", no_argument, NULL, 's'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    struct request request = {0};
    for (int option; (option = getopt_long(argc, argv, ":o:h", options, NULL)) != -1;) {
        if (option == 'o')
            request.output = optarg;
        else if (option == 's')
            request.salvage = true;
        else if (option == 'h')
            return usage_print_help(&analyse_verb);
        else if (option != 'e')
            return usage_bad_option(&analyse_verb, option, argv);
        else if (strcmp(optarg, "text") != 0)
            return usage_error(&analyse_verb, "cannot export '%s'; the only type is text", optarg);
    }
    if (argc - optind != 1)
        return usage_error(&analyse_verb, "give one PATH");
    request.path = argv[optind];
    return analyse_all(&request);
}

const struct verb analyse_verb = {
    .name = "analyse",
    .arguments = "PATH [-o DIR] [--export text] [--salvage]",
    .summary = "write the tables and the timeline of a capture",
    .details = "Writes the table set and prints its folder. PATH is a capture file, a capture\n"
               "folder, or a folder of them. Captures of jobs that died are read too.\n\n"
               "  -o, --output DIR  write into DIR, or DIR/<capture>/ for several captures\n"
               "                    (default: <capture>/" TABLE_FOLDER ")\n"
               "  --export text     write the CSV and JSON files (the default)\n"
               "  --salvage         read what is intact in a damaged capture\n",
    .run = run,
};
