#include "api/reply.h"

#include "base/out_of_memory.h"
#include "base/sized.h"
#include "base/utf8.h"

enum {
    USUAL_WIDTH = 100,
    LEAST_WIDTH = 60,
    MOST_WIDTH = 400,
};

opscope_error *reply_begin(struct reply *reply, const struct opscope_answer_options *given) {
    *reply = (struct reply){.failed_allocations = out_of_memory_mark()};
    struct opscope_answer_options *options = &reply->options;
    RETURN_IF_ERROR(sized_read_options(options, sizeof *options, given));
    reply->style = (struct answer_style){
        .rows = options->rows,
        .steps = SIZE_MAX,
        .width = options->width ? (size_t)time_between(options->width, LEAST_WIDTH, MOST_WIDTH)
                                : USUAL_WIDTH,
        .longest_name = SIZE_MAX,
    };
    for (enum side side = BEFORE; side < SIDE_COUNT; side++) {
        struct buffer *name = &reply->names[side];
        utf8_add_repaired(name, text_of(side == BEFORE ? options->before_name : options->name));
        buffer_add_char(name, '\0');
        if (name->failed)
            return error_no_memory();
        reply->style.names[side] = name->bytes;
    }
    return NULL;
}

opscope_error *reply_finish(struct reply *reply, opscope_error *error, const char *what,
                            char **text) {
    if (reply->options.as_json)
        buffer_add_char(&reply->out, '\n');
    for (enum side side = BEFORE; side < SIDE_COUNT; side++)
        buffer_free(&reply->names[side]);
    const char *name = reply->options.name;
    error = out_of_memory_check(reply->failed_allocations, error, "sum up",
                                name && *name ? name : what);
    return reply_hand_over(&reply->out, error, text);
}

opscope_error *reply_hand_over(struct buffer *out, opscope_error *error, char **text) {
    buffer_add_char(out, '\0');
    if (!error && out->failed)
        error = error_no_memory();
    if (error)
        buffer_free(out);
    *text = error ? NULL : out->bytes;
    return error;
}
