#include "base/out_of_memory.h"

static _Thread_local unsigned failed_allocations;

void out_of_memory_note(void) {
    failed_allocations++;
}

unsigned out_of_memory_mark(void) {
    return failed_allocations;
}

void out_of_memory_forget(unsigned mark) {
    failed_allocations = mark;
}

opscope_error *out_of_memory_check(unsigned mark, opscope_error *error, const char *action,
                                   const char *path) {
    int code = error ? opscope_error_code(error) : 0;
    if (code == ECANCELED || (code != ENOMEM && failed_allocations == mark))
        return error;
    opscope_error_free(error);
    return error_system(ENOMEM, "cannot %s %s", action, path);
}
