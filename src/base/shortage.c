#include "base/shortage.h"

static _Thread_local unsigned shortages;

void shortage_note(void) {
    shortages++;
}

unsigned shortage_mark(void) {
    return shortages;
}

void shortage_forget(unsigned mark) {
    shortages = mark;
}

opscope_error *shortage_check(unsigned mark, opscope_error *error, const char *action,
                              const char *path) {
    int code = error ? opscope_error_code(error) : 0;
    if (code == ECANCELED || (code != ENOMEM && shortages == mark))
        return error;
    opscope_error_free(error);
    return error_system(ENOMEM, "cannot %s %s", action, path);
}
