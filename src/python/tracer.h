/* Following each thread's Python stack, whichever hook of the interpreter reports on it.
 *
 * Events go missing: greenlets swap stacks unannounced, and other tools take the hook. So each
 * event and each range is checked against the interpreter's own frame. */
#ifndef PYTHON_TRACER_H
#define PYTHON_TRACER_H

#include "base/map.h"
#include "python/interpreter.h"

#include <stdatomic.h>

/* Mirrored in opscope/_record/tracing.py. */
enum tracer_detail {
    TRACER_OFF,
    TRACER_MODULES, /* only nn.Module calls, for operators' stacks */
    TRACER_STACKS,  /* all calls, for operators' stacks */
    TRACER_CALLS,   /* all calls, as events too */
};

struct call_entries {
    struct call_entry *items;
    size_t count, capacity;
};

/* Zero-initialise it. */
struct call_stack {
    uint64_t epoch; /* the entries are void unless this is the tracer's */
    struct call_entries entries;
    /* The stacks of greenlets that wait, by their outermost frame. */
    ARRAY(struct call_entries) parked;
    struct map parked_rows;
    ARRAY(python_frame *) scratch;
};

extern _Atomic enum tracer_detail tracer_current_detail;

/* Relaxed: a range that misses a change began before it. */
static inline enum tracer_detail tracer_detail(void) {
    return atomic_load_explicit(&tracer_current_detail, memory_order_relaxed);
}

/* `module_call` is the code of nn.Module.__call__. */
void tracer_configure(enum tracer_detail detail, PyObject *module_call, PyObject *path_prefixes);

/* `frame` is the one that starts, resumes, yields or ends, or that calls the built-in. */
void tracer_enter_code(struct call_stack *stack, python_frame *frame);
void tracer_leave_code(struct call_stack *stack, python_frame *frame);
void tracer_enter_builtin(struct call_stack *stack, python_frame *frame, const PyMethodDef *method,
                          PyObject *self);
void tracer_leave_builtin(struct call_stack *stack, python_frame *frame);
/* Finds the calls up to `frame` that are not known. */
void tracer_catch_up(struct call_stack *stack, python_frame *frame);

/* These two also work while the tracer is off. */
void tracer_enter_collection(struct call_stack *stack, opscope_frame name);
void tracer_leave_collection(struct call_stack *stack);

/* The rest needs no GIL. */

/* Whether the recorder now has the stack that ends in `frame`. */
bool tracer_confirm(struct call_stack *stack, python_frame *frame);
/* For a thread whose hook was taken. Its next event finds the stack again. */
void tracer_forget_stack(struct call_stack *stack);
void tracer_free_stack(struct call_stack *stack);

#endif
