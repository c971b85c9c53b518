/* The processes that are recording below a folder, and what each is doing at present.
 *
 * This only reads their capture files, so it works on a process that is hung or stopped. */
#ifndef READ_CAPTURE_LIVE_H
#define READ_CAPTURE_LIVE_H

#include "read/capture/timebase.h"
#include "read/capture/tracker.h"

struct live_process {
    char *path;
    bool is_found;   /* its file was there at the last update */
    bool is_ignored; /* it is finished, or a tap */
    bool is_shown;   /* it could be read, and no later process has taken its place */
    bool is_running;
    opscope_error *error; /* why it could not be read */

    struct capture_header header;
    struct timebase timebase;
    struct tracker tracker;
    int64_t now;              /* Unix time; for a dead process, of its last event */
    int64_t rank, world_size; /* -1 and 0 if not known */
    struct buffer job;        /* the same for all ranks of a job; may be empty */
    int64_t operators_every;  /* in one step of so many; 0 for never */
    struct pool frame_names;
    struct map frames; /* to their names */
};

/* Zero-initialise it. */
struct live_folder {
    ARRAY(struct live_process *) processes; /* by job, then rank */
};

/* The latest that a process entered in one group. */
struct live_collective {
    const struct live_process *process;
    struct text group, operation;
    uint64_t number;
    uint32_t group_size;
    int64_t time;
};

struct live_collectives {
    struct live_collective *items;
    size_t count, capacity;
};

opscope_error *live_update(struct live_folder *folder, const char *path);
void live_free(struct live_folder *folder);

/* Unix time, from a follower's ticks. */
int64_t live_time(const struct live_process *process, uint64_t ticks);
struct text live_frame_name(const struct live_process *process, uint32_t frame);
/* Appends one for each of its groups. False if there is no memory. */
bool live_add_collectives(const struct live_process *process, struct live_collectives *list);

#endif
