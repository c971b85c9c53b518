/* opscope analyse */
#include "base/buffer.h"
#include "cli/cli.h"
#include "codec/number.h"

#include <opscope/analyse.h>

static void report(void *status, const struct opscope_outcome *outcome) {
    if (outcome->profile)
        terminal_warn_of_health(outcome->profile, outcome->capture);
    if (outcome->error)
        *(int *)status = terminal_print_error(outcome->error);
    else
        terminal_print_path("", outcome->folder);
}

/* The bits of enum opscope_table_export, or 0 if a type is not known. */
static uint32_t parse_exports(struct text list) {
    uint32_t tables = 0;
    while (list.bytes) {
        struct text type = text_take_item(&list, ',');
        if (!text_is(type, "text") && !text_is(type, "db"))
            return 0;
        tables |= text_is(type, "db") ? OPSCOPE_TABLES_DATABASE : OPSCOPE_TABLES_TEXT;
    }
    return tables;
}

static int run(int argc, char **argv) {
    static const struct option flags[] = {
        {"output", required_argument, NULL, 'o'}, {"export", required_argument, NULL, 'e'},
        {"jobs", required_argument, NULL, 'j'},   {"salvage", no_argument, NULL, 's'},
        {"help", no_argument, NULL, 'h'},         {0},
    };
    int status = EXIT_DONE;
    struct opscope_open_options open = {.size = sizeof open, .cann = cli_cann};
    struct opscope_analyse_options options = {
        .size = sizeof options, .open = &open, .report = report, .context = &status};
    int64_t jobs;
    for (int flag; (flag = getopt_long(argc, argv, ":o:j:h", flags, NULL)) != -1;) {
        switch (flag) {
        case 'o':
            options.output = optarg;
            break;
        case 'e':
            options.tables = parse_exports(text_of(optarg));
            if (!options.tables)
                return usage_error(&analyse_verb, "cannot export '%s'; give text, db or text,db",
                                   optarg);
            break;
        case 'j':
            if (!number_read_integer(text_of(optarg), &jobs) || jobs < 1 || jobs > UINT32_MAX)
                return usage_error(&analyse_verb, "--jobs needs a positive number");
            options.jobs = (uint32_t)jobs;
            break;
        case 's':
            open.salvage = true;
            break;
        case 'h':
            return usage_print_help(&analyse_verb);
        default:
            return usage_bad_option(&analyse_verb, flag, argv);
        }
    }
    if (argc - optind != 1)
        return usage_error(&analyse_verb, "give one PATH");
    open.progress = terminal_progress();
    return terminal_report(opscope_analyse(argv[optind], &options)) == EXIT_DONE ? status
                                                                                 : EXIT_FAILED;
}

const struct verb analyse_verb = {
    .name = "analyse",
    .arguments = "PATH [-o DIR] [--export text,db] [-j N] [--salvage]",
    .summary = "write the tables and the timeline of a capture",
    .details = "Writes the table set and prints its folder. PATH is a profile in any format, or\n"
               "a folder of them. Captures of jobs that died are read too.\n\n"
               "  -o, --output DIR  write into DIR, or DIR/<capture>/ for several captures\n"
               "                    (default: <capture>/" TABLE_FOLDER ")\n"
               "  --export TYPES    text for CSV and JSON, db for the databases, or text,db\n"
               "                    (default: both, or db if the capture asked for that alone)\n"
               "  -j, --jobs N      hold at most N captures at once (default: up to 8)\n"
               "  --salvage         read what is intact in a damaged capture\n",
    .run = run,
};
