/* The opscope program: choosing a verb, and explaining its use. */
#include "base/error.h"
#include "cli/cli.h"

#include <stdarg.h>
#include <string.h>

const struct verb *const cli_verbs[] = {&run_verb,     &analyse_verb, &summary_verb, &diff_verb,
                                        &report_verb,  &export_verb,  &top_verb,     &trigger_verb,
                                        &cluster_verb, &doctor_verb,  NULL};

uint32_t cli_cann;

const char cli_options[] = "  -h, --help    show this help, or after a verb, the verb's\n"
                           "  --version     show the version\n";

static const char cann_help[] =
    "  --cann=DECODER    of raw Ascend data: native, msprof, or check to compare the two\n"
    "                    (default: auto, an earlier export, else msprof, else native)\n";

static void print_overview(FILE *stream) {
    fputs("opscope profiles PyTorch programs.\n\nUsage: opscope VERB [ARGUMENTS]\n\n", stream);
    for (const struct verb *const *verb = cli_verbs; *verb; verb++)
        fprintf(stream, "  %-10s%s\n", (*verb)->name, (*verb)->summary);
    fprintf(stream, "\nOptions:\n%s\nExit status: 0 done, 1 failed, 2 wrong usage.\n", cli_options);
}

const struct verb *cli_find_verb(const char *name) {
    name = strcmp(name, "analyze") == 0 ? "analyse" : name;
    const struct verb *const *verb = cli_verbs;
    while (*verb && strcmp(name, (*verb)->name) != 0)
        verb++;
    return *verb;
}

const char *usage_shared_options(const struct verb *verb) {
    return verb->opens_no_profile ? "" : cann_help;
}

int usage_print_help(const struct verb *verb) {
    printf("Usage: opscope %s %s\n\n%s", verb->name, verb->arguments, verb->details);
    fputs(usage_shared_options(verb), stdout);
    return EXIT_DONE;
}

int usage_error(const struct verb *verb, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "opscope %s: ", verb->name);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fprintf(stderr, "\nUsage: opscope %s %s\n", verb->name, verb->arguments);
    return EXIT_USAGE;
}

int usage_bad_option(const struct verb *verb, int option, char **argv) {
    const char *argument = argv[optind - 1];
    if (option == ':')
        return usage_error(verb, "%s needs a value", argument);
    if (optopt && strncmp(argument, "--", 2) != 0)
        return usage_error(verb, "unknown option -%c", optopt);
    return usage_error(verb, "unknown option %s", argument);
}

/* Takes --cann out of the arguments, and leaves the rest to the verb. */
static int run_with_decoder(const struct verb *verb, int argc, char **argv) {
    static const char flag[] = "--cann";
    int kept = 1;
    bool has_options = !verb->opens_no_profile;
    for (int at = 1; at < argc; at++) {
        const char *rest = strncmp(argv[at], flag, strlen(flag)) ? NULL : argv[at] + strlen(flag);
        has_options = has_options && strcmp(argv[at], "--") != 0;
        if (!has_options || !rest || (*rest && *rest != '=')) {
            argv[kept++] = argv[at];
            continue;
        }
        const char *name = *rest ? rest + 1 : argv[++at];
        if (!name)
            return usage_error(verb, "%s needs a value", flag);
        opscope_error *error = opscope_cann_from_name(name, &cli_cann);
        if (error) {
            int status = usage_error(verb, "%s", opscope_error_message(error));
            opscope_error_free(error);
            return status;
        }
    }
    argv[kept] = NULL;
    int status = verb->run(kept, argv);
    return status == EXIT_DONE && terminal_saw_differences() ? EXIT_FAILED : status;
}

static int dispatch(int argc, char **argv) {
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0) {
        print_overview(stdout);
        return EXIT_DONE;
    }
    if (strcmp(argv[1], "--version") == 0) {
        printf("opscope %s\n", opscope_version());
        return EXIT_DONE;
    }
    if (strcmp(argv[1], "--complete") == 0)
        return cli_complete(argc - 2, argv + 2);
    const struct verb *verb = cli_find_verb(argv[1]);
    if (verb)
        return run_with_decoder(verb, argc - 1, argv + 1);
    fprintf(stderr, "opscope: unknown verb '%s'; see opscope --help\n", argv[1]);
    return EXIT_USAGE;
}

int main(int argc, char **argv) {
    signals_survive_failed_writes();
    return signals_conclude(dispatch(argc, argv));
}
