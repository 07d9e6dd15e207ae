/* The tensors to show become further outputs of an engine. */
#include "compiler/observer.h"

#include "base/cancel.h"
#include "base/log.h"
#include "compiler/compile.h"

#include <string.h>

pare_status observer_init(observer *self, const model *subject, const char *const *taps,
                          size_t tap_count, const sample_source *source, int thread_count,
                          pare_error *error) {
    const graph *network = subject->graph;
    *self =
        (observer){.source = source, .first_tap = network->output_count, .tap_count = tap_count};
    if (network->input_count != 1 || network->inputs[0]->tensor.type != PARE_FLOAT32) {
        return error_set(error, PARE_UNSUPPORTED,
                         "running on data needs a model with one float input");
    }
    context_options options = {.thread_count = thread_count, .input_shapes = &source->batch_shape};
    TRY(compile_model(subject, &(compile_options){.taps = taps, .tap_count = tap_count},
                      &self->engine, error));
    TRY(context_create(self->engine, &options, &self->context, error));
    return thread_pool_create(thread_count, &self->pool, error);
}

void observer_release(observer *self) {
    thread_pool_free(self->pool);
    pare_context_free(self->context);
    pare_engine_free(self->engine);
    *self = (observer){0};
}

static pare_status observe_batch(observer *self, size_t batch, parallel_task *task, void *argument,
                                 pare_error *error) {
    const float *values;
    size_t count;
    TRY(cancel_check(error));
    TRY(self->source->read(self->source->user, batch, &values, &count, error));
    if (count == 0) {
        return PARE_OK;
    }
    /* A short batch is filled with its own items, since blank ones would leave their mark. */
    const pare_tensor *input = pare_context_input(self->context, 0);
    size_t item_size = input->element_count / (size_t)input->dims[0];
    for (size_t i = 0; i < (size_t)input->dims[0]; i++) {
        memcpy((float *)input->data + i * item_size, values + i % count * item_size,
               item_size * sizeof(float));
    }
    TRY(pare_context_run(self->context, error));
    self->batch_item_count = count;
    parallel_for(self->pool, self->tap_count, task, argument);
    self->item_count += count;
    return PARE_OK;
}

pare_status observer_pass(observer *self, const char *label, parallel_task *task, void *argument,
                          pare_error *error) {
    progress bar;
    progress_start(&bar, label, 0, (int64_t)self->source->batch_count);
    self->item_count = 0;
    pare_status status = PARE_OK;
    for (size_t batch = 0; batch < self->source->batch_count && status == PARE_OK; batch++) {
        status = observe_batch(self, batch, task, argument, error);
        progress_update(&bar, (int64_t)batch + 1, NULL);
    }
    progress_finish(&bar);
    if (status == PARE_OK && self->item_count == 0) {
        return error_set(error, PARE_BAD_FILE, "none of the images could be read");
    }
    return status;
}
