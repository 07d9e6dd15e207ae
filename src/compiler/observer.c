/* The tensors to show become further outputs of an engine. */
#include "compiler/observer.h"

#include "base/cancel.h"
#include "base/log.h"
#include "compiler/latency.h"
#include "runtime/feed.h"

static pare_status read_thinned(void *user, size_t batch, const float **values, size_t *count,
                                pare_error *error) {
    const thinned_source *self = user;
    const sample_source *whole = self->whole;
    return whole->read(whole->user, batch * whole->batch_count / self->source.batch_count, values,
                       count, error);
}

void thinned_source_init(thinned_source *self, const sample_source *whole, size_t item_count) {
    const size_t wanted = (size_t)divide_up((int64_t)item_count, whole->batch_shape.dims[0]);
    *self = (thinned_source){{.batch_shape = whole->batch_shape,
                              .batch_count = MIN(wanted, whole->batch_count),
                              .read = read_thinned,
                              .user = self,
                              .last_shape = whole->last_shape},
                             whole};
}

sample_source noise_source_of(graph *network, int64_t batch_size) {
    shape *shapes = arena_allocate(&network->memory, network->input_count + 1, sizeof *shapes);
    for (size_t i = 0; i < network->input_count && shapes != NULL; i++) {
        const graph_value *input = network->inputs[i];
        shapes[i] = input->tensor.shape;
        if (input->declared.rank > 0 && input->declared.dims[0] == DIM_DYNAMIC) {
            shapes[i].dims[0] = batch_size;
        }
    }
    const shape first = shapes == NULL ? (shape){0} : shapes[0];
    return (sample_source){.batch_shape = first,
                           .batch_count = 1,
                           .noise_shapes = shapes,
                           .noise_count = (size_t)MAX(first.dims[0], 1)};
}

typedef struct stored_batch {
    const float *values;
    size_t count;
    shape dims;
} stored_batch;

typedef struct stored_source {
    stored_batch *batches;
    shape last_shape;
} stored_source;

static pare_status read_stored(void *user, size_t batch, const float **values, size_t *count,
                               pare_error *error) {
    (void)error;
    stored_source *self = user;
    *values = self->batches[batch].values;
    *count = self->batches[batch].count;
    self->last_shape = self->batches[batch].dims;
    return PARE_OK;
}

pare_status sample_source_store(const sample_source *whole, size_t item_count, arena *memory,
                                sample_source *out, pare_error *error) {
    thinned_source few;
    thinned_source_init(&few, whole, item_count);
    stored_batch *batches = arena_allocate(memory, few.source.batch_count, sizeof *batches);
    stored_source *self = arena_copy(memory, &(stored_source){.batches = batches}, 1, sizeof *self);
    if (memory->failed) {
        return error_out_of_memory(error);
    }
    *out = (sample_source){.batch_shape = whole->batch_shape,
                           .batch_count = few.source.batch_count,
                           .read = read_stored,
                           .user = self,
                           .last_shape = whole->last_shape == NULL ? NULL : &self->last_shape};
    for (size_t i = 0; i < out->batch_count && !memory->failed; i++) {
        const float *values;
        TRY(few.source.read(few.source.user, i, &values, &batches[i].count, error));
        batches[i].dims = *sample_source_shape(whole);
        const shape *dims = &batches[i].dims;
        const size_t item_size = (size_t)shape_product(dims, 1, dims->rank);
        batches[i].values = arena_copy(memory, values, batches[i].count * item_size, sizeof(float));
    }
    return memory->failed ? error_out_of_memory(error) : PARE_OK;
}

pare_status sample_source_check(const sample_source *source, const graph *network,
                                pare_error *error) {
    if (source->read != NULL && !feed_takes_one_tensor(network)) {
        return error_set(error, PARE_UNSUPPORTED,
                         "running on data needs a model with one float or uint8 input");
    }
    return PARE_OK;
}

pare_status sample_count_check(size_t item_count, pare_error *error) {
    return item_count > 0 ? PARE_OK
                          : error_set(error, PARE_BAD_FILE, "none of the images could be read");
}

void batch_fill_from_items(const tensor *whole, const float *items, size_t count) {
    const size_t item_size = (size_t)shape_product(&whole->shape, 1, whole->shape.rank);
    for (size_t i = 0; i < (size_t)whole->shape.dims[0]; i++) {
        feed_floats(whole, i * item_size, items + i % count * item_size, item_size);
    }
}

pare_status observer_init(observer *self, const model *subject, const char *const *taps,
                          size_t tap_count, const sample_source *source, int thread_count,
                          pare_error *error) {
    const observation how = {.compiling = {.taps = taps, .tap_count = tap_count},
                             .source = source,
                             .thread_count = thread_count};
    return observer_init_as(self, subject, &how, error);
}

pare_status observer_init_as(observer *self, const model *subject, const observation *how,
                             pare_error *error) {
    const graph *network = subject->graph;
    const sample_source *source = how->source;
    *self = (observer){.source = source,
                       .first_tap = network->output_count,
                       .tap_count = how->compiling.tap_count};
    TRY(sample_source_check(source, network, error));
    shape shapes[FEED_INPUT_LIMIT];
    feed_input_shapes(network, &source->batch_shape, shapes);
    context_options options = {.thread_count = how->thread_count,
                               .input_shapes = source->read == NULL ? source->noise_shapes : shapes,
                               .tap_observer = how->tap_observer};
    options.tap_observer.first_output = self->first_tap;
    TRY(compile_model(subject, &how->compiling, &self->engine, error));
    TRY(context_create(self->engine, &options, &self->context, error));
    return thread_pool_create(how->thread_count, &self->pool, error);
}

void observer_release(observer *self) {
    thread_pool_free(self->pool);
    pare_context_free(self->context);
    pare_engine_free(self->engine);
    *self = (observer){0};
}

pare_status observer_run_batch(observer *self, size_t batch, pare_error *error) {
    const float *values;
    size_t count;
    TRY(cancel_check(error));
    if (self->source->read == NULL) {
        self->batch_item_count = self->source->noise_count;
        context_fill_inputs(self->context);
        return pare_context_run(self->context, error);
    }
    TRY(self->source->read(self->source->user, batch, &values, &count, error));
    self->batch_item_count = count;
    if (count == 0) {
        return PARE_OK;
    }
    TRY(context_resize(self->context, sample_source_shape(self->source), error));
    const tensor input = tensor_of_public(pare_context_input(self->context, 0));
    batch_fill_from_items(&input, values, count);
    return pare_context_run(self->context, error);
}

pare_status observer_pass(observer *self, const char *label, parallel_task *task, void *argument,
                          pare_error *error) {
    progress bar;
    progress_start(&bar, label, 0, (int64_t)self->source->batch_count);
    self->item_count = 0;
    pare_status status = PARE_OK;
    for (size_t batch = 0; batch < self->source->batch_count && status == PARE_OK; batch++) {
        status = observer_run_batch(self, batch, error);
        if (status == PARE_OK && self->batch_item_count > 0) {
            parallel_for(self->pool, task == NULL ? 0 : self->tap_count, task, argument);
            self->item_count += self->batch_item_count;
        }
        progress_update(&bar, (int64_t)batch + 1, NULL);
    }
    progress_finish(&bar);
    return status == PARE_OK ? sample_count_check(self->item_count, error) : status;
}
