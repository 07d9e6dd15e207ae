/* Keeps one model's outputs, so that each of many variants costs only its own run. */
#include "compiler/recording.h"

#include "graph/gradient_ops.h"

#include <float.h>
#include <math.h>

#define RECORDING_BYTE_LIMIT ((size_t)1 << 28)

/* Where a detector finds nothing, all its scores are near zero, and a large relative error in them
 * does no harm. So they count as if each image had at least one of this size. */
#define LEAST_SCORE 0.5

static int64_t best_column(const tensor *scores, int64_t row) {
    const int64_t width = scores->shape.dims[1];
    int64_t best = 0;
    for (int64_t i = 1; i < width; i++) {
        best =
            tensor_get(scores, row * width + i) > tensor_get(scores, row * width + best) ? i : best;
    }
    return best;
}

void difference_add(output_difference *sums, const tensor *wanted, const tensor *found) {
    sums->is_discrete = !type_is_float(wanted->type);
    if (!shape_equal(&wanted->shape, &found->shape)) {
        sums->error_squares = INFINITY;
        return;
    }
    const int64_t count = shape_count(&wanted->shape);
    for (int64_t i = 0; i < count; i++) {
        const double exact = tensor_get(wanted, i);
        const double error = tensor_get(found, i) - exact;
        if (sums->is_discrete) {
            sums->squares++;
            sums->error_squares += error != 0;
        } else if (isfinite(exact)) {
            sums->squares += exact * exact;
            sums->error_squares += isfinite(error) ? error * error : INFINITY;
        } else if (isfinite(tensor_get(found, i))) {
            sums->error_squares = INFINITY;
        }
    }
    const bool is_table = wanted->shape.rank == 2 && wanted->shape.dims[1] > 1;
    for (int64_t row = 0; is_table && row < wanted->shape.dims[0]; row++) {
        sums->row_count++;
        sums->agreeing_count += best_column(wanted, row) == best_column(found, row);
    }
}

double difference_relative(const output_difference *sums) {
    const double share = sums->error_squares == 0 ? 0 : sums->error_squares / sums->squares;
    return sums->is_discrete ? share : sqrt(share);
}

/* Without the rows that only fill the batch. */
static tensor real_output(const recording *self, const observer *observe, size_t index) {
    tensor content =
        tensor_of_public(self->judged.count > 0 ? observer_tap(observe, index)
                                                : pare_context_output(observe->context, index));
    if (content.shape.rank > 1 && content.shape.dims[0] == observe->source->batch_shape.dims[0]) {
        content.shape.dims[0] = (int64_t)observe->batch_item_count;
    }
    return content;
}

static pare_status check_numbers(const recording *self, const tensor *output, pare_error *error) {
    const int64_t count = shape_count(&output->shape);
    if (!tensor_has_nan(output, 0, count)) {
        return PARE_OK;
    }
    if (self->source->read != NULL) {
        return error_set(error, PARE_FAILED,
                         "the model's outputs are NaN; its weights are damaged, or its inputs or "
                         "their preprocessing are wrong");
    }
    for (int64_t i = 0; i < count; i++) {
        if (!tensor_has_nan(output, i, i + 1)) {
            return PARE_OK;
        }
    }
    return error_set(error, PARE_FAILED,
                     "on noise an output of the model is all NaN, so nothing can be checked; if it "
                     "is sound on real inputs, give --data");
}

static pare_status record(recording *self, observer *observe, pare_error *error) {
    self->outputs = arena_allocate(&self->memory, self->source->batch_count * self->output_count,
                                   sizeof(tensor));
    size_t bytes = 0;
    while (self->batch_count < self->source->batch_count && bytes < RECORDING_BYTE_LIMIT &&
           !self->memory.failed) {
        TRY(observer_run_batch(observe, self->batch_count, error));
        for (size_t i = 0; i < self->output_count && observe->batch_item_count > 0; i++) {
            tensor *kept = &self->outputs[self->batch_count * self->output_count + i];
            *kept = real_output(self, observe, i);
            TRY(check_numbers(self, kept, error));
            kept->data = arena_copy(&self->memory, kept->data, tensor_bytes(kept), 1);
            bytes += tensor_bytes(kept);
        }
        self->batch_count++;
    }
    return self->memory.failed ? error_out_of_memory(error) : PARE_OK;
}

static observation observation_of(const recording *self) {
    return (observation){.compiling = {.taps = self->judged.names, .tap_count = self->judged.count},
                         .source = self->source,
                         .thread_count = self->thread_count};
}

static pare_status start_recording(recording *self, const model *subject, const observation *how,
                                   pare_error *error) {
    self->output_count = self->judged.count > 0 ? self->judged.count : subject->graph->output_count;
    observer observe;
    pare_status status = observer_init_as(&observe, subject, how, error);
    if (status == PARE_OK) {
        status = record(self, &observe, error);
    }
    observer_release(&observe);
    return status;
}

pare_status recording_init_as(recording *self, const model *subject, const observation *how,
                              pare_error *error) {
    *self = (recording){.source = how->source, .thread_count = how->thread_count};
    return start_recording(self, subject, how, error);
}

pare_status recording_init_judged(recording *self, const model *subject,
                                  const judged_tensors *judged, const sample_source *source,
                                  int thread_count, pare_error *error) {
    *self = (recording){.source = source, .thread_count = thread_count, .judged = *judged};
    const observation how = observation_of(self);
    return start_recording(self, subject, &how, error);
}

pare_status recording_init(recording *self, const model *subject, const sample_source *source,
                           int thread_count, pare_error *error) {
    return recording_init_judged(self, subject, &(judged_tensors){0}, source, thread_count, error);
}

/* Adds p log(p / q) over rows of `width` logits. `room` holds two such rows. */
static void add_divergence(const float *wanted, const float *found, size_t row_count, size_t width,
                           float *room, double *sum) {
    float *p = room;
    float *q = room + width;
    for (size_t row = 0; row < row_count; row++) {
        softmax_with_temperature(wanted + row * width, (int64_t)width, 1, p);
        softmax_with_temperature(found + row * width, (int64_t)width, 1, q);
        for (size_t i = 0; i < width; i++) {
            *sum += p[i] * log((double)MAX(p[i], FLT_MIN) / MAX(q[i], FLT_MIN));
        }
    }
}

static pare_status compare(const recording *self, observer *observe, arena *scratch,
                           output_difference *worst, pare_error *error) {
    output_difference *sums = arena_allocate(scratch, self->output_count, sizeof *sums);
    float *room = arena_allocate(scratch, 2 * self->judged.logit_count, sizeof *room);
    if (scratch->failed) {
        return error_out_of_memory(error);
    }
    size_t item_count = 0;
    for (size_t batch = 0; batch < self->batch_count; batch++) {
        TRY(observer_run_batch(observe, batch, error));
        item_count += observe->batch_item_count;
        for (size_t i = 0; i < self->output_count && observe->batch_item_count > 0; i++) {
            const tensor found = real_output(self, observe, i);
            const tensor *wanted = &self->outputs[batch * self->output_count + i];
            difference_add(&sums[i], wanted, &found);
            if (self->judged.logit_count > 0) {
                add_divergence(wanted->data, found.data, observe->batch_item_count,
                               self->judged.logit_count, room, &sums[i].divergence);
            }
        }
    }
    for (size_t i = 0; i < self->judged.count && self->judged.is_probability != NULL; i++) {
        if (self->judged.is_probability[i]) {
            sums[i].squares = fmax(sums[i].squares, LEAST_SCORE * LEAST_SCORE * (double)item_count);
        }
    }
    *worst = sums[0];
    worst->divergence = fmax(worst->divergence, 0) / (double)MAX(item_count, 1);
    for (size_t i = 1; i < self->output_count; i++) {
        const bool is_worse = sums[i].is_discrete == worst->is_discrete
                                  ? difference_relative(&sums[i]) > difference_relative(worst)
                                  : worst->is_discrete;
        *worst = is_worse ? sums[i] : *worst;
    }
    return PARE_OK;
}

pare_status recording_compare(const recording *self, const model *changed, output_difference *worst,
                              pare_error *error) {
    const observation how = observation_of(self);
    return recording_compare_as(self, changed, &how, worst, error);
}

pare_status recording_compare_as(const recording *self, const model *changed,
                                 const observation *how, output_difference *worst,
                                 pare_error *error) {
    arena scratch = {0};
    observer observe;
    pare_status status = observer_init_as(&observe, changed, how, error);
    if (status == PARE_OK) {
        status = compare(self, &observe, &scratch, worst, error);
    }
    observer_release(&observe);
    arena_release(&scratch);
    return status;
}
