/* A compiled model, ready to run: on the CPU in the engine, or on another device's back end. */
#ifndef PARE_DEVICE_PLACED_MODEL_H
#define PARE_DEVICE_PLACED_MODEL_H

#include "device/program.h"
#include "runtime/engine.h"

typedef struct placement {
    const char *device; /* NULL for the CPU. */
    int batch_size;
    int thread_count;
    const shape *input_shapes; /* One for each input, in place of batch_size; or NULL. */

    /* For another device than the CPU. */
    train_precision precision;

    /* Optional: changes the outputs of the model's inferred copy. */
    void (*edit)(void *user, graph *network);
    void *user;
} placement;

/* Starts as {0}. */
typedef struct placed_model {
    pare_context *context; /* NULL on another device. */
    device_store store;
    graph *network;
    program *program;

    /* On the host. */
    tensor *inputs;
    size_t input_count;
    tensor *outputs;
    size_t output_count;

    const void **sources;
    arena memory;
} placed_model;

/* Whether it has no 8-bit or low-bit layers, which only the CPU runs. */
bool model_is_float(const model *subject);

/* Borrows the engine. Release the model whether or not this succeeds. */
pare_status placed_model_init(placed_model *self, const pare_engine *engine, const placement *where,
                              pare_error *error);
void placed_model_release(placed_model *self);

/* For a model that takes one tensor: places it for an input of this shape, which stands in for the
 * placement's own. The model is {0}, or was placed so before. */
pare_status placed_model_resize(placed_model *self, const pare_engine *engine,
                                const placement *where, const shape *first, pare_error *error);

/* Refreshes the outputs' data. Unless it is NULL, `first` stands in for the first input's. */
pare_status placed_model_run(const placed_model *self, const float *first, pare_error *error);

#endif
