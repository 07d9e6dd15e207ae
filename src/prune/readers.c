/* Gathers the means and covariances of layers' inputs in one pass over the data. */
#include "prune/readers.h"

#include "base/random.h"
#include "graph/rules.h"

#include <math.h>
#include <string.h>

/* Neighbouring pixels say much the same, so each image gives only some: about this many in all,
 * for each input of the layer. */
#define SAMPLES_PER_INPUT 64

/* Rows are added to a matrix this many at a time, so that it is not walked once for each. */
#define ROW_BLOCK 16

/* Variances are raised by this share, and by more where there are few samples for each input. */
#define LEAST_SHRINKAGE 0.002

/* The sum of the outer products of some rows. */
typedef struct gram {
    double *sums; /* Only its lower triangle, until it is completed. */
    double *block;
    size_t width;
    size_t row_count;
} gram;

typedef struct measurement {
    observer observe;
    reader **readers; /* For each tap. */
    gram *moments;
} measurement;

const graph_node *batch_norm_after(const graph_node *layer) {
    const graph_node *next = value_sole_consumer(layer->outputs[0]);
    bool is_usable = next != NULL && next->op == &op_batch_normalization &&
                     next->inputs[1]->tensor.shape.dims[0] == layer_filter_layout(layer).count;
    for (size_t i = 1; is_usable && i < next->input_count; i++) {
        is_usable = value_is_constant(next->inputs[i]);
    }
    return is_usable ? next : NULL;
}

float *layer_offsets(const graph_node *layer, float *sign) {
    const graph_node *norm = batch_norm_after(layer);
    const graph_value *target = norm != NULL ? norm->inputs[3] : node_input(layer, 2);
    const graph_node *next = value_sole_consumer(layer->outputs[0]);
    if (layer->op == &op_matmul && next != NULL && next->op == &op_add) {
        target = next->inputs[next->inputs[0] == layer->outputs[0]];
    }
    *sign = norm != NULL ? -1 : 1;
    bool is_own = value_is_constant(target) && value_sole_consumer(target) != NULL &&
                  shape_count(&target->tensor.shape) == layer_filter_layout(layer).count;
    return is_own ? target->tensor.data : NULL;
}

static void add_block(const gram *matrix, size_t row_count) {
    for (size_t i = 0; i < matrix->width; i++) {
        double *restrict sums = matrix->sums + i * matrix->width;
        for (size_t row = 0; row < row_count; row++) {
            const double *restrict values = matrix->block + row * matrix->width;
            for (size_t k = 0; k <= i && values[i] != 0; k++) {
                sums[k] += values[i] * values[k];
            }
        }
    }
}

static void gram_add(gram *matrix, const float *values, size_t step, double factor) {
    double *row = matrix->block + matrix->row_count % ROW_BLOCK * matrix->width;
    for (size_t i = 0; i < matrix->width; i++) {
        row[i] = values[i * step] * factor;
    }
    if (++matrix->row_count % ROW_BLOCK == 0) {
        add_block(matrix, ROW_BLOCK);
    }
}

static void gram_complete(const gram *matrix) {
    add_block(matrix, matrix->row_count % ROW_BLOCK);
    for (size_t i = 0; i < matrix->width; i++) {
        for (size_t k = 0; k < i; k++) {
            matrix->sums[k * matrix->width + i] = matrix->sums[i * matrix->width + k];
        }
    }
}

static void sample_task(void *argument, size_t index, int worker) {
    (void)worker;
    measurement *job = argument;
    const reader *target = job->readers[index];
    const pare_tensor *tap = observer_tap(&job->observe, index);
    size_t images = (size_t)tap->dims[0];
    size_t pixels = tap->element_count / (images * target->width);
    size_t step = target->layer->op == &op_conv ? pixels : 1; /* From channel to channel. */
    size_t count =
        SAMPLES_PER_INPUT * target->width / (images * job->observe.source->batch_count) + 1;
    random_stream random = random_open(0, "pixels", index, job->observe.item_count);
    for (size_t i = 0; i < images * MIN(count, pixels); i++) {
        size_t pixel = count >= pixels ? i / images : random_below(&random, pixels);
        const float *values = (float *)tap->data + i % images * target->width * pixels +
                              pixel * (step == 1 ? target->width : 1);
        gram_add(&job->moments[index], values, step, 1);
        for (size_t k = 0; k < target->width; k++) {
            target->means[k] += values[k * step];
        }
    }
}

/* Gauss-Jordan in place. The matrix is positive definite, so it needs no pivoting. */
static void invert(double *matrix, size_t width) {
    for (size_t pivot = 0; pivot < width; pivot++) {
        double *restrict source = matrix + pivot * width;
        double factor = 1 / source[pivot];
        source[pivot] = 1;
        for (size_t k = 0; k < width; k++) {
            source[k] *= factor;
        }
        for (size_t i = 0; i < width; i++) {
            if (i == pivot) {
                continue;
            }
            double *restrict row = matrix + i * width;
            factor = row[pivot];
            row[pivot] = 0;
            for (size_t k = 0; k < width; k++) {
                row[k] -= factor * source[k];
            }
        }
    }
}

/* Each tap of each filter counts as an output of its own. */
static void add_filters(const graph_node *layer, gram *weights) {
    const graph_node *norm = batch_norm_after(layer);
    filter_layout filters = layer_filter_layout(layer);
    int64_t taps = filters.size / (int64_t)weights->width;
    for (int64_t filter = 0; filter < filters.count; filter++) {
        double factor = norm == NULL ? 1 : batch_normalization_affine(norm, filter).factor;
        const float *values = layer->inputs[1]->tensor.data;
        for (int64_t tap = 0; tap < taps; tap++) {
            gram_add(weights, values + filter_element(filters, filter, tap),
                     (size_t)filter_element(filters, 0, taps), factor);
        }
    }
    gram_complete(weights);
}

static void solve_task(void *argument, size_t index, int worker) {
    (void)worker;
    measurement *job = argument;
    const reader *target = job->readers[index];
    const gram *moments = &job->moments[index];
    size_t width = target->width;
    double count = (double)moments->row_count;
    gram_complete(moments);
    add_filters(target->layer, &(gram){target->sensitivity, moments->block, width, 0});

    double *covariance = target->precision;
    for (size_t i = 0; i < width; i++) {
        target->means[i] /= count;
    }
    double variance = 1e-30;
    double floor = 1e-30; /* For inputs that never varied. */
    for (size_t i = 0; i < width * width; i++) {
        covariance[i] = covariance[i] / count - target->means[i / width] * target->means[i % width];
        variance += covariance[i] * target->sensitivity[i];
        floor += i % (width + 1) == 0 ? 1e-6 * fabs(covariance[i]) / (double)width : 0;
    }
    for (size_t i = 0; i < width * width; i++) {
        target->sensitivity[i] /= variance;
    }
    for (size_t i = 0; i < width * width; i += width + 1) {
        covariance[i] =
            fabs(covariance[i]) * (1 + LEAST_SHRINKAGE + 0.1 * (double)width / count) + floor;
    }
    invert(covariance, width);
}

bool layer_is_plain(const graph_node *layer) {
    return layer->op != &op_conv_transpose && node_int(layer, "group", 1) == 1 &&
           (layer->op == &op_conv || op_input(layer, 1)->shape.rank == 2) &&
           shape_count(&op_input(layer, 1)->shape) > 0 && !value_is_constant(layer->inputs[0]) &&
           !node_int(layer, "transA", 0) && node_float(layer, "alpha", 1) == 1 &&
           node_float(layer, "beta", 1) == 1;
}

static bool is_measurable(const reader *candidate) {
    return candidate->width <= READER_WIDTH_LIMIT && layer_is_plain(candidate->layer) &&
           candidate->layer->inputs[0]->kind == VALUE_COMPUTED;
}

static pare_status measure(measurement *job, channel_map *map, const model *subject,
                           const sample_source *source, int thread_count, reader_list *out,
                           pare_error *error) {
    const graph *network = subject->graph;
    arena *memory = &map->memory;
    const char **taps = arena_allocate(memory, network->node_count, sizeof *taps);
    *out = (reader_list){.readers = arena_allocate(memory, network->node_count, sizeof(reader))};
    job->readers = arena_allocate(memory, network->node_count, sizeof(reader *));
    job->moments = arena_allocate(memory, network->node_count, sizeof *job->moments);
    size_t tap_count = 0;
    for (size_t i = 0; i < network->node_count && !memory->failed; i++) {
        graph_node *layer = network->nodes[i];
        if (layer_weights(layer) == NULL || layer_is_depthwise(layer)) {
            continue;
        }
        const layer_inputs inputs = channel_map_inputs(map, layer);
        const size_t width = inputs.count;
        reader *next = &out->readers[out->count++];
        *next = (reader){layer, width, .channels = inputs.channels};
        if (is_measurable(next)) {
            next->means = arena_allocate(memory, width, sizeof(double));
            next->precision = arena_allocate(memory, width * width, sizeof(double));
            next->sensitivity = arena_allocate(memory, width * width, sizeof(double));
            job->moments[tap_count] =
                (gram){next->precision, arena_allocate(memory, ROW_BLOCK * width, sizeof(double)),
                       width, 0};
            job->readers[tap_count] = next;
            taps[tap_count++] = layer->inputs[0]->name;
        }
    }
    if (memory->failed) {
        return error_out_of_memory(error);
    }
    TRY(observer_init(&job->observe, subject, taps, tap_count, source, thread_count, error));
    TRY(observer_pass(&job->observe, "measuring channels", sample_task, job, error));
    parallel_for(job->observe.pool, tap_count, solve_task, job);
    for (size_t i = 0; i < tap_count; i++) {
        if (!isfinite(job->readers[i]->precision[0] + job->readers[i]->sensitivity[0])) {
            return error_set(error, PARE_FAILED, "the tensor '%s' is not finite on this data",
                             taps[i]);
        }
    }
    return PARE_OK;
}

pare_status readers_measure(channel_map *map, const model *subject, const sample_source *source,
                            int thread_count, reader_list *out, pare_error *error) {
    measurement job = {0};
    pare_status status = measure(&job, map, subject, source, thread_count, out, error);
    observer_release(&job.observe);
    return status;
}
