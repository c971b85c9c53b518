#include "python/fibers.h"

enum {
    MAX_FIBERS = 64,
    FRAMELESS_GREENLET = 1, /* it runs a built-in function */
    UNSEEN_GREENLET = 2,
    RESUMABLE = CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR,
};

_Atomic bool fibers_may_be_greenlets;

/* Filled from the end, so that the outermost comes first. */
struct fibers {
    uint64_t ids[MAX_FIBERS];
    size_t first;
};

static bool is_awaitable(python_frame *frame) {
    return frame_code(frame)->co_flags & (CO_COROUTINE | CO_ITERABLE_COROUTINE) ||
           frame_is_named(frame, "__await__");
}

static bool is_context_method(python_frame *frame) {
    return (frame_is_named(frame, "__enter__") || frame_is_named(frame, "__exit__") ||
            frame_is_named(frame, "__aenter__") || frame_is_named(frame, "__aexit__")) &&
           frame_path_has(frame, "contextlib");
}

/* A chain of awaits is one fiber. A generator expression has no statement to hold a range in. A
 * generator that serves as a context manager yields to the block that its ranges are meant for. */
static bool is_fiber(python_frame *frame, python_frame *caller) {
    if (!is_awaitable(frame))
        return !frame_is_named(frame, "<genexpr>") && !(caller && is_context_method(caller));
    return !caller || !(is_awaitable(caller) || frame_code(caller)->co_flags & CO_ASYNC_GENERATOR);
}

/* The id of the innermost generator or coroutine, or 0. */
static uint64_t innermost_generator(const PyThreadState *state) {
    python_frame *frame =
        state && state->exc_info != &state->exc_state ? frame_current(state) : NULL;
    while (frame && !(frame_code(frame)->co_flags & RESUMABLE))
        frame = frame_caller(frame);
    return fiber_of(frame);
}

static void add_generators(struct fibers *fibers, const PyThreadState *state) {
    ptrdiff_t unseen = 0;
    for (const _PyErr_StackItem *item = state->exc_info; item->previous_item;
         item = item->previous_item)
        unseen++;
    for (python_frame *frame = frame_current(state), *caller; frame && unseen > 0; frame = caller) {
        caller = frame_caller(frame);
        if (!(frame_code(frame)->co_flags & RESUMABLE))
            continue;
        unseen--;
        if (fibers->first > 1 && is_fiber(frame, caller))
            fibers->ids[--fibers->first] = fiber_of(frame);
    }
}

static uint64_t find_greenlet(struct fiber_watch *watch, const PyThreadState *state,
                              bool is_native) {
    python_frame *root = frame_current(state);
    if (root && watch->first_root && watch->greenlet_version == state->context_ver)
        return watch->greenlet;
    for (python_frame *frame = root; frame; frame = frame_caller(frame))
        root = frame;
    /* A native thread, as autograd's are, has a new outermost frame for each call into Python. */
    if (!watch->first_root || (!root && is_native))
        watch->first_root = root;
    watch->greenlet_version = state ? state->context_ver : 0;
    watch->greenlet = root == watch->first_root ? 0 : root ? (uintptr_t)root : FRAMELESS_GREENLET;
    return watch->greenlet;
}

static void find_fibers(struct fibers *fibers, struct fiber_watch *watch,
                        const PyThreadState *state, bool is_native) {
    fibers->first = MAX_FIBERS;
    if (state)
        add_generators(fibers, state);
    fibers->ids[--fibers->first] = find_greenlet(watch, state, is_native);
}

bool fibers_record(struct fiber_watch *watch, const PyThreadState *state, uint64_t recording,
                   bool is_native) {
    const void *exception_state = state ? state->exc_info : NULL;
    uint64_t version = state ? state->context_ver : 0, generator = innermost_generator(state);
    if (watch->recording != recording)
        watch->digest = 0;
    else if (watch->exception_state == exception_state && watch->context_version == version &&
             watch->generator == generator)
        return false;
    /* Others may have run meanwhile and launched kernels, even if the same fibers run again. */
    uint64_t unseen = fibers_may_be_greenlets ? UNSEEN_GREENLET : 0;
    if (watch->recording == recording && watch->context_version != version &&
        watch->digest != unseen && opscope_fibers_switch(&unseen, 1))
        watch->digest = unseen;
    struct fibers fibers;
    find_fibers(&fibers, watch, state, is_native);
    uint64_t digest = 0; /* of a lone fiber, it is the id */
    for (size_t at = fibers.first; at < MAX_FIBERS; at++)
        digest = digest * 0x9e3779b97f4a7c15U + fibers.ids[at] + (at - fibers.first);
    if (digest != watch->digest &&
        !opscope_fibers_switch(fibers.ids + fibers.first, MAX_FIBERS - fibers.first))
        return false;
    watch->recording = recording;
    watch->context_version = version;
    watch->digest = digest;
    watch->exception_state = exception_state;
    watch->generator = generator;
    watch->innermost = fibers.ids[MAX_FIBERS - 1];
    return true;
}

uint64_t fibers_innermost(struct fiber_watch *watch, const PyThreadState *state, bool is_native) {
    struct fibers fibers;
    find_fibers(&fibers, watch, state, is_native);
    return fibers.ids[MAX_FIBERS - 1];
}
