/* Errors: a status for programs and one line for people. */
#ifndef PARE_BASE_ERROR_H
#define PARE_BASE_ERROR_H

#include "base/common.h"
#include "pare/runtime.h"

void error_format(pare_error *error, const char *format, ...) PRINTF_LIKE(2, 3);
void error_format_prefix(pare_error *error, const char *format, ...) PRINTF_LIKE(2, 3);

/* Each of these yields the status. They are macros so that static analysis sees that. */
#define error_set(error, status, ...) (error_format(error, __VA_ARGS__), (status))
#define error_out_of_memory(error) error_set(error, PARE_OUT_OF_MEMORY, "out of memory")

/* Turns "cause" into "context: cause". */
#define error_prepend(error, status, ...) (error_format_prefix(error, __VA_ARGS__), (status))

/* Passes a failure up. Only for functions that hold nothing to release at that point. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        pare_status try_status = (call);                                                           \
        if (try_status != PARE_OK) {                                                               \
            return try_status;                                                                     \
        }                                                                                          \
    } while (0)

/* The same for a function that has a `status`, and releases what it holds at the label `done`. */
#define TRY_OR_DONE(call)                                                                          \
    do {                                                                                           \
        status = (call);                                                                           \
        if (status != PARE_OK) {                                                                   \
            goto done;                                                                             \
        }                                                                                          \
    } while (0)

#endif
