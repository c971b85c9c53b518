/* Keeps the process of `opscope run` from ending before its results are written. The other side is
 * src/cli/witness.c. The wait follows the interpreter's finalisation, so the job's files are
 * closed, its output is complete, and its threads run no more Python. */
#include "python/extension.h"

#include <signal.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static struct sockaddr_un witness = {.sun_family = AF_UNIX};
static pid_t job;
static volatile sig_atomic_t connection, interruptions;

/* The first asks the witness to stop. The second ends the wait. */
static void interrupt(int number) {
    int saved = errno;
    if (interruptions++)
        shutdown(connection, SHUT_RDWR);
    else
        send(connection, "", 1, MSG_NOSIGNAL);
    errno = saved;
}

static bool may_be_held(int number) {
    return number != SIGCHLD && number != SIGCONT && number != SIGTSTP && number != SIGTTIN &&
           number != SIGTTOU;
}

/* The job has chosen its exit status and can handle no more signals, so none may end it now. */
static void wait_for_witness(void) {
    struct sigaction before[NSIG];
    bool is_held[NSIG] = {0};
    for (int number = 1; number < NSIG; number++) {
        if (!may_be_held(number) || sigaction(number, NULL, &before[number]) != 0 ||
            before[number].sa_handler == SIG_IGN)
            continue;
        struct sigaction action = {.sa_handler =
                                       number == SIGINT || number == SIGTERM ? interrupt : SIG_IGN};
        is_held[number] = sigaction(number, &action, NULL) == 0;
    }
    if (connect(connection, (struct sockaddr *)&witness, sizeof witness) == 0)
        for (char nothing; read(connection, &nothing, 1) < 0 && errno == EINTR;) {
        }
    for (int number = 1; number < NSIG; number++)
        if (is_held[number])
            sigaction(number, &before[number], NULL);
}

static void at_exit(void) {
    if (getpid() != job || (connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)) < 0)
        return;
    wait_for_witness();
    close(connection);
}

static PyObject *await_results_at_exit(PyObject *module, PyObject *name) {
    const char *text = PyUnicode_AsUTF8(name);
    if (!text)
        return NULL;
    snprintf(witness.sun_path + 1, sizeof witness.sun_path - 1, "%s", text);
    job = getpid();
    Py_AtExit(at_exit); /* if that fails, the results come after the exit */
    Py_RETURN_NONE;
}

PyMethodDef exit_wait_functions[] = {
    {"await_results_at_exit", await_results_at_exit, METH_O, NULL},
    {0},
};
