/* Errors and the types that recording and reading share.
 *
 * A struct whose first member is `size` may grow in later releases. Zero it and set `size` to its
 * sizeof; zero is the default of every other member. In one that is passed to a callback, `size`
 * says how much of it the library has. Other structs never change. Times are integer nanoseconds.
 */
#ifndef OPSCOPE_COMMON_H
#define OPSCOPE_COMMON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define OPSCOPE_API extern "C" __attribute__((visibility("default")))
#else
#define OPSCOPE_API __attribute__((visibility("default")))
#endif

OPSCOPE_API const char *opscope_version(void);

/* A function that can fail returns NULL, or an error that the caller frees. */
typedef struct opscope_error opscope_error;

/* One line that names the file, the cause and, where there is one, the remedy. */
OPSCOPE_API const char *opscope_error_message(const opscope_error *error);
/* An errno value. EINVAL is a wrong argument; EBADMSG is a damaged or foreign input. */
OPSCOPE_API int opscope_error_code(const opscope_error *error);
OPSCOPE_API void opscope_error_free(opscope_error *error);

/* What a range stands for. The values are those of PyTorch's RecordScope, up to 15. */
enum opscope_scope {
    OPSCOPE_SCOPE_OPERATOR = 0,
    OPSCOPE_SCOPE_BACKWARD = 1,
    OPSCOPE_SCOPE_USER = 7,
};

enum opscope_input_kind {
    OPSCOPE_INPUT_OTHER = 0,   /* None, an undefined tensor, or a value that is not described */
    OPSCOPE_INPUT_TENSOR,      /* `count` dimensions */
    OPSCOPE_INPUT_TENSOR_LIST, /* the next `count` entries are its elements */
    OPSCOPE_INPUT_SCALAR_LIST, /* the same */
    OPSCOPE_INPUT_INTEGER,
    OPSCOPE_INPUT_REAL,
    OPSCOPE_INPUT_BOOLEAN, /* in `integer` */
    OPSCOPE_INPUT_TEXT,    /* `count` bytes */
    OPSCOPE_INPUT_SCALAR,  /* a number whose value is not known, such as a symbolic one */
};

/* One argument of an operator, or one element of a list. Lists do not nest. */
struct opscope_input {
    uint32_t kind;
    uint32_t count;
    union {
        struct {
            const char *type;       /* when recording: in static storage */
            const int64_t *sizes;   /* NULL if the tensor has no concrete sizes */
            const int64_t *strides; /* NULL if it has no strides */
        } tensor;
        int64_t integer;
        double real;
        const char *text;
    } as;
};

/* A device as PyTorch numbers it. Type 0 is the CPU. */
struct opscope_device {
    int16_t type;
    int16_t index;
};

#endif
