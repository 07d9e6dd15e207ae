/* Gathers statistics on a GPU. The summaries become the only outputs of a model on the device. */
#include "quant/device_observer.h"

#include "base/cancel.h"
#include "base/log.h"
#include "device/placed_model.h"

typedef struct summary {
    size_t tap;
    size_t element_count; /* Of one image. */
} summary;

typedef struct observing {
    const device_observer *how;
    pare_engine *engine;
    placed_model placed;
    summary *summaries; /* For each output. */
    size_t image_count;
} observing;

static void summarize_taps(void *user, graph *network) {
    observing *self = user;
    const device_observer *how = self->how;
    graph_value **taps =
        arena_copy(&network->memory, network->outputs + network->output_count - how->tap_count,
                   how->tap_count, sizeof(graph_value *));
    self->summaries = arena_allocate(&network->memory, how->tap_count, sizeof *self->summaries);
    while (network->output_count > 0) {
        network->outputs[--network->output_count]->is_output = false;
    }
    for (size_t i = 0; i < how->tap_count && !network->memory.failed; i++) {
        const shape *dims = &taps[i]->tensor.shape;
        graph_value *output = value_is_constant(taps[i]) || shape_count(dims) == 0
                                  ? NULL
                                  : how->summarize(how->user, i, network, taps[i]);
        if (output != NULL) {
            const bool has_images = dims->rank > 1 &&
                                    dims->dims[0] == how->source->batch_shape.dims[0] &&
                                    node_int(output->producer, "axis", -1) != 0;
            const int64_t images = has_images ? dims->dims[0] : 1;
            node_set_int(network, output->producer, "images", images);
            self->summaries[network->output_count] =
                (summary){i, (size_t)(shape_count(dims) / images)};
            graph_add_output(network, output);
        }
    }
}

static pare_status place(observing *self, const shape *dims, pare_error *error) {
    const placement where = {self->how->device, .precision = PRECISION_FP32, .edit = summarize_taps,
                             .user = self};
    return placed_model_resize(&self->placed, self->engine, &where, dims, error);
}

static pare_status observe_batch(observing *self, size_t number, pare_error *error) {
    const device_observer *how = self->how;
    const float *values;
    size_t count;
    TRY(cancel_check(error));
    TRY(how->source->read(how->source->user, number, &values, &count, error));
    if (count == 0) {
        return PARE_OK;
    }
    TRY(place(self, sample_source_shape(how->source), error));
    batch_fill_from_items(&self->placed.inputs[0], values, count);
    TRY(placed_model_run(&self->placed, NULL, error));
    for (size_t i = 0; i < self->placed.output_count; i++) {
        const tensor *rows = &self->placed.outputs[i];
        for (int64_t row = 0; row < MIN(rows->shape.dims[0], (int64_t)count); row++) {
            how->see(how->user, self->summaries[i].tap,
                     (float *)rows->data + row * shape_product(&rows->shape, 1, rows->shape.rank),
                     self->summaries[i].element_count);
        }
    }
    self->image_count += count;
    return PARE_OK;
}

pare_status device_observer_run(const model *subject, const device_observer *how,
                                size_t *image_count, pare_error *error) {
    observing self = {.how = how};
    pare_status status = PARE_OK;
    TRY_OR_DONE(sample_source_check(how->source, subject->graph, error));
    TRY_OR_DONE(compile_model(subject,
                              &(compile_options){.taps = how->taps, .tap_count = how->tap_count},
                              &self.engine, error));
    TRY_OR_DONE(place(&self, &how->source->batch_shape, error));
    progress bar;
    progress_start(&bar, how->label, 0, (int64_t)how->source->batch_count);
    for (size_t i = 0; i < how->source->batch_count && status == PARE_OK; i++) {
        status = observe_batch(&self, i, error);
        progress_update(&bar, (int64_t)i + 1, NULL);
    }
    progress_finish(&bar);
    if (status == PARE_OK) {
        status = sample_count_check(self.image_count, error);
    }
done:
    *image_count = self.image_count;
    placed_model_release(&self.placed);
    pare_engine_free(self.engine);
    return status;
}
