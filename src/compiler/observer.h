/* Runs a model over sample inputs and shows chosen tensors, one batch at a time. */
#ifndef PARE_COMPILER_OBSERVER_H
#define PARE_COMPILER_OBSERVER_H

#include "compiler/compile.h"
#include "runtime/context.h"

/* Batches of input for a model that takes one tensor. That of uint8 is given as floats too. */
typedef struct sample_source {
    shape batch_shape;
    size_t batch_count;

    /* Gives the *count items of a batch, which may be short. They last until the next call.
     * Each batch may be asked for twice. */
    pare_status (*read)(void *user, size_t batch, const float **values, size_t *count,
                        pare_error *error);
    void *user;

    /* Where batches differ in shape: that of the one which was read last. Else NULL. */
    const shape *last_shape;

    /* Without `read`, there is one batch of seeded noise, for any inputs. */
    const shape *noise_shapes;
    size_t noise_count; /* Of its items that count as real. */
} sample_source;

static inline const shape *sample_source_shape(const sample_source *source) {
    return source->last_shape != NULL ? source->last_shape : &source->batch_shape;
}

/* For an inferred graph, with each dynamic batch axis at this size. Its shapes live in the graph.
 */
sample_source noise_source_of(graph *network, int64_t batch_size);

/* A few batches from all over another source. Must not move, as `source` points to it. */
typedef struct thinned_source {
    sample_source source;
    const sample_source *whole;
} thinned_source;

void thinned_source_init(thinned_source *self, const sample_source *whole, size_t item_count);

/* The same batches as a thinned source has, read once and kept in `memory`. */
pare_status sample_source_store(const sample_source *whole, size_t item_count, arena *memory,
                                sample_source *out, pare_error *error);

/* These fail unless the source can feed the graph, and unless a pass had any items. */
pare_status sample_source_check(const sample_source *source, const graph *network,
                                pare_error *error);
pare_status sample_count_check(size_t item_count, pare_error *error);

/* A short batch is filled with its own items, since blank ones would leave their mark. */
void batch_fill_from_items(const tensor *whole, const float *items, size_t count);

/* Starts as {0}. */
typedef struct observer {
    const sample_source *source;
    pare_engine *engine;
    pare_context *context;
    thread_pool *pool;
    size_t first_tap; /* Among the context's outputs. */
    size_t tap_count;
    size_t item_count;       /* Of the present pass, before the present batch. */
    size_t batch_item_count; /* The real ones of the present batch. */
} observer;

/* Release it whatever happens. */
pare_status observer_init(observer *self, const model *subject, const char *const *taps,
                          size_t tap_count, const sample_source *source, int thread_count,
                          pare_error *error);

/* With a tap observer, the taps go to it as they are made, and so cost no memory. */
typedef struct observation {
    compile_options compiling;
    tensor_observer tap_observer;
    const sample_source *source;
    int thread_count;
} observation;

pare_status observer_init_as(observer *self, const model *subject, const observation *how,
                             pare_error *error);
void observer_release(observer *self);

/* After each batch, runs the task, unless it is NULL, for each tap. Fails if there was no input at
 * all. */
pare_status observer_pass(observer *self, const char *label, parallel_task *task, void *argument,
                          pare_error *error);

/* For a loop of the caller's own. Sets batch_item_count, and runs unless that is 0. */
pare_status observer_run_batch(observer *self, size_t batch, pare_error *error);

static inline const pare_tensor *observer_tap(const observer *self, size_t index) {
    return pare_context_output(self->context, self->first_tap + index);
}

#endif
