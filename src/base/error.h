/* Making the errors that the public interface returns. */
#ifndef BASE_ERROR_H
#define BASE_ERROR_H

#include <opscope/common.h>

#include <errno.h>

#define ERROR_MAKER __attribute__((returns_nonnull, warn_unused_result))

ERROR_MAKER opscope_error *error_new(int code, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* Appends the system's text for `code`, and a remedy where one is known. */
ERROR_MAKER opscope_error *error_system(int code, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
ERROR_MAKER opscope_error *error_no_memory(void);

#define RETURN_IF_ERROR(call)                                                                      \
    do {                                                                                           \
        opscope_error *returned_error = (call);                                                    \
        if (returned_error)                                                                        \
            return returned_error;                                                                 \
    } while (0)

#endif
