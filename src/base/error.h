/* Making the errors that the public interface returns. */
#ifndef BASE_ERROR_H
#define BASE_ERROR_H

#include <opscope/common.h>

#include <errno.h>

#define ERROR_MAKER __attribute__((returns_nonnull, warn_unused_result))

ERROR_MAKER opscope_error *error_new(int code, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* Appends the system's text for `code`, and a remedy where one is known. EINVAL and ERANGE become
 * EIO, as they would blame the caller's arguments. */
ERROR_MAKER opscope_error *error_system(int code, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
ERROR_MAKER opscope_error *error_no_memory(void);

/* clang's analyzer does not read returns_nonnull, and would follow errors that are NULL. */
#ifdef __clang_analyzer__
static inline opscope_error *error_is_set(opscope_error *error) {
    if (!error)
        __builtin_unreachable();
    return error;
}
#ifndef DEFINING_ERRORS
#define error_new(...) error_is_set(error_new(__VA_ARGS__))
#define error_system(...) error_is_set(error_system(__VA_ARGS__))
#define error_no_memory() error_is_set(error_no_memory())
#endif
#endif

/* Returns the first that is set, and frees the other. */
static inline opscope_error *error_first(opscope_error *first, opscope_error *second) {
    if (first)
        opscope_error_free(second);
    return first ? first : second;
}

#define RETURN_IF_ERROR(call)                                                                      \
    do {                                                                                           \
        opscope_error *returned_error = (call);                                                    \
        if (returned_error)                                                                        \
            return returned_error;                                                                 \
    } while (0)

#endif
