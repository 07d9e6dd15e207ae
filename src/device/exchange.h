/* What the ranks exchange in a step of training. */
#ifndef PARE_DEVICE_EXCHANGE_H
#define PARE_DEVICE_EXCHANGE_H

#include "device/device_plan.h"

/* Starts as {0}. */
typedef struct gradient_exchange {
    float *values;
    size_t count;
    size_t started_count; /* Those whose sums are on their way, in this run of the plan. */
} gradient_exchange;

/* Takes its memory from the plan's. */
void gradient_exchange_init(gradient_exchange *self, device_plan *plan);

/* For a step of the plan that sends or receives. */
pare_status gradient_exchange_run(gradient_exchange *self, const device_store *store,
                                  const plan_step *step, pare_error *error);

/* Between the other steps: MPI moves data only while it is being called. */
void gradient_exchange_advance(const gradient_exchange *self);

/* Replaces the store's statistics and the loss with their means over the ranks. `values` has room
 * for the count. */
size_t exchange_statistics_count(const device_store *store);
pare_status exchange_statistics(const device_store *store, float *values, float *loss,
                                pare_error *error);

#endif
