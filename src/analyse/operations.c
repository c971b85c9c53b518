/* The names of collective operations, whatever a library calls them. */
#include "analyse/collective_rows.h"

#include <ctype.h>

const char *operation_named(struct text name) {
    /* The first that is found counts. */
    static const char *const words[][2] = {
        {"allreduce", "allreduce"},
        {"allgather", "allgather"},
        {"reducescatter", "reducescatter"},
        {"alltoall", "alltoall"},
        {"barrier", "barrier"},
        {"broadcast", "broadcast"},
        {"sendrecv", "sendrecv"},
        {"send", "send"},
        {"recv", "recv"},
        {"receive", "recv"},
        {"reduce", "reduce"},
        {"gather", "gather"},
        {"scatter", "scatter"},
        {"batchopissue", "sendrecv"},
    };
    char letters[96] = {0};
    for (size_t at = 0, count = 0; at < name.length && count + 1 < sizeof letters; at++)
        if (name.bytes[at] != '_')
            letters[count++] = (char)tolower((unsigned char)name.bytes[at]);
    for (size_t at = 0; at < COUNT_OF(words); at++)
        if (strstr(letters, words[at][0]))
            return words[at][1];
    return NULL;
}

bool operation_is_point_to_point(struct text operation) {
    return text_starts_with(operation, "send") || text_is(operation, "recv");
}

bool operation_synchronises(struct text operation) {
    return text_starts_with(operation, "all") || text_is(operation, "reducescatter") ||
           text_is(operation, "barrier");
}
