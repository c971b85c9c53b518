/* Thread-local variables for hot paths. Keep them to a pointer, as their space is scarce. */
#ifndef BASE_THREAD_LOCAL_H
#define BASE_THREAD_LOCAL_H

#include <stdlib.h> /* for __GLIBC__ */

/* This saves a call at each access. Elsewhere the default is already fast, and the space that this
 * needs is often used up by OpenMP. */
#if defined(__x86_64__) && defined(__GLIBC__)
#define FAST_THREAD_LOCAL __attribute__((tls_model("initial-exec"))) _Thread_local
#else
#define FAST_THREAD_LOCAL _Thread_local
#endif

#endif
