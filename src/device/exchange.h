/* What the ranks exchange in a step of training. */
#ifndef PARE_DEVICE_EXCHANGE_H
#define PARE_DEVICE_EXCHANGE_H

#include "device/listing.h"

/* Starts with room for the listing's exchange_count. */
typedef struct gradient_exchange {
    float *values;
    size_t count;
    size_t started_count; /* Those whose sums are on their way, in this run of the program. */
} gradient_exchange;

/* For an instruction that sends or receives. */
pare_status gradient_exchange_run(gradient_exchange *self, const device_store *store,
                                  const instruction *next, pare_error *error);

/* Between the other instructions: MPI moves data only while it is being called. */
void gradient_exchange_advance(const gradient_exchange *self);

/* Replaces the store's statistics and the loss with their means over the ranks. `values` has room
 * for the count. */
size_t exchange_statistics_count(const device_store *store);
pare_status exchange_statistics(const device_store *store, float *values, float *loss,
                                pare_error *error);

#endif
