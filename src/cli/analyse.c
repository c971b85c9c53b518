/* opscope analyse */
#include "base/buffer.h"
#include "cli/options.h"
#include "cli/profiles.h"

#include <opscope/analyse.h>

static void report(void *status, const struct opscope_outcome *outcome) {
    if (outcome->profile)
        terminal_warn_of_health(outcome->profile, outcome->capture);
    if (outcome->notice)
        terminal_warn(outcome->notice);
    if (outcome->error)
        *(int *)status = terminal_print_error(outcome->error);
    else
        terminal_print_line("", outcome->folder);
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

static const struct option flags[] = {
    {"output", required_argument, NULL, 'o'},
    {"export", required_argument, NULL, 'e'},
    {"jobs", required_argument, NULL, 'j'},
    {0},
};

static int run(int argc, char **argv) {
    int status = EXIT_DONE;
    struct opscope_analyse_options options = {
        .size = sizeof options, .report = report, .context = &status};
    for (int option; (option = options_next(argc, argv)) != -1;) {
        if (option == 'o') {
            options.output = optarg;
        } else if (option == 'j') {
            options.jobs = option_count();
        } else if (option == 'e') {
            options.tables = parse_exports(text_of(optarg));
            if (!options.tables)
                usage_fail("cannot export '%s'; give text, db or text,db", optarg);
        }
    }
    if (argc - optind != 1)
        usage_fail("give one PATH");
    options.open = cli_open_options();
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
               "                    (default: <capture>/" OPSCOPE_TABLE_FOLDER ")\n"
               "  --export TYPES    text for CSV and JSON, db for the databases, or text,db\n"
               "                    (default: both, or db if the capture asked for that alone)\n"
               "  -j, --jobs N      hold at most N captures at once (default: up to 8)\n",
    .options = flags,
    .letters = ":o:j:h",
    .opens_profiles = true,
    .run = run,
};
