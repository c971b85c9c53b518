#include "base/nearest.h"

#include <strings.h>

enum {
    LONGEST = 64, /* the rest of a name is not compared */
    OMISSION = 1, /* people leave out more than they add: "dur" for "duration_ns" */
    OTHER_EDIT = 4,
    PREFIX_BONUS = 4, /* divides the distance of a name that starts with what was typed */
};

static size_t least(size_t a, size_t b) {
    return a < b ? a : b;
}

/* Levenshtein's, without regard to case. */
static size_t edit_distance(struct text typed, struct text known) {
    size_t costs[LONGEST + 1], width = least(known.length, LONGEST);
    for (size_t column = 0; column <= width; column++)
        costs[column] = column * OMISSION;
    for (size_t row = 0; row < least(typed.length, LONGEST); row++) {
        size_t diagonal = costs[0];
        costs[0] += OTHER_EDIT;
        for (size_t column = 1; column <= width; column++) {
            bool differs = (typed.bytes[row] | 0x20) != (known.bytes[column - 1] | 0x20);
            size_t replaced = diagonal + (differs ? OTHER_EDIT : 0);
            diagonal = costs[column];
            costs[column] =
                least(replaced, least(diagonal + OTHER_EDIT, costs[column - 1] + OMISSION));
        }
    }
    return costs[width];
}

void nearest_offer(struct nearest *nearest, const char *name) {
    for (size_t at = 0; at < nearest->count; at++)
        if (strcmp(nearest->best[at].name, name) == 0)
            return;
    size_t distance = edit_distance(nearest->wanted, text_of(name)), place = nearest->count;
    if (!strncasecmp(name, nearest->wanted.bytes, nearest->wanted.length))
        distance /= PREFIX_BONUS;
    for (; place && nearest->best[place - 1].distance > distance; place--)
        if (place < MOST_NEAREST)
            nearest->best[place] = nearest->best[place - 1];
    if (place < MOST_NEAREST)
        nearest->best[place] = (struct near_name){name, distance};
    nearest->count = least(nearest->count + 1, MOST_NEAREST);
}

void nearest_add_names(const struct nearest *nearest, struct buffer *out) {
    for (size_t at = 0; at < nearest->count; at++)
        buffer_printf(out, "%s%s", at ? ", " : "", nearest->best[at].name);
}
