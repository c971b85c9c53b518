/* The interpreter's own frames, whose layout changes with each version of Python.
 *
 * Operators run without the GIL, and taking it there could deadlock. Only a thread itself changes
 * the frames that it runs, so it may read them here without the GIL. */
#ifndef PYTHON_INTERPRETER_H
#define PYTHON_INTERPRETER_H

#include "python/extension.h"

#include <frameobject.h>

#if PY_VERSION_HEX >= 0x030b0000
#define Py_BUILD_CORE
#include <internal/pycore_frame.h>
#if PY_VERSION_HEX >= 0x030e0000
#include <internal/pycore_interpframe.h>
#endif
#undef Py_BUILD_CORE

typedef _PyInterpreterFrame python_frame;

/* Passes over the interpreter's trampolines, and frames that have not started yet. */
static inline python_frame *frame_started(python_frame *frame) {
    while (frame && _PyFrame_IsIncomplete(frame))
        frame = frame->previous;
    return frame;
}

static inline python_frame *frame_caller(const python_frame *frame) {
    return frame_started(frame->previous);
}

static inline python_frame *frame_of_object(PyFrameObject *object) {
    return object->f_frame;
}
#else
typedef PyFrameObject python_frame;

static inline python_frame *frame_started(python_frame *frame) {
    return frame;
}

static inline python_frame *frame_caller(const python_frame *frame) {
    return frame->f_back;
}

static inline python_frame *frame_of_object(PyFrameObject *object) {
    return object;
}
#endif

/* It may be one that has not started. */
static inline python_frame *frame_innermost(const PyThreadState *state) {
#if PY_VERSION_HEX >= 0x030d0000
    return state->current_frame;
#elif PY_VERSION_HEX >= 0x030b0000
    return state->cframe->current_frame;
#else
    return state->frame;
#endif
}

/* `state` is NULL on a thread that Python does not know. */
static inline python_frame *frame_current(const PyThreadState *state) {
    return state ? frame_started(frame_innermost(state)) : NULL;
}

static inline PyCodeObject *frame_code(python_frame *frame) {
#if PY_VERSION_HEX >= 0x030d0000
    return _PyFrame_GetCode(frame);
#else
    return frame->f_code;
#endif
}

/* In bytes, as PyCode_Addr2Line() takes it, which only reads the code's table of lines. */
static inline int frame_offset(python_frame *frame) {
#if PY_VERSION_HEX >= 0x030b0000
    return _PyInterpreterFrame_LASTI(frame) * (int)sizeof(_Py_CODEUNIT);
#else
    return frame->f_lasti * (int)sizeof(_Py_CODEUNIT);
#endif
}

static inline bool frame_is_named(python_frame *frame, const char *name) {
    PyObject *own = frame_code(frame)->co_name;
    return PyUnicode_IS_COMPACT_ASCII(own) && (size_t)PyUnicode_GET_LENGTH(own) == strlen(name) &&
           memcmp(PyUnicode_DATA(own), name, strlen(name)) == 0;
}

static inline bool frame_path_has(python_frame *frame, const char *part) {
    PyObject *path = frame_code(frame)->co_filename;
    Py_ssize_t length = (Py_ssize_t)strlen(part), equal = 0;
    for (Py_ssize_t at = PyUnicode_GET_LENGTH(path) - length; at >= 0 && equal < length; at--)
        for (equal = 0;
             equal < length && PyUnicode_READ_CHAR(path, at + equal) == (Py_UCS4)part[equal];)
            equal++;
    return equal == length;
}

/* The first argument, borrowed, or NULL. */
static inline PyObject *frame_self(python_frame *frame) {
    if (!frame_code(frame)->co_argcount)
        return NULL;
#if PY_VERSION_HEX >= 0x030e0000
    return PyStackRef_AsPyObjectBorrow(frame->localsplus[0]);
#elif PY_VERSION_HEX >= 0x030b0000
    return frame->localsplus[0];
#else
    return frame->f_localsplus[0];
#endif
}

#endif
