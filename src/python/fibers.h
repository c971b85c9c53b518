/* Telling which greenlet, task and generators a thread runs, whichever library schedules them.
 *
 * None of this needs the GIL or a hook. Python changes `exc_info` whenever a generator or coroutine
 * starts or stops running, and greenlet and event loops raise `context_ver` at each switch. */
#ifndef PYTHON_FIBERS_H
#define PYTHON_FIBERS_H

#include "python/interpreter.h"

/* Zero-initialise it. Its pointers are only compared. */
struct fiber_watch {
    /* When the recorder was last told: */
    uint64_t recording, context_version, digest;
    const void *exception_state;
    uint64_t generator; /* the innermost, also if it is no fiber */
    uint64_t innermost; /* of the fibers */

    /* A greenlet is known by its outermost frame. The first that is seen is the fiber 0. */
    uint64_t greenlet, greenlet_version;
    const python_frame *first_root;
};

/* Whether greenlet has been imported. A switch may then leave the thread's first fiber too. */
extern _Atomic bool fibers_may_be_greenlets;

static inline uint64_t fiber_of(python_frame *frame) {
    return frame ? (uintptr_t)frame ^ (uint64_t)(uintptr_t)frame_code(frame) << 20 : 0;
}

/* If this is false, call fibers_record(). A new generator may have the address of one that has
 * ended, which matters only to a range that it could hold. */
static inline bool fibers_are_known(const struct fiber_watch *watch, const PyThreadState *state,
                                    bool is_user_range, uint64_t recording) {
    if (!state)
        return watch->recording == recording && !watch->exception_state;
    return watch->recording == recording && watch->exception_state == state->exc_info &&
           watch->context_version == state->context_ver &&
           (state->exc_info == &state->exc_state || !is_user_range ||
            fiber_of(frame_innermost(state)) == watch->generator);
}

/* Returns whether the state was another than the last time, and the recorder now knows it. */
bool fibers_record(struct fiber_watch *watch, const PyThreadState *state, uint64_t recording,
                   bool is_native);
uint64_t fibers_innermost(struct fiber_watch *watch, const PyThreadState *state, bool is_native);

#endif
