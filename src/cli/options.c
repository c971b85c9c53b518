#include "cli/options.h"

#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>

enum {
    MOST_OPTIONS = 24, /* of one verb */
    SALVAGE = 256,     /* no verb's letter */
    CANN,
};

struct opscope_open_options cli_reading = {.size = sizeof cli_reading};

static const struct verb *running;
static struct option table[MOST_OPTIONS]; /* the verb's own, and then the shared ones */

int options_run_verb(const struct verb *verb, int argc, char **argv) {
    size_t count = 0;
    for (; verb->options && verb->options[count].name; count++)
        table[count] = verb->options[count];
    table[count++] = (struct option){"help", no_argument, NULL, 'h'};
    if (verb->opens_profiles) {
        table[count++] = (struct option){"salvage", no_argument, NULL, SALVAGE};
        table[count] = (struct option){"cann", required_argument, NULL, CANN};
    }
    running = verb;
    return verb->run(argc, argv);
}

const char *options_shared_help(const struct verb *verb) {
    static const char help[] =
        "\n"
        "  --salvage       read what is intact in a damaged profile\n"
        "  --cann DECODER  of raw Ascend data: native, msprof, or check to compare the two\n"
        "                  (default: auto, an earlier export, else msprof, else native)\n";
    return verb->opens_profiles ? help : "";
}

static _Noreturn void show_help(void) {
    printf("Usage: opscope %s %s\n\n%s%s", running->name, running->arguments, running->details,
           options_shared_help(running));
    exit(signals_conclude(EXIT_DONE));
}

void usage_fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "opscope %s: ", running->name);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fprintf(stderr, "\nUsage: opscope %s %s\n", running->name, running->arguments);
    exit(EXIT_USAGE);
}

/* getopt_long() takes the start of a name for the whole, which any new option could break. */
static void refuse_abbreviation(char **argv, const char *name) {
    const char *word = argv[optind - (optarg == argv[optind - 1] ? 2 : 1)];
    if (strcspn(word, "=") != strlen("--") + strlen(name))
        usage_fail("unknown option %s; did you mean --%s?", word, name);
}

static void choose_decoder(void) {
    opscope_error *error = opscope_cann_from_name(optarg, &cli_reading.cann);
    if (error)
        usage_fail("%s", opscope_error_message(error));
}

int options_next(int argc, char **argv) {
    for (;;) {
        int index = -1, option = getopt_long(argc, argv, running->letters, table, &index);
        if (option == ':')
            usage_fail("%s needs a value", argv[optind - 1]);
        if (option == '?' && optopt && strncmp(argv[optind - 1], "--", 2) != 0)
            usage_fail("unknown option -%c", optopt);
        if (option == '?')
            usage_fail("unknown option %s", argv[optind - 1]);
        if (index >= 0)
            refuse_abbreviation(argv, table[index].name);
        if (option == 'h')
            show_help();
        else if (option == SALVAGE)
            cli_reading.salvage = true;
        else if (option == CANN)
            choose_decoder();
        else
            return option;
    }
}

void option_expect(bool is_right, const char *wanted) {
    if (!is_right)
        usage_fail("'%s' is not %s", optarg, wanted);
}

uint32_t option_count(void) {
    int64_t count = 0;
    option_expect(parse_count(text_of(optarg), &count) && count && count <= UINT32_MAX,
                  "a number from 1");
    return (uint32_t)count;
}

uint64_t option_size(void) {
    uint64_t bytes;
    option_expect(parse_size(optarg, &bytes), "a size, such as 500M or 2G");
    return bytes;
}

void option_ranks(struct rank_list *ranks) {
    int failure = parse_ranks(optarg, ranks);
    if (failure == ENOMEM)
        exit(terminal_report(error_no_memory()));
    option_expect(!failure, "a list of ranks, such as 0,4-7");
}
