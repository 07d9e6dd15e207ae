/* The queue of requests, and the threads that run them in batches. */
#ifndef PARE_SERVE_SCHEDULER_H
#define PARE_SERVE_SCHEDULER_H

#include "serve/served_model.h"

typedef struct scheduler scheduler;

/* The settings are borrowed. */
pare_status scheduler_create(const run_settings *settings, scheduler **out, pare_error *error);

/* No call of scheduler_run may be under way. Accepts NULL. */
void scheduler_free(scheduler *self);

/* From now on no row waits for a batch to fill. */
void scheduler_drain(scheduler *self);

/* Waits for the model's outputs, which then lie in `memory`. From any thread. There is a checked
 * tensor for each input; with a batch axis, all have as many rows. */
pare_status scheduler_run(scheduler *self, served_model *served, const tensor *inputs,
                          arena *memory, tensor **outputs, pare_error *error);

#endif
