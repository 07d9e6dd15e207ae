/* Runs a step on every rank. */
#ifndef PARE_WORKFLOW_SHARED_CALL_H
#define PARE_WORKFLOW_SHARED_CALL_H

#include "workflow/call.h"

/* On rank 0: sends the call to the others, and runs it with them. */
pare_status shared_call_lead(step_call *call, json_t **result, pare_error *error);

/* On the others: runs what they are sent, until they are dismissed. The steps are those of the
 * tables, a list that ends with NULL. Rank 0 reports all failures. */
void shared_calls_follow(const step_def *const *const *tables);

#endif
