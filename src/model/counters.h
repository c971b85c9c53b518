/* The value of a hardware counter is a text's id. Computed values are nearly all different, so a
 * number that fits stands in the id's place, and is printed when it is asked for. */
#ifndef MODEL_COUNTERS_H
#define MODEL_COUNTERS_H

#include "base/put.h"
#include "model/model.h"

#define COUNTER_IS_NUMBER 0x80000000U
#define COUNTER_HAS_DECIMALS 0x40000000U /* the number counts thousandths */
#define COUNTER_LIMIT 0x40000000U

enum {
    COUNTER_ROOM = NUMBER_ROOM /* for a number's text */
};

/* Prints a value that is a number, with at least one decimal if it has any. Returns its end. */
PUT_INLINE char *counter_print(uint32_t value, char *to) {
    uint32_t number = value % COUNTER_LIMIT;
    /* The side of the chip that a kernel does not use fills half of its row with these. */
    if (value == (COUNTER_IS_NUMBER | COUNTER_HAS_DECIMALS))
        return put_string(to, "0.0");
    return value & COUNTER_HAS_DECIMALS ? put_thousandths(to, number) : put_unsigned(to, number);
}

/* The task's value in that column. Empty if it has none. */
static inline struct text counter_text(const struct model *model, const struct task *task,
                                       size_t column, char room[COUNTER_ROOM]) {
    uint32_t value =
        task->counters == NO_ROW ? 0 : model->counter_values.items[task->counters + column];
    return value & COUNTER_IS_NUMBER
               ? (struct text){room, (size_t)(counter_print(value, room) - room)}
               : model_text(model, value);
}

#endif
