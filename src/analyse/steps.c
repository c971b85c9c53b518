/* Steps: the windows of the ranges named ProfilerStep#N. They hold for all threads. */
#include "analyse/analyse.h"

#include <stdlib.h>

static int64_t parse_step_number(struct text name) {
    static const char prefix[] = "ProfilerStep#";
    size_t first_digit = sizeof prefix - 1;
    if (!text_starts_with(name, prefix) || name.length == first_digit ||
        name.length > first_digit + 18)
        return -1;
    int64_t number = 0;
    for (size_t at = first_digit; at < name.length; at++) {
        if (name.bytes[at] < '0' || name.bytes[at] > '9')
            return -1;
        number = number * 10 + (name.bytes[at] - '0');
    }
    return number;
}

static int compare_starts(const void *a, const void *b) {
    return COMPARE(((const struct step *)a)->start, ((const struct step *)b)->start);
}

bool analyse_steps(struct model *model) {
    struct ranges *ranges = &model->ranges;
    for (size_t row = 0; row < ranges->count; row++) {
        int64_t number = parse_step_number(model_text(model, ranges->name[row]));
        if (number < 0)
            continue;
        ranges->flags[row] |= RANGE_STEP;
        if (!ARRAY_PUSH(model->steps, (struct step){.number = number,
                                                    .start = ranges->start[row],
                                                    .end = ranges->end[row]}))
            return false;
    }
    array_sort(model->steps.items, model->steps.count, sizeof(struct step), compare_starts);
    return true;
}

uint32_t steps_row_at(const struct model *model, int64_t time) {
    size_t begun = 0;
    for (size_t later = model->steps.count; begun < later;) {
        size_t middle = begun + (later - begun) / 2;
        if (model->steps.items[middle].start <= time)
            begun = middle + 1;
        else
            later = middle;
    }
    return begun && time <= model->steps.items[begun - 1].end ? (uint32_t)begun - 1 : NO_ROW;
}

int64_t steps_number_at(const struct model *model, int64_t time) {
    uint32_t row = steps_row_at(model, time);
    return row == NO_ROW ? -1 : model->steps.items[row].number;
}
