/* Keeping all signals from the calling thread for a moment. */
#ifndef BASE_SIGNALS_H
#define BASE_SIGNALS_H

#include <signal.h>

/* Returns the mask to go back to. A thread that is started meanwhile never takes a signal. */
static inline sigset_t signals_hold(void) {
    sigset_t all, previous;
    sigfillset(&all);
    sigdelset(&all, SIGBUS); /* a fault that is blocked kills the process */
    pthread_sigmask(SIG_BLOCK, &all, &previous);
    return previous;
}

static inline void signals_release(const sigset_t *previous) {
    pthread_sigmask(SIG_SETMASK, previous, NULL);
}

#endif
