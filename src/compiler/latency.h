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

/* Sorts the times, of which there is at least one. */
latency latency_summarize(double *times, size_t count);

/* Fills a context's float inputs with seeded noise, as timing needs data that is not all zero. */
void context_fill_inputs(pare_context *context);
void input_fill_with_noise(const tensor *input, size_t number);

typedef struct timed_work {
    pare_status (*run)(void *user, pare_error *error);
    void *user;
    size_t warmup_count;
    size_t run_count; /* 0 runs for about `seconds`. */
    double seconds;
} timed_work;

pare_status latency_measure(const timed_work *work, latency *out, pare_error *error);

/* Times contexts in short turns, for `seconds` in all, so that a slow spell of the machine falls on
 * each. With a run_count above 0, each runs that often instead. */
pare_status latency_in_turns(pare_context *const *contexts, size_t count, double seconds,
                             size_t run_count, latency *out, pare_error *error);

/* Compiles an inferred model without tuning, and gives the least time of a few runs on noise. */
pare_status latency_glance(const model *subject, int thread_count, double *seconds,
                           pare_error *error);

/* The multiply-accumulates a second of one core, on data that lies in its first-level cache. */
pare_status latency_measure_peak(const kernel_set *kernels, product_kind kind, double *out,
                                 pare_error *error);

/* Lowers least_seconds, one for each operation and zero at first, to the least of at least
 * `run_count` runs that together take at least `seconds`. */
pare_status latency_profile(pare_context *context, size_t run_count, double seconds,
                            double *least_seconds, pare_error *error);

/* Shares out the operations' times among layers, by name and in their order. What is no layer, such
 * as pooling, counts for the layer before it. */
void latency_by_layer(const pare_context *context, const double *operation_seconds,
                      const char *const *names, size_t count, double *out);

#endif
