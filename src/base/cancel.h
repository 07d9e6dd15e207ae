/* A request, for the whole process, that long jobs stop at their next safe point. */
#ifndef PARE_BASE_CANCEL_H
#define PARE_BASE_CANCEL_H

#include "base/error.h"

/* Safe in a signal handler and from any thread. */
void cancel_request(void);
void cancel_clear(void);
bool cancel_is_requested(void);

/* PARE_CANCELLED once a request has come. */
pare_status cancel_check(pare_error *error);

#endif
