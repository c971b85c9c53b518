#include "python/with_blocks.h"

#include "python/fibers.h"

#include <opcode.h>
#define Py_BUILD_CORE
#include <internal/pycore_context.h>
#undef Py_BUILD_CORE

struct instruction {
    uint8_t opcode, argument;
};

/* As the compiler made it: nothing is specialised or instrumented, and caches are zero. */
struct bytecode {
    PyCodeObject *code;
    const struct instruction *items;
    int count;
};

static struct bytecode bytecode_of(PyCodeObject *code) {
#if PY_VERSION_HEX >= 0x030b0000
#if PY_VERSION_HEX >= 0x030c0000
    PyObject *bytes = code->_co_cached ? code->_co_cached->_co_code : NULL;
#else
    PyObject *bytes = code->_co_code;
#endif
    if (!bytes) {
        PyGILState_STATE gil = PyGILState_Ensure();
        if ((bytes = PyCode_GetCode(code)))
            Py_DECREF(bytes); /* the code keeps it */
        else
            PyErr_Clear();
        PyGILState_Release(gil);
    }
#else
    PyObject *bytes = code->co_code;
#endif
    return (struct bytecode){code, bytes ? (const void *)PyBytes_AS_STRING(bytes) : NULL,
                             bytes ? (int)(PyBytes_GET_SIZE(bytes) / 2) : 0};
}

#if PY_VERSION_HEX >= 0x030b0000
static bool yields(int opcode) {
    return opcode == YIELD_VALUE;
}

/* It may stand between the start of a `with` statement and the call or the await that enters it. */
static bool leads_to_block(int opcode) {
    return opcode == CACHE || opcode == GET_AWAITABLE || opcode == LOAD_CONST || opcode == SEND ||
           opcode == EXTENDED_ARG || (PY_VERSION_HEX >= 0x030e0000 && opcode == CALL);
}

static int take_table_number(const uint8_t **at) {
    int number = **at & 63;
    while (*(*at)++ & 64)
        number = number << 6 | (**at & 63);
    return number;
}

/* Where an exception of that instruction goes, or -1. */
static int handler_of(const PyCodeObject *code, int instruction) {
    const uint8_t *at = (const uint8_t *)PyBytes_AS_STRING(code->co_exceptiontable);
    for (const uint8_t *end = at + PyBytes_GET_SIZE(code->co_exceptiontable); at < end;) {
        int start = take_table_number(&at), count = take_table_number(&at);
        int handler = take_table_number(&at);
        take_table_number(&at); /* the stack's depth */
        if (start <= instruction && instruction < start + count)
            return handler;
    }
    return -1;
}

/* The block is what the handler of its first instruction covers, also through inner handlers. */
static bool is_in_block(struct bytecode bytecode, int entry, int instruction) {
    int first = entry + 1;
    while (first < bytecode.count && bytecode.items[first].opcode == CACHE)
        first++;
    int own = handler_of(bytecode.code, first);
    for (int most = bytecode.count; instruction != own && instruction >= 0 && most; most--)
        instruction = handler_of(bytecode.code, instruction);
    return instruction == own;
}
#else
static bool yields(int opcode) {
    return opcode == YIELD_VALUE || opcode == YIELD_FROM;
}

static bool leads_to_block(int opcode) {
    return opcode == GET_AWAITABLE || opcode == LOAD_CONST || opcode == YIELD_FROM ||
           opcode == EXTENDED_ARG;
}

/* The entry's argument is the block's length. */
static bool is_in_block(struct bytecode bytecode, int entry, int instruction) {
    int length = bytecode.items[entry].argument;
    for (int at = entry - 1, shift = 8; at >= 0 && bytecode.items[at].opcode == EXTENDED_ARG;
         at--, shift += 8)
        length |= bytecode.items[at].argument << shift;
    return entry < instruction && instruction <= entry + length;
}
#endif

enum statement {
    NO_WITH,
    WITH,
    ASYNC_WITH
};

static enum statement statement_begun_by(struct instruction instruction) {
#if PY_VERSION_HEX >= 0x030e0000
    enum {
        ENTER = 0,
        ASYNC_ENTER = 2
    };
    bool is_with = instruction.opcode == LOAD_SPECIAL && instruction.argument == ENTER;
    bool is_async = instruction.opcode == LOAD_SPECIAL && instruction.argument == ASYNC_ENTER;
#elif PY_VERSION_HEX >= 0x030b0000
    bool is_with = instruction.opcode == BEFORE_WITH;
    bool is_async = instruction.opcode == BEFORE_ASYNC_WITH;
#else
    bool is_with = instruction.opcode == SETUP_WITH;
    bool is_async = instruction.opcode == BEFORE_ASYNC_WITH;
#endif
    return is_with ? WITH : is_async ? ASYNC_WITH : NO_WITH;
}

/* Event loops enter a context for each turn of a task, and that shows. Other yields do not. */
static bool may_yield_unseen(const PyThreadState *state, python_frame *frame) {
    bool is_in_task = state->context && ((const PyContext *)state->context)->ctx_entered;
    return frame_code(frame)->co_flags &
           (CO_GENERATOR | CO_ASYNC_GENERATOR | (is_in_task ? 0 : CO_COROUTINE));
}

enum block {
    NO_BLOCK,
    PLAIN_BLOCK,
    YIELDING_BLOCK
};

/* An asynchronous generator's awaits count as yields, since their bytecode is the same. */
static enum block block_entered_by(python_frame *frame, bool may_yield) {
    struct bytecode bytecode = bytecode_of(frame_code(frame));
    int entry = frame_offset(frame) / 2;
    while (entry < bytecode.count && bytecode.items[entry].opcode == EXTENDED_ARG)
        entry++;
    if (entry >= bytecode.count)
        return NO_BLOCK;
    int start = entry;
    while (start > 0 && leads_to_block(bytecode.items[start].opcode))
        start--;
    enum statement statement = statement_begun_by(bytecode.items[start]);
    if (statement == NO_WITH || !may_yield)
        return statement == NO_WITH ? NO_BLOCK : PLAIN_BLOCK;
    for (int at = 0; at < bytecode.count; at++)
        if (yields(bytecode.items[at].opcode) &&
            (statement == ASYNC_WITH || is_in_block(bytecode, entry, at)))
            return YIELDING_BLOCK;
    return PLAIN_BLOCK;
}

/* PyTorch's record_function has only just let go of the GIL, and holds no lock. The ranges that C++
 * begins may hold one, but they end before Python runs on. */
static bool is_torchs_range(python_frame *frame) {
    while (frame && !frame_is_named(frame, "__enter__"))
        frame = frame_caller(frame);
    return frame && frame_path_has(frame, "torch/autograd/profiler.py");
}

/* The range lasts for the innermost block that is being entered. A context manager's own block
 * yields to that of its user, and an ExitStack stands for a block whose bounds are not known. */
unsigned with_blocks_doubt_range(const PyThreadState *state, uint64_t fiber, bool is_our_range) {
    python_frame *frame = frame_current(state);
    if (!is_our_range && !is_torchs_range(frame))
        return 0;
    unsigned doubts = OPSCOPE_DOUBT_ENDING_FIBER;
    for (; frame; frame = frame_caller(frame)) {
        bool may_yield = may_yield_unseen(state, frame);
        enum block block = block_entered_by(frame, may_yield);
        if (block == PLAIN_BLOCK)
            return 0;
        if (block == YIELDING_BLOCK && frame_code(frame)->co_flags & CO_COROUTINE)
            return OPSCOPE_DOUBT_SWITCHES;
        if (frame_is_named(frame, "enter_context") || frame_is_named(frame, "enter_async_context"))
            doubts = 0;
        if (fiber_of(frame) == fiber)
            return (block == NO_BLOCK ? doubts : 0) | (may_yield ? OPSCOPE_DOUBT_SWITCHES : 0);
    }
    return doubts;
}
