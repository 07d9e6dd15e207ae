/* Measures how long a context takes to run. */
#ifndef PARE_COMPILER_LATENCY_H
#define PARE_COMPILER_LATENCY_H

#include "runtime/context.h"

/* In seconds. */
typedef struct latency {
    size_t run_count;
    double mean;
    double median;
    double min;
    double max;
    double p90;
    double p99;
    double deviation;
} latency;

/* Fills a context's float inputs with seeded noise, as timing needs data that is not all zero. */
void context_fill_inputs(pare_context *context);

/* Times run_count runs after warmup_count more. A run_count of 0 runs for about a second. */
pare_status latency_measure(pare_context *context, size_t warmup_count, size_t run_count,
                            latency *out, pare_error *error);

/* Lowers least_seconds, one for each operation and zero at first, to the least of at least
 * `run_count` runs that together take at least `seconds`. */
pare_status latency_profile(pare_context *context, size_t run_count, double seconds,
                            double *least_seconds, pare_error *error);

#endif
