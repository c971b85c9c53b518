/* Each thread's state, and the hook that brings it up to date before a range begins. */
#include "python/thread.h"

#include "python/hooks.h"
#include "python/with_blocks.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

FAST_THREAD_LOCAL struct python_thread *python_thread;
static FAST_THREAD_LOCAL const struct opscope_range_info *our_range; /* while it begins */
static pthread_key_t exit_key;

static void free_thread(void *argument) {
    struct python_thread *thread = argument;
    python_thread = NULL;
    tracer_free_stack(&thread->stack);
    free(thread);
}

static bool lasts_with_thread(const PyThreadState *state) {
    python_frame *root = NULL;
    for (python_frame *frame = frame_current(state); frame; frame = frame_caller(frame))
        root = frame;
    return (root && frame_is_named(root, "_bootstrap")) || /* threading's */
           (state && state->id == 1 && syscall(SYS_gettid) == getpid());
}

struct python_thread *thread_create(void) {
    int saved_errno = errno;
    struct python_thread *thread = calloc(1, sizeof *thread);
    if (thread && pthread_setspecific(exit_key, thread) == 0) {
        PyThreadState *state = PyGILState_GetThisThreadState();
        thread->lasting_state = lasts_with_thread(state) ? state : NULL;
        python_thread = thread;
    } else {
        free(thread);
    }
    errno = saved_errno;
    return python_thread;
}

static void skip_hook_until_switch(const PyThreadState *state) {
    opscope_range_skip_hook((struct opscope_watched_word[]){
        {(const void *)&tracer_current_detail, TRACER_OFF},
        {&state->exc_info, (uintptr_t)state->exc_info},
        {&state->context_ver, state->context_ver},
    });
}

/* A native thread's fibers matter once Python begins a range there, and that never skips the hook.
 */
static void skip_hook_outside_python(struct python_thread *thread, const PyThreadState *state,
                                     uint64_t recording) {
    uint64_t wanted = state && frame_innermost(state) ? 0 : recording;
    if (wanted == thread->skips_hook_in)
        return;
    struct opscope_watched_word off = {(const void *)&tracer_current_detail, TRACER_OFF};
    opscope_range_skip_hook(wanted ? (struct opscope_watched_word[]){off, off, off} : NULL);
    thread->skips_hook_in = wanted;
}

static void follow_fibers(struct python_thread *thread, const PyThreadState *state,
                          bool is_user_range, uint64_t recording) {
    bool is_native = !thread->lasting_state;
    bool has_switched = !fibers_are_known(&thread->fibers, state, is_user_range, recording) &&
                        fibers_record(&thread->fibers, state, recording, is_native);
    if (is_native)
        skip_hook_outside_python(thread, state, recording);
    else if (has_switched)
        skip_hook_until_switch(state);
}

static bool confirm_stack(struct python_thread *thread, PyThreadState *state) {
    if (!hooks_keep(state) || !tracer_confirm(&thread->stack, frame_current(state)))
        return false;
    tracer_set_line(&thread->stack, frame_current(state));
    return true;
}

__attribute__((noinline)) static unsigned catch_up(const struct opscope_range_info *info,
                                                   uint64_t recording) {
    struct python_thread *thread = thread_get();
    if (!thread)
        return tracer_detail() == TRACER_OFF ? 0 : OPSCOPE_DOUBT_STACK;
    PyThreadState *state = thread_state(thread);
    bool is_user_range = info->scope == OPSCOPE_SCOPE_USER;
    follow_fibers(thread, state, is_user_range, recording);
    unsigned doubts = 0;
    if (is_user_range && thread->fibers.innermost)
        doubts = with_blocks_doubt_range(state, thread->fibers.innermost, info == our_range);
    bool has_stack = tracer_detail() == TRACER_OFF || confirm_stack(thread, state);
    return doubts | (has_stack ? 0 : OPSCOPE_DOUBT_STACK);
}

/* A thread may still free tensors after Python has deleted its state, so this asks for that. */
__attribute__((noinline)) static unsigned before_other_event(uint64_t recording) {
    const PyThreadState *state = python_thread ? PyGILState_GetThisThreadState() : NULL;
    if (state && !fibers_are_known(&python_thread->fibers, state, false, recording))
        follow_fibers(python_thread, state, false, recording);
    return 0;
}

/* Without the tracer, the usual case calls nothing. */
static unsigned before_range(const struct opscope_range_info *info, uint64_t recording) {
    if (!info)
        return before_other_event(recording);
    struct python_thread *thread = python_thread;
    const PyThreadState *state = thread ? thread->lasting_state : NULL;
    bool is_user_range = info->scope == OPSCOPE_SCOPE_USER;
    if (UNLIKELY(!state || !fibers_are_known(&thread->fibers, state, is_user_range, recording) ||
                 (is_user_range && thread->fibers.innermost)))
        return catch_up(info, recording);
    if (tracer_detail() == TRACER_OFF)
        return 0;
    if (UNLIKELY(!hooks_are_ours(state) || !tracer_ends_in(&thread->stack, frame_innermost(state))))
        return catch_up(info, recording);
    tracer_set_line(&thread->stack, frame_innermost(state));
    return 0;
}

opscope_range thread_begin_range(const struct opscope_range_info *info) {
    our_range = info;
    opscope_range range = opscope_range_begin_with(info);
    our_range = NULL;
    return range;
}

static PyObject *expect_greenlets(PyObject *module, PyObject *unused) {
    fibers_may_be_greenlets = true;
    Py_RETURN_NONE;
}

static PyObject *current_fiber(PyObject *module, PyObject *unused) {
    struct python_thread *thread = thread_get();
    return thread ? PyLong_FromUnsignedLongLong(fibers_innermost(
                        &thread->fibers, PyThreadState_Get(), !thread->lasting_state))
                  : PyErr_NoMemory();
}

static void remove_range_hook(void) {
    opscope_range_set_hook(NULL);
}

int thread_register(PyObject *module) {
    static PyMethodDef functions[] = {
        {"expect_greenlets", expect_greenlets, METH_NOARGS, NULL},
        {"current_fiber", current_fiber, METH_NOARGS, NULL},
        {0},
    };
    if ((errno = pthread_key_create(&exit_key, free_thread))) {
        PyErr_SetFromErrno(PyExc_OSError);
        return -1;
    }
    opscope_range_set_hook(before_range);
    Py_AtExit(remove_range_hook); /* a C program may record on after its interpreter is gone */
    return PyModule_AddFunctions(module, functions);
}
