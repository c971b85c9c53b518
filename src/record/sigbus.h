/* Surviving a mapped capture that loses its pages, as when it is truncated.
 *
 * A fault in a watched mapping gets a blank page, and the thread goes on. Every other SIGBUS goes
 * to the action that the job had. */
#ifndef RECORD_SIGBUS_H
#define RECORD_SIGBUS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct sigbus_watch;

/* `tag` is not 0, and rises from file to file. NULL if there is no memory. */
struct sigbus_watch *sigbus_watch(void *memory, size_t size, uint64_t tag);
/* Call it before the memory is unmapped. `watch` may be NULL. */
void sigbus_unwatch(struct sigbus_watch *watch);
/* The highest tag of a mapping that has faulted, or 0. */
uint64_t sigbus_latest_fault(void);

/* Puts the handler in front of the job's, and unblocks the signal on this thread. The job may
 * change both at any time, so the recorder calls this on all of its slow paths. */
void sigbus_install(void);
/* Gives the signal back, unless the job has put a handler in front of ours. */
void sigbus_uninstall(void);
/* In a forked child, which has none of the mappings. */
void sigbus_abandon(void);

/* Swaps the pages at `address` in one step: for the file's first pages, or for blank ones if `fd`
 * is -1. A thread that is writing there lands in the old pages or the new, and never faults. */
bool replace_pages(void *address, size_t size, int fd);
/* NULL if there is no memory. */
void *map_blank_pages(size_t size);

#endif
