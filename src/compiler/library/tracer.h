/* Kernels that compute nothing, and note how they were called. */
#ifndef PARE_COMPILER_LIBRARY_TRACER_H
#define PARE_COMPILER_LIBRARY_TRACER_H

#include "compiler/library/target.h"
#include "kernels/selection.h"

#define TILE_COUNT 64

/* Starts as {0}. */
typedef struct kernel_trace {
    uint32_t groups;
    uint32_t depthwise;
    double tile_work[PRODUCT_KIND_COUNT][TILE_COUNT]; /* Vector products, by TILE_NUMBER. */
} kernel_trace;

typedef struct tracer {
    kernel_set kernels;
    sparse_kernels sparse;
    kernel_trace trace;
} tracer;

/* Until the next call, what this thread does with `kernels` goes into `trace`. With `is_least`,
 * they lack what only some CPUs of the set have, or gain from. */
void tracer_start(tracer *self, const instruction_set *set, bool is_least);

#endif
