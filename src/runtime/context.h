/* What the rest of pare may ask of engines and contexts beyond the public header. */
#ifndef PARE_RUNTIME_CONTEXT_H
#define PARE_RUNTIME_CONTEXT_H

#include "runtime/model.h"

/* The engine's simplified graph, task, classes and preprocessing. */
const model *engine_model(const pare_engine *engine);

typedef struct context_options {
    int batch_size;
    int thread_count;
    const shape *input_shapes; /* One for each input, in place of batch_size; or NULL. */
} context_options;

pare_status context_create(const pare_engine *engine, const context_options *options,
                           pare_context **out, pare_error *error);

#endif
