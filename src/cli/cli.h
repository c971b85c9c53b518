/* The verbs of the opscope program, and what they share. */
#ifndef CLI_CLI_H
#define CLI_CLI_H

#include <opscope/profile.h>

#include <getopt.h>
#include <stdio.h>

#define TABLE_FOLDER OPSCOPE_TABLE_FOLDER

enum exit_status {
    EXIT_DONE = 0,
    EXIT_FAILED = 1,
    EXIT_USAGE = 2,
};

struct verb {
    const char *name;
    const char *arguments;
    const char *summary;
    const char *details;   /* completion takes the lines that start with "  -" for the options */
    bool opens_no_profile; /* of the user's choice, so that --cann is none of its options */
    /* argv[0] is the verb. Returns the exit status. */
    int (*run)(int argc, char **argv);
};

extern const struct verb run_verb, analyse_verb, export_verb, doctor_verb;
extern const struct verb top_verb, trigger_verb;
extern const struct verb summary_verb, diff_verb, report_verb, cluster_verb;

extern const struct verb *const cli_verbs[]; /* ends with NULL */
extern const char cli_options[];             /* the help of those that need no verb */

const struct verb *cli_find_verb(const char *name);
/* Prints what a shell may put in the place of the last word. Returns the exit status. */
int cli_complete(int count, char **words);

/* The help of the options that are taken out before the verb runs. */
const char *usage_shared_options(const struct verb *verb);
/* These three return the exit status. */
int usage_print_help(const struct verb *verb);
int usage_error(const struct verb *verb, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* For what getopt_long() returned as ':' or '?'. */
int usage_bad_option(const struct verb *verb, int option, char **argv);

/* Prints text from a profile or a path without letting it control the terminal. Stops after `most`
 * characters, and returns how many it printed. */
size_t terminal_print_text(FILE *stream, const char *text, size_t length, size_t most);
void terminal_print_path(const char *before, const char *path);
/* Returns the exit status. */
int terminal_print_error(const opscope_error *error);
/* Prints and frees the error, if there is one. Returns the exit status. */
int terminal_report(opscope_error *error);
void terminal_warn_of_health(const opscope_profile *profile, const char *path);
/* Draws a bar on a terminal, and makes an interruption cancel the work cleanly. */
struct opscope_progress terminal_progress(void);
void terminal_clear_progress(void);

/* A closed pipe or a limit on the size of files fails a write, and does not end the program. */
void signals_survive_failed_writes(void);
/* From now on, Ctrl-C, SIGTERM and SIGHUP only ask the work to stop. */
void signals_catch_interruptions(void);
bool signals_have_interrupted(void);
/* After a failure that a signal caused, ends the program by that signal, so that a shell's loop
 * stops too. Otherwise returns the exit status, which is a failure if stdout lost anything. */
int signals_conclude(int status);

/* Set by --cann, which every verb but `run` takes: an enum opscope_cann. */
extern uint32_t cli_cann;
/* Whether --cann=check has found a difference, which makes the exit status 1. */
bool terminal_saw_differences(void);

/* Opens a profile with a progress bar, and warns of its health. */
opscope_error *cli_open(const char *path, bool salvage, opscope_profile **profile);
opscope_error *cli_write_tables(const opscope_profile *profile, const char *folder);
opscope_error *cli_print_top_operators(const opscope_profile *profile);

#endif
