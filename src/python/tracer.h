/* Following each thread's Python stack, whichever hook of the interpreter reports on it. */
#ifndef PYTHON_TRACER_H
#define PYTHON_TRACER_H

#include "python/extension.h"

/* Mirrored in opscope/_tracing.py. */
enum tracer_detail {
    TRACER_OFF,
    TRACER_MODULES, /* only nn.Module calls, for operators' stacks */
    TRACER_STACKS,  /* all calls, for operators' stacks */
    TRACER_CALLS,   /* all calls, as events too */
};

/* `module_call` is the code of nn.Module.__call__. */
void tracer_configure(enum tracer_detail detail, PyObject *module_call, PyObject *path_prefixes);
enum tracer_detail tracer_detail(void);

/* For a thread whose events were missed. Its next one finds the stack again. */
void tracer_forget_stack(void);

/* Finds the stack now if it is not known, so that a frame can go on top of it. */
void tracer_catch_up(void);

/* The interpreter's current frame is the one that starts, resumes, yields or ends. */
void tracer_enter_code(PyCodeObject *code);
void tracer_leave_code(PyCodeObject *code);
void tracer_enter_builtin(const PyMethodDef *method, PyObject *self);
void tracer_leave_builtin(void);

#endif
