/* From a model to an engine, in memory. */
#ifndef PARE_COMPILER_COMPILE_H
#define PARE_COMPILER_COMPILE_H

#include "compiler/tuning.h"

/* {0} compiles quickly, without tuning. */
typedef struct compile_options {
    bool tune; /* Time the methods that could serve each layer, and record the fastest. */
    tuning_options tuning;
    bool allows_bfloat16;
    bool keeps_graph;  /* Does not simplify it, so as to check simplification. */
    bool keeps_layers; /* Joins no layers into one, so that each can be timed. */

    /* Tensors that become outputs, after the model's own. */
    const char *const *taps;
    size_t tap_count;
} compile_options;

/* The engine copies all that it needs from the model. */
pare_status compile_model(const model *source, const compile_options *options, pare_engine **out,
                          pare_error *error);

#endif
