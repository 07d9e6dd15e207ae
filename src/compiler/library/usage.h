/* What of the runtime one engine needs on a target. A library of just that gives the right answers
 * at any shape and thread count, and has the engine's speed at those that were traced. */
#ifndef PARE_COMPILER_LIBRARY_USAGE_H
#define PARE_COMPILER_LIBRARY_USAGE_H

#include "compiler/library/target.h"
#include "runtime/context.h"

/* The masks of kernels/selection.h. */
typedef struct kernel_usage {
    uint32_t groups;
    uint32_t depthwise;
    uint64_t tiles[PRODUCT_KIND_COUNT];
} kernel_usage;

typedef struct library_usage {
    const graph *network; /* For its operators. */
    unsigned layers;      /* By context_layer_name. */
    unsigned methods;     /* By context_method_name. */
    kernel_usage kernels[TARGET_SET_LIMIT];
} library_usage;

pare_status library_usage_of(const pare_engine *engine, const library_target *target,
                             int batch_size, library_usage *out, pare_error *error);

/* For an op_def, a layer_type or a convolution_method, by its name. True for any other type. */
bool library_usage_has(const library_usage *usage, const char *type, const char *name);

#endif
