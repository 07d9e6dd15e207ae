/* The cancellation flag. */
#include "base/cancel.h"

#include <stdatomic.h>

static atomic_bool requested;

void cancel_request(void) {
    atomic_store(&requested, true);
}

void cancel_clear(void) {
    atomic_store(&requested, false);
}

bool cancel_is_requested(void) {
    return atomic_load(&requested);
}

pare_status cancel_check(pare_error *error) {
    return cancel_is_requested() ? error_set(error, PARE_CANCELLED, "interrupted") : PARE_OK;
}
