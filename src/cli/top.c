/* opscope top */
#include "cli/options.h"
#include "cli/top_screen.h"
#include "read/unknown.h"

#include <time.h>
#include <unistd.h>

enum {
    NS_PER_SECOND = 1000000000
};

static bool is_once;
static int64_t interval_ns = NS_PER_SECOND;

static void parse_interval(void) {
    option_expect(parse_time(text_of(optarg), &interval_ns) && interval_ns,
                  "a time, such as 500ms or 5s");
}

static void warn_of_unreadable(const struct live_folder *folder) {
    for (size_t at = 0; at < folder->processes.count; at++)
        if (folder->processes.items[at]->error)
            terminal_print_error(folder->processes.items[at]->error);
}

static opscope_error *show_once(struct live_folder *folder, const char *path) {
    size_t shown;
    RETURN_IF_ERROR(live_update(folder, path));
    warn_of_unreadable(folder);
    RETURN_IF_ERROR(top_print(stdout, folder, &shown));
    return shown ? NULL
                 : error_new(ESRCH,
                             "no process is recording in %s; give the folder of "
                             "`opscope run` or of opscope.flight_recorder",
                             path);
}

/* Draws over the last screen, as much as fits. */
static void draw(struct text screen) {
    struct winsize size = terminal_size();
    size_t rows = size.ws_row > 2 ? size.ws_row - 2U : 22, columns = size.ws_col ? size.ws_col : 80;
    fputs("\033[H", stdout);
    for (size_t row = 0; row < rows && screen.length; row++) {
        struct text line = text_take_item(&screen, '\n');
        terminal_print_text(stdout, line.bytes, line.length, columns - 1);
        fputs("\033[K\n", stdout);
    }
    fputs(screen.length ? "(--once prints the rest)\033[J" : "\033[J", stdout);
}

static opscope_error *refresh(struct live_folder *folder, const char *path) {
    RETURN_IF_ERROR(live_update(folder, path));
    AUTO_FREE char *screen = NULL;
    size_t length = 0, shown;
    FILE *out = open_memstream(&screen, &length);
    if (!out)
        return error_no_memory();
    opscope_error *error = top_print(out, folder, &shown);
    if (!shown)
        fputs("No process is recording there at present.\n", out);
    if (fclose(out) != 0 && !error)
        error = error_no_memory();
    if (!error && isatty(STDOUT_FILENO))
        draw((struct text){screen, length});
    else if (!error)
        printf("%s\n", screen);
    fflush(stdout);
    return error;
}

static opscope_error *show_until_interrupted(struct live_folder *folder, const char *path) {
    signals_catch_interruptions();
    while (!signals_have_interrupted() && !ferror(stdout)) {
        RETURN_IF_ERROR(refresh(folder, path));
        if (!signals_have_interrupted())
            nanosleep(&(struct timespec){interval_ns / NS_PER_SECOND, interval_ns % NS_PER_SECOND},
                      NULL);
    }
    return NULL;
}

static int run(int count, char **operands) {
    if (count != 1)
        usage_fail("give one DIR");
    const char *path = operands[0];
    opscope_error *refusal = read_check_seekable(path);
    if (refusal || read_is_archive(path))
        return terminal_report(refusal ? refusal : read_explain_unknown(path, 0));
    if (access(path, R_OK) != 0)
        return terminal_report(error_system(errno, "cannot read %s", path));
    CLEANUP(live_free) struct live_folder folder = {0};
    return terminal_report(is_once ? show_once(&folder, path)
                                   : show_until_interrupted(&folder, path));
}

static const struct verb_option options[] = {
    {0, "once", NULL, "print it once, and exit", .flag = &is_once},
    {0, "interval", "TIME", "the time between screens (default: 1s)", .parse = parse_interval},
    {0},
};

const struct verb top_verb = {
    .name = "top",
    .arguments = "DIR [--once] [--interval TIME]",
    .summary = "show what a running or hung job is inside",
    .details = "Reads the captures that are being recorded below DIR. Shows which ranks have not\n"
               "entered a collective that others have, and for each rank its step, and each\n"
               "thread's open ranges with their ages. The job is not touched.\n",
    .options = options,
    .run = run,
};
