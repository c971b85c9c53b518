/* The work is done in a child process, so that the limits hold whatever the capture is like. */
#include "cli/run_results.h"

#include "base/buffer.h"
#include "base/file.h"
#include "base/time_now.h"
#include "cli/profiles.h"

#include <fcntl.h>
#include <ftw.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

#define RUN_REPORT "opscope-report.html" /* in the capture's folder */

enum {
    /* The promise is 10 s and 2 GiB. The rest is for the job's exit, and the program's pages. */
    MOST_MS = 8500,
    MOST_MEMORY = 1920 << 20,
    /* These leave time for a second, smaller attempt. */
    FIRST_MS = 6500,
    FIRST_CPU_SECONDS = 6,
    /* What is read and analysed. Each of the first three takes about two seconds of CPU time. */
    MOST_BYTES = 64 << 20,
    MOST_VENDOR_BYTES = 1 << 30,
    HUGE_PART_BYTES = 24 << 20,
    SECOND_BYTES = 2 << 20,
    /* From this size, most of the time goes to passing over the capture's beginning. */
    HUGE_BYTES = 256 << 20,
    SUMMARY_ROWS = 10,
    OPEN_FOLDERS = 16,
};

/* What a worker tells its parent, as one byte each. */
enum news {
    SUMMARY_PRINTED = 's',
    REPORT_WRITTEN = 'r',
};

struct attempt {
    const char *capture;
    bool with_tables, is_last;
    uint64_t latest_bytes; /* 0 for the whole, with the vendor's files */
    int64_t deadline_ms;   /* 0 for no limits at all */
};

struct outcome {
    bool has_summary, has_report, is_cancelled;
};

static struct { uint64_t own, vendors; } capture_bytes;

static int add_size(const char *path, const struct stat *status, int kind, struct FTW *place) {
    bool is_own = text_ends_with(text_of(path), ".opscope");
    if (kind == FTW_F)
        *(is_own ? &capture_bytes.own : &capture_bytes.vendors) += (uint64_t)status->st_size;
    return 0;
}

/* Prints "LABEL opscope VERB CAPTURE REST", quoted for a shell. */
static void print_command(const char *label, const char *verb, const char *capture,
                          const char *rest) {
    static const char plain[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-+./:@,";
    const char *quote = capture[strspn(capture, plain)] ? "'" : "";
    printf("%-10sopscope %s %s%s", label, verb, quote, *capture == '-' ? "./" : "");
    for (struct text left = text_of(capture); left.bytes;) {
        struct text piece = text_take_item(&left, '\'');
        terminal_print_text(stdout, piece.bytes, piece.length, SIZE_MAX);
        fputs(left.bytes ? "'\\''" : "", stdout);
    }
    printf("%s%s\n", quote, rest);
}

/* It takes a hundredth of the free space, or what the capture has left of its own tenth. */
static bool has_room(const char *folder, uint64_t bytes) {
    struct statvfs disk;
    if (statvfs(folder, &disk) != 0 || !disk.f_blocks)
        return true;
    uint64_t room = (uint64_t)disk.f_bavail * disk.f_frsize;
    uint64_t taken = capture_bytes.own + capture_bytes.vendors;
    return bytes <= room / 100 || taken + bytes <= (room + taken) / 10;
}

static opscope_error *write_report(const opscope_profile *profile, const char *capture) {
    struct opscope_answer_options options = {.size = sizeof options, .name = capture};
    AUTO_FREE char *path = path_join(capture, RUN_REPORT);
    char *page;
    if (!path)
        return error_no_memory();
    RETURN_IF_ERROR(opscope_profile_report(profile, NULL, &options, &page));
    struct stat status;
    const char *obstacle = lstat(path, &status) == 0          ? "another file has its name"
                           : !has_room(capture, strlen(page)) ? "the disk is nearly full"
                                                              : NULL;
    if (obstacle) {
        free(page);
        return error_new(EIO, "%s was not written, as %s", path, obstacle);
    }
    RETURN_IF_ERROR(cli_write_text(path, page));
    terminal_print_line("Report:   ", path);
    return NULL;
}

static opscope_error *write_tables(const opscope_profile *profile, const char *capture) {
    struct opscope_export_options options = {.size = sizeof options,
                                             .progress = terminal_progress()};
    AUTO_FREE char *tables = path_join(capture, OPSCOPE_TABLE_FOLDER);
    opscope_error *error =
        tables ? opscope_profile_write_tables(profile, tables, &options) : error_no_memory();
    terminal_clear_progress();
    if (!error) {
        terminal_print_line("Tables:   ", tables);
        puts("Timeline: trace_view.json, beside the tables; open it at https://ui.perfetto.dev");
    }
    return error;
}

static bool has_one_output(void) {
    struct stat output, messages;
    return fstat(STDOUT_FILENO, &output) == 0 && fstat(STDERR_FILENO, &messages) == 0 &&
           output.st_dev == messages.st_dev && output.st_ino == messages.st_ino;
}

static opscope_error *print_summary(const opscope_profile *profile, const struct attempt *attempt) {
    cli_answer.rows = SUMMARY_ROWS;
    AUTO_FREE char *text = NULL;
    RETURN_IF_ERROR(opscope_profile_summary(profile, cli_answer_options(attempt->capture), &text));
    terminal_clear_progress();
    if (!has_one_output()) /* else the summary's own first lines are enough */
        terminal_warn_of_health(profile, attempt->capture);
    printf("\n%s\n", text);
    terminal_print_line("Capture:  ", attempt->capture);
    return NULL;
}

static void tell(int parent, enum news news) {
    fflush(stdout);
    if (write(parent, &(char){(char)news}, 1) < 0)
        _exit(EXIT_FAILED);
}

static void lower_limit(int resource, rlim_t most) {
    struct rlimit limit;
    if (getrlimit(resource, &limit) == 0 && limit.rlim_cur > most)
        setrlimit(resource, &(struct rlimit){most, most});
}

static _Noreturn void work(const struct attempt *attempt, int parent) {
    signals_catch_interruptions();
    cli_reading.salvage = true; /* the job may have been killed */
    if (attempt->deadline_ms) {
        lower_limit(RLIMIT_DATA, MOST_MEMORY);
        if (!attempt->is_last)
            lower_limit(RLIMIT_CPU, FIRST_CPU_SECONDS);
        cli_reading.latest_bytes = attempt->latest_bytes;
        /* msprof takes minutes, and if it is stopped it leaves half an export. */
        cli_reading.cann = OPSCOPE_CANN_NATIVE;
    } else {
        sigset_t terminate;
        sigemptyset(&terminate);
        sigaddset(&terminate, SIGTERM);
        sigprocmask(SIG_UNBLOCK, &terminate, NULL);
    }
    opscope_profile *profile;
    opscope_error *error = opscope_profile_open(attempt->capture, cli_open_options(), &profile);
    if (error || (error = print_summary(profile, attempt)))
        _exit(attempt->is_last ? terminal_report(error) : EXIT_FAILED);
    tell(parent, SUMMARY_PRINTED);
    if (terminal_report(write_report(profile, attempt->capture)) == EXIT_DONE)
        tell(parent, REPORT_WRITTEN);
    if (attempt->with_tables)
        terminal_report(write_tables(profile, attempt->capture));
    fflush(stdout);
    _exit(EXIT_DONE);
}

/* Returns when the worker has ended or must be killed. */
static void follow(const struct attempt *attempt, pid_t worker, int news, int job,
                   struct outcome *outcome) {
    struct pollfd events[] = {{news, POLLIN, 0}, {job, POLLIN, 0}};
    for (char byte;;) {
        int64_t left_ms = attempt->deadline_ms ? attempt->deadline_ms - monotonic_ms() : -1;
        if (attempt->deadline_ms && left_ms <= 0)
            return;
        if (poll(events, COUNT_OF(events), (int)left_ms) <= 0)
            continue;
        if (events[0].revents) {
            if (read(news, &byte, 1) != 1)
                return;
            *(byte == SUMMARY_PRINTED ? &outcome->has_summary : &outcome->has_report) = true;
            continue;
        }
        events[1].fd = -1;
        outcome->is_cancelled = read(job, &byte, 1) == 1; /* else it has been killed meanwhile */
        if (outcome->is_cancelled && attempt->deadline_ms)
            return;
        if (outcome->is_cancelled)
            kill(worker, SIGTERM); /* it removes the tables that it has begun */
    }
}

static struct outcome make_attempt(const struct attempt *attempt, int job) {
    struct outcome outcome = {0};
    int news[2];
    if (pipe2(news, O_CLOEXEC) != 0)
        return outcome;
    pid_t worker = fork();
    if (worker == 0)
        work(attempt, news[1]);
    close(news[1]);
    if (worker > 0) {
        follow(attempt, worker, news[0], job, &outcome);
        kill(worker, SIGKILL);
        waitpid(worker, NULL, 0);
    }
    close(news[0]);
    return outcome;
}

/* A second attempt at a huge capture would be hardly quicker, so the first gets all the time. */
static struct attempt plan_first_attempt(const char *capture, int64_t start_ms) {
    if (capture_bytes.own > HUGE_BYTES)
        return (struct attempt){capture, .latest_bytes = HUGE_PART_BYTES,
                                .deadline_ms = start_ms + MOST_MS};
    bool fits = capture_bytes.own <= MOST_BYTES && capture_bytes.vendors <= MOST_VENDOR_BYTES;
    return (struct attempt){capture, .latest_bytes = fits ? 0 : MOST_BYTES,
                            .deadline_ms = start_ms + FIRST_MS};
}

void run_results_write(const char *capture, bool with_tables, int job) {
    /* A flight recorder removes its ring, unless it is killed. */
    if (!path_is_folder(capture))
        return;
    if (rmdir(capture) == 0) {
        terminal_warn("nothing was recorded: PyTorch was never imported, or the recording did not "
                      "start");
        return;
    }
    int64_t start_ms = monotonic_ms();
    nftw(capture, add_size, OPEN_FOLDERS, FTW_PHYS);
    struct attempt attempt = with_tables ? (struct attempt){capture, true, .is_last = true}
                                         : plan_first_attempt(capture, start_ms);
    struct outcome outcome = make_attempt(&attempt, job);
    if (!outcome.has_summary && !outcome.is_cancelled && !attempt.is_last) {
        attempt = (struct attempt){capture, .is_last = true, .latest_bytes = SECOND_BYTES,
                                   .deadline_ms = start_ms + MOST_MS};
        outcome = make_attempt(&attempt, job);
    }
    if (!outcome.has_summary) {
        bool is_late = attempt.deadline_ms && monotonic_ms() >= attempt.deadline_ms;
        terminal_warn(is_late ? "there is no summary, as the capture could not be read in 10 s"
                              : "there is no summary");
        terminal_print_line("Capture:  ", capture);
    }
    if (!outcome.has_report)
        print_command("Report:", "report", capture, " -o report.html");
    if (!outcome.has_summary || attempt.latest_bytes)
        print_command("Whole:", "summary", capture, "");
    if (!with_tables) {
        print_command("Timeline:", "export", capture, " -o trace.json.gz");
        print_command("Tables:", "analyse", capture, "");
    }
    fflush(stdout);
}
