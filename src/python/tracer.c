#include "python/tracer.h"

#include "base/array.h"
#include "python/frames.h"

#include <frameobject.h> /* Python.h has all of it only from 3.11 */
#include <pthread.h>

struct entry {
    const PyCodeObject *code; /* NULL for a built-in function */
    bool is_recorded;
};

struct thread_stack {
    uint64_t epoch; /* the stack is known if this is the tracer's */
    /* Inside the compiler or the profiler: the depth of the calls that have no entry, plus 1 for
     * the one that entered it. */
    size_t hidden_depth;
    ARRAY(struct entry) entries;
};

static _Thread_local struct thread_stack thread_stack;
static pthread_key_t exit_key;
static bool has_exit_key;

static enum tracer_detail detail;
static uint64_t epoch = 1;
static PyObject *module_call_code, *self_name;

static void free_stack(void *argument) {
    struct thread_stack *stack = argument;
    free(stack->entries.items);
    *stack = (struct thread_stack){0};
}

void tracer_configure(enum tracer_detail wanted, PyObject *module_call, PyObject *path_prefixes) {
    if (detail != TRACER_OFF)
        opscope_call_leave_everywhere();
    has_exit_key = has_exit_key || pthread_key_create(&exit_key, free_stack) == 0;
    if (!self_name && !(self_name = PyUnicode_InternFromString("self")))
        PyErr_Clear();
    detail = wanted;
    epoch++;
    Py_XSETREF(module_call_code, Py_XNewRef(module_call));
    frames_reset(path_prefixes);
    modules_reset();
}

enum tracer_detail tracer_detail(void) {
    return detail;
}

static inline void push(struct thread_stack *stack, const PyCodeObject *code, bool is_recorded,
                        opscope_frame frame) {
    if (ARRAY_PUSH(stack->entries, (struct entry){code, is_recorded}) && is_recorded)
        opscope_call_enter(frame, detail == TRACER_CALLS);
}

static inline void pop(struct thread_stack *stack) {
    if (stack->entries.items[--stack->entries.count].is_recorded)
        opscope_call_leave();
}

static PyObject *self_of(PyFrameObject *frame) {
    if (!frame || !self_name)
        return NULL;
#if PY_VERSION_HEX >= 0x030c0000
    PyObject *self = PyFrame_GetVar(frame, self_name);
#else
    PyObject *locals = PyObject_GetAttrString((PyObject *)frame, "f_locals");
    PyObject *self = locals ? PyObject_GetItem(locals, self_name) : NULL;
    Py_XDECREF(locals);
#endif
    if (!self)
        PyErr_Clear();
    return self;
}

/* Ours are named "opscope", or that and their job. `frame` is that of a Thread's method. */
static bool is_own_thread(PyFrameObject *frame) {
    PyObject *thread = self_of(frame);
    PyObject *name = thread ? PyObject_GetAttrString(thread, "_name") : NULL;
    const char *text = name ? PyUnicode_AsUTF8(name) : NULL;
    bool is_own = text && strncmp(text, "opscope", strlen("opscope")) == 0;
    Py_XDECREF(name);
    Py_XDECREF(thread);
    PyErr_Clear();
    return is_own;
}

/* `frame` is NULL for the current one. Unless the kind is ordinary, the code's calls are hidden. */
static inline enum code_kind push_code(struct thread_stack *stack, PyCodeObject *code,
                                       PyFrameObject *frame) {
    PyObject *module =
        (PyObject *)code == module_call_code ? self_of(frame ? frame : PyEval_GetFrame()) : NULL;
    if (module) {
        push(stack, code, true, modules_frame(module));
        Py_DECREF(module);
        return CODE_ORDINARY;
    }
    struct code_frame known =
        detail == TRACER_MODULES ? (struct code_frame){0} : frames_for_code(code);
    if (UNLIKELY(known.kind == CODE_THREAD_START))
        known.kind = is_own_thread(frame ? frame : PyEval_GetFrame()) ? CODE_OWN : CODE_ORDINARY;
    push(stack, code, detail != TRACER_MODULES && known.kind != CODE_OWN, known.frame);
    return known.kind;
}

/* `opscope run` and what started it are no part of the program. */
static bool is_launcher(const PyCodeObject *code) {
    static PyObject *suffix;
    if (!suffix && !(suffix = PyUnicode_InternFromString("/opscope/_run.py")))
        PyErr_Clear();
    return suffix && PyUnicode_Tailmatch(code->co_filename, suffix, 0, PY_SSIZE_T_MAX, 1) == 1;
}

static PyCodeObject *borrow_code(PyFrameObject *frame) {
    PyCodeObject *code = PyFrame_GetCode(frame);
    Py_DECREF(code);
    return code;
}

static void rebuild(struct thread_stack *stack) {
    if (stack->epoch != epoch)
        stack->entries.count = 0; /* the recorder has left those calls already */
    while (stack->entries.count)
        pop(stack);
    stack->epoch = epoch;
    stack->hidden_depth = 0;
    if (has_exit_key)
        pthread_setspecific(exit_key, stack);

    ARRAY(PyFrameObject *) frames = {0};
    PyFrameObject *frame = (PyFrameObject *)Py_XNewRef(PyEval_GetFrame());
    while (frame && !is_launcher(borrow_code(frame)) && ARRAY_PUSH(frames, frame))
        frame = PyFrame_GetBack(frame);
    Py_XDECREF(frame);
    while (frames.count) {
        frame = frames.items[--frames.count];
        if (stack->hidden_depth || push_code(stack, borrow_code(frame), frame) == CODE_OWN)
            stack->hidden_depth++;
        Py_DECREF(frame);
    }
    free(frames.items);
}

void tracer_catch_up(void) {
    if (detail != TRACER_OFF && thread_stack.epoch != epoch)
        rebuild(&thread_stack);
}

void tracer_forget_stack(void) {
    while (thread_stack.epoch == epoch && thread_stack.entries.count)
        pop(&thread_stack);
    thread_stack.epoch = 0;
}

void tracer_enter_code(PyCodeObject *code) {
    struct thread_stack *stack = &thread_stack;
    if (UNLIKELY(stack->epoch != epoch))
        rebuild(stack);
    else if (UNLIKELY(stack->hidden_depth) || push_code(stack, code, NULL) != CODE_ORDINARY)
        stack->hidden_depth++;
}

static inline bool is_top(const struct thread_stack *stack, const PyCodeObject *code) {
    return stack->entries.count && stack->entries.items[stack->entries.count - 1].code == code;
}

void tracer_leave_code(PyCodeObject *code) {
    struct thread_stack *stack = &thread_stack;
    if (UNLIKELY(stack->epoch != epoch))
        rebuild(stack);
    if (UNLIKELY(stack->hidden_depth) && --stack->hidden_depth)
        return;
    /* Some versions of Python miss a built-in's return, and greenlets swap stacks unannounced. */
    if (UNLIKELY(is_top(stack, NULL)))
        pop(stack);
    if (UNLIKELY(!is_top(stack, code))) {
        rebuild(stack);
        if (stack->hidden_depth && --stack->hidden_depth)
            return;
    }
    if (is_top(stack, code))
        pop(stack);
}

void tracer_enter_builtin(const PyMethodDef *method, PyObject *self) {
    struct thread_stack *stack = &thread_stack;
    if (UNLIKELY(stack->epoch != epoch))
        rebuild(stack);
    if (UNLIKELY(stack->hidden_depth) || detail == TRACER_MODULES)
        return;
    if (UNLIKELY(is_top(stack, NULL)))
        pop(stack);
    /* pybind11 binds its functions to a record of its own, which is no object of the user's. */
    bool is_method = self && !PyModule_Check(self) && !PyCapsule_CheckExact(self) &&
                     !(Py_TYPE(self)->tp_name[0] == 'p' &&
                       strncmp(Py_TYPE(self)->tp_name, "pybind11_builtins", 17) == 0);
    push(stack, NULL, true, frames_for_builtin(method, is_method ? Py_TYPE(self) : NULL));
}

void tracer_leave_builtin(void) {
    struct thread_stack *stack = &thread_stack;
    if (UNLIKELY(stack->epoch != epoch))
        rebuild(stack);
    else if (!stack->hidden_depth && is_top(stack, NULL))
        pop(stack);
}
