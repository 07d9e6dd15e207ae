/* The members of requests that a caller may leave out. A request starts as {0}, and a job chooses
 * what is not set, often from the model and the data. Messages name a member by its option. */
#ifndef PARE_JOBS_OPTIONAL_H
#define PARE_JOBS_OPTIONAL_H

#include "base/error.h"

typedef struct optional_number {
    bool is_set;
    double value;
} optional_number;

/* Also for a choice, as the value of its enumeration. */
typedef struct optional_integer {
    bool is_set;
    int64_t value;
} optional_integer;

typedef struct optional_flag {
    bool is_set;
    bool value;
} optional_flag;

/* These two borrow their items. */
typedef struct number_span {
    const double *items;
    size_t count;
} number_span;

typedef struct text_span {
    const char *const *items;
    size_t count;
} text_span;

#define SET_TO(given)                                                                              \
    { .is_set = true, .value = (given) }
#define VALUE_OR(optional, fallback) ((optional).is_set ? (optional).value : (fallback))

/* Fails with "--NAME needs NEED" if that option is set. */
static inline pare_status refuse_if_set(bool is_set, const char *name, const char *need,
                                        pare_error *error) {
    return is_set ? error_set(error, PARE_INVALID_ARGUMENT, "--%s needs %s", name, need) : PARE_OK;
}

#endif
