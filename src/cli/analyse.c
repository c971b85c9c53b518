/* opscope analyse */
#include "cli/options.h"
#include "cli/profiles.h"

#include <opscope/analyse.h>

static int status = EXIT_DONE;

static void report(void *unused, const struct opscope_outcome *outcome) {
    if (outcome->profile)
        terminal_warn_of_health(outcome->profile, outcome->capture);
    if (outcome->notice)
        terminal_warn(outcome->notice);
    if (outcome->error)
        status = terminal_print_error(outcome->error);
    else
        terminal_print_line("", outcome->folder);
}

static struct opscope_analyse_options request = {.size = sizeof request, .report = report};

static void parse_exports(void) {
    request.tables = 0;
    for (struct text list = text_of(optarg); list.bytes;) {
        struct text type = text_take_item(&list, ',');
        if (!text_is(type, "text") && !text_is(type, "db"))
            usage_fail("cannot export '%s'; give text, db or text,db", optarg);
        request.tables |= text_is(type, "db") ? OPSCOPE_TABLES_DATABASE : OPSCOPE_TABLES_TEXT;
    }
}

static int run(int count, char **operands) {
    if (count != 1)
        usage_fail("give one PATH");
    request.open = cli_open_options();
    return terminal_report(opscope_analyse(operands[0], &request)) == EXIT_DONE ? status
                                                                                : EXIT_FAILED;
}

static const struct verb_option options[] = {
    {'o', "output", "DIR",
     "write into DIR, or DIR/<capture>/ for several captures\n"
     "(default: <capture>/" OPSCOPE_TABLE_FOLDER ")",
     .text = &request.output},
    {0, "export", "TYPES",
     "text for CSV and JSON, db for the databases, or text,db\n"
     "(default: both, or db if the capture asked for that alone)",
     .parse = parse_exports},
    {'j', "jobs", "N", "hold at most N captures at once (default: up to 8)",
     .count = &request.jobs},
    {0},
};

const struct verb analyse_verb = {
    .name = "analyse",
    .arguments = "PATH [-o DIR] [--export text,db] [-j N] [--salvage]",
    .summary = "write the tables and the timeline of a capture",
    .details = "Writes the table set and prints its folder. PATH is a profile in any format, or\n"
               "a folder of them. Captures of jobs that died are read too.\n",
    .options = options,
    .opens_profiles = true,
    .run = run,
};
