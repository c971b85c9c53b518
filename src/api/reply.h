/* Making the text that a summary, a diff or a report hands to its caller. */
#ifndef API_REPLY_H
#define API_REPLY_H

#include "write/answers/answers.h"

#include <opscope/answers.h>

struct reply {
    struct opscope_answer_options options;
    struct answer_style style; /* `rows` is 0 unless the options give it */
    struct buffer names[SIDE_COUNT], out;
    unsigned failed_allocations;
};

/* Finish it even if this fails. */
opscope_error *reply_begin(struct reply *reply, const struct opscope_answer_options *given);
/* `what` is for the message if memory has run out, unless the options have a name. */
opscope_error *reply_finish(struct reply *reply, opscope_error *error, const char *what,
                            char **text);

/* Gives `out` away with a terminator, or frees it after an error. */
opscope_error *reply_hand_over(struct buffer *out, opscope_error *error, char **text);

#endif
