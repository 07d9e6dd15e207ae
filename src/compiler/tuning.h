/* Finds the fastest method for each layer of an engine, with a clock. */
#ifndef PARE_COMPILER_TUNING_H
#define PARE_COMPILER_TUNING_H

#include "runtime/context.h"

/* What was found for each layer shape, so that like models need not be timed again. Starts as {0};
 * release `memory` to free it. For one thread count. */
typedef struct timing_cache {
    arena memory;
    name_map layers;
} timing_cache;

typedef struct layer_timing {
    const char *method;
    double seconds;
} layer_timing;

/* NULL for a shape that was not timed. */
const layer_timing *timing_cache_find(const timing_cache *cache, const char *shape_key);

typedef struct tuning_options {
    int batch_size; /* 0 for the model's fixed size, or else 1. */
    int thread_count;
    timing_cache *cache;       /* May be NULL. */
    const kernel_set *kernels; /* NULL for the fastest. */
} tuning_options;

/* Replaces the engine's hints. */
pare_status engine_tune(pare_engine *engine, const tuning_options *options, pare_error *error);

#endif
