/* What a slice of a Perfetto trace carries besides its times: its name, arguments and flows. */
#ifndef WRITE_PERFETTO_ARGUMENTS_H
#define WRITE_PERFETTO_ARGUMENTS_H

#include "analyse/answers/slices.h"
#include "write/perfetto/packets.h"

struct flow_entry {
    uint32_t flow, next;
};

struct arguments {
    const struct model *model;
    /* Flows are numbered: tasks by row, and then the links to backward nodes. Each slice has a list
     * of those that touch it. */
    struct map first_flows; /* (row, kind of slice) to an entry */
    ARRAY(struct flow_entry) flows;
    struct pool extras;
    struct buffer scratch, json;
};

/* Free them even if this fails for lack of memory. */
bool arguments_init(struct arguments *arguments, const struct model *model);
void arguments_free(struct arguments *arguments);

/* Adds to the event that is open. */
void arguments_add(struct arguments *arguments, struct sequence *sequence, struct buffer *out,
                   const struct slice *slice);

#endif
