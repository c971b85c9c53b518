/* Interruptions and failed writes, which must not end the program before it has cleaned up. */
#include "base/error.h"
#include "base/time_now.h"
#include "cli/cli.h"

#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

enum {
    /* `timeout` and a closing terminal send their signal twice, and so does a hasty hand. */
    GRACE_MS = 1000
};

static atomic_int interruption; /* the first signal's number */
static atomic_llong interrupted_ms;

static void end_by(int number) {
    signal(number, SIG_DFL);
    raise(number);
}

static void note_interruption(int number) {
    int64_t now_ms = monotonic_ms();
    if (!interruption) {
        interrupted_ms = now_ms;
        interruption = number;
    } else if (now_ms - interrupted_ms > GRACE_MS) { /* the work is stuck */
        end_by(number);
    }
}

static void do_nothing(int number) {}

static void catch_signal(int number, void (*handler)(int), bool even_if_ignored) {
    struct sigaction action = {.sa_handler = handler}, before;
    sigfillset(&action.sa_mask);
    if (even_if_ignored || (sigaction(number, NULL, &before) == 0 && before.sa_handler != SIG_IGN))
        sigaction(number, &action, NULL);
}

/* They are caught and not ignored, as a child would go on ignoring them. */
void signals_survive_failed_writes(void) {
    catch_signal(SIGPIPE, do_nothing, false);
    catch_signal(SIGXFSZ, do_nothing, false);
}

void signals_catch_interruptions(void) {
    catch_signal(SIGINT, note_interruption, true);
    catch_signal(SIGTERM, note_interruption, true);
    catch_signal(SIGHUP, note_interruption, false); /* for nohup */
}

bool signals_have_interrupted(void) {
    return interruption != 0;
}

static bool has_reader_left(void) {
    struct pollfd output = {.fd = STDOUT_FILENO};
    return poll(&output, 1, 0) == 1 && output.revents & (POLLERR | POLLHUP);
}

int signals_conclude(int status) {
    int cause = fflush(stdout) != 0 ? errno : 0;
    if (status == EXIT_FAILED && interruption)
        end_by(interruption);
    if (status != EXIT_DONE || !ferror(stdout))
        return status;
    /* As with `| head`, which wants no message. */
    if (has_reader_left())
        end_by(SIGPIPE);
    return terminal_report(
        cause ? error_system(cause, "cannot write the results")
              : error_new(EIO, "cannot write the results; check where the output is sent"));
}
