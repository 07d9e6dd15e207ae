/* One-shot sparsity: shares the zeros out among the layers, prunes each, and with data corrects the
 * weights that stay.
 *
 * With H the covariance of a layer's windows, a filter w in place of v has the mean squared error
 * (w - v)' H (w - v). The mask grows in rounds, and after each, conjugate gradients bring that
 * error down over the weights that are left. That needs only matrix products, and no inverse. */
#include "prune/sparsify.h"

#include "base/cancel.h"
#include "base/log.h"
#include "graph/layer.h"
#include "graph/names.h"
#include "measure/layer_sampler.h"
#include "passes/parameters.h"

#include <math.h>
#include <stdatomic.h>

#define ROUND_COUNT 8
#define ROUND_ITERATIONS 2
#define LAST_ITERATIONS 10

/* Variances are raised by this share, and by more where there are few samples for each element. */
#define LEAST_DAMPING 0.01

/* The most that a filter is scaled up by, to give its output the variance that it had. */
#define GAIN_LIMIT 2

/* All but the covariance have a row for each filter. */
typedef struct solver {
    const input_statistics *statistics;
    layer_view layer;
    size_t filters;
    size_t size;
    float *original;
    float *weights;
    float *pruned;
    float *residual;
    float *direction;
    float *product;
    float *variances; /* The covariance's diagonal, after damping. */
    float *damping;   /* What was added to it. */
    double *progress; /* For each filter: residual' residual / variances. */
} solver;

/* Sets each weight's score to the root of the share of the layer's output variance that it makes by
 * itself, so that layers can be compared. Without a covariance, all inputs count as alike. */
static void correction_score(const input_statistics *statistics, float *scores) {
    const layer_view layer = layer_view_of(statistics->layer);
    const filter_layout filters = layer.layout;
    const float *covariance = statistics->covariance.values.floats;
    double total = 1e-30;
    for (int64_t filter = 0; filter < filters.count; filter++) {
        const float factor = (float)layer_output_factor(&layer, (size_t)filter);
        for (int64_t i = 0; i < filters.size; i++) {
            const int64_t at = filter_element(filters, filter, i);
            scores[at] =
                layer.weights[at] * factor *
                (statistics->is_measured ? sqrtf(fabsf(covariance[i * (filters.size + 1)])) : 1);
            total += (double)scores[at] * scores[at];
        }
    }
    for (int64_t i = 0; i < filters.count * filters.size; i++) {
        scores[i] *= (float)(1 / sqrt(total));
    }
}

/* product = rows H */
static void multiply(const solver *job, float *rows) {
    const matrix covariance = job->statistics->covariance.values;
    const matrix factor = {covariance.kernels, rows, NULL, job->filters, job->size, job->size};
    matrix sums = factor;
    sums.floats = job->product;
    matrix_clear(sums);
    matrix_add_product(factor, covariance, sums);
}

/* The next direction, by the residual over the diagonal. */
static void update_direction(const solver *job, size_t filter, bool restarts) {
    const float *residual = job->residual + filter * job->size;
    float *direction = job->direction + filter * job->size;
    double squares = 0;
    for (size_t i = 0; i < job->size; i++) {
        squares += residual[i] * (residual[i] / job->variances[i]);
    }
    const float kept =
        restarts || job->progress[filter] <= 0 ? 0 : (float)(squares / job->progress[filter]);
    for (size_t i = 0; i < job->size; i++) {
        direction[i] = residual[i] / job->variances[i] + kept * direction[i];
    }
    job->progress[filter] = squares;
}

static void advance(const solver *job, size_t filter) {
    const size_t first = filter * job->size;
    double curvature = 0;
    for (size_t i = first; i < first + job->size; i++) {
        curvature += job->direction[i] * job->product[i];
    }
    const float step = curvature > 0 ? (float)(job->progress[filter] / curvature) : 0;
    for (size_t i = first; i < first + job->size; i++) {
        job->weights[i] += step * job->direction[i];
        job->residual[i] -= step * job->product[i] * (1 - job->pruned[i]);
    }
}

static void solve(const solver *job, int iterations) {
    const size_t count = job->filters * job->size;
    for (size_t i = 0; i < count; i++) {
        job->direction[i] = job->original[i] - job->weights[i];
    }
    multiply(job, job->direction);
    for (size_t i = 0; i < count; i++) {
        job->residual[i] = job->product[i] * (1 - job->pruned[i]);
    }
    for (int iteration = 0; iteration < iterations; iteration++) {
        for (size_t filter = 0; filter < job->filters; filter++) {
            update_direction(job, filter, iteration == 0);
        }
        multiply(job, job->direction);
        for (size_t filter = 0; filter < job->filters; filter++) {
            advance(job, filter);
        }
    }
}

static void damp(const solver *job) {
    float *covariance = job->statistics->covariance.values.floats;
    double mean = 1e-20;
    for (size_t i = 0; i < job->size; i++) {
        mean += fabsf(covariance[i * (job->size + 1)]) / (double)job->size;
    }
    const double share =
        LEAST_DAMPING + 0.1 * (double)job->size / (double)job->statistics->covariance.count;
    for (size_t i = 0; i < job->size; i++) {
        float *variance = &covariance[i * (job->size + 1)];
        job->damping[i] = (float)(share * (fabsf(*variance) + 0.1 * mean));
        job->variances[i] = *variance = fabsf(*variance) + job->damping[i];
    }
}

static void measure_variances(const solver *job, float *rows, double *variances) {
    multiply(job, rows);
    for (size_t filter = 0; filter < job->filters; filter++) {
        variances[filter] = 0;
        for (size_t i = 0, at = filter * job->size; i < job->size; i++, at++) {
            variances[filter] += rows[at] * (job->product[at] - job->damping[i] * rows[at]);
        }
    }
}

/* A regression shrinks its outputs, which over many layers would let the signal fade. So each
 * output gets back its variance, and its mean. */
static void store_weights(const solver *job, double *before) {
    measure_variances(job, job->original, before);
    measure_variances(job, job->weights, job->progress);
    float sign;
    float *offsets = layer_offsets(&job->layer, &sign);
    for (size_t filter = 0; filter < job->filters; filter++) {
        const double ratio = before[filter] / job->progress[filter];
        const float gain = offsets != NULL && ratio > 1 ? (float)fmin(sqrt(ratio), GAIN_LIMIT) : 1;
        double lost = 0;
        for (size_t i = 0, at = filter * job->size; i < job->size; i++, at++) {
            job->layer.weights[filter_element(job->layer.layout, (int64_t)filter, (int64_t)i)] =
                gain * job->weights[at];
            lost += (job->original[at] - gain * job->weights[at]) *
                    job->statistics->covariance.means[i];
        }
        if (offsets != NULL) {
            offsets[filter] += sign * (float)lost;
        }
    }
}

static pare_status prune_in_rounds(const solver *job, mask_pattern pattern, double sparsity,
                                   pare_error *error) {
    const graph_node *layer = job->statistics->layer;
    const mask_target stored = mask_target_of(layer->inputs[1], NULL);
    const int64_t size = (int64_t)job->size;
    const mask_target target = {
        {(int64_t)job->filters, size, size}, stored.taps, job->product, job->pruned};
    for (int64_t i = 0; i < mask_target_size(&target); i++) {
        job->weights[i] = job->original[i] =
            stored.scores[filter_element(stored.filters, i / size, i % size)];
    }
    damp(job);
    for (int round = pattern.kind == MASK_N_OF_M ? ROUND_COUNT : 1; round <= ROUND_COUNT; round++) {
        TRY(cancel_check(error));
        for (size_t filter = 0; filter < job->filters; filter++) {
            const float factor = (float)layer_output_factor(&job->layer, filter);
            for (size_t i = 0, at = filter * job->size; i < job->size; i++, at++) {
                job->product[at] = job->weights[at] * factor * sqrtf(job->variances[i]);
            }
        }
        const double left = 1 - (double)round / ROUND_COUNT;
        TRY(masks_choose(&target, 1, pattern, sparsity * (1 - left * left), false, error));
        mask_apply(&target, job->weights);
        solve(job, round < ROUND_COUNT ? ROUND_ITERATIONS : LAST_ITERATIONS);
    }
    for (int64_t i = 0; i < mask_target_size(&target); i++) {
        if (!isfinite(job->weights[i])) {
            return error_set(error, PARE_FAILED, "the input of '%s' is not finite on this data",
                             layer->name);
        }
    }
    return PARE_OK;
}

/* Changes the layer's weights and bias. The covariance is used up. */
static pare_status correction_prune(const input_statistics *statistics, mask_pattern pattern,
                                    double sparsity, pare_error *error) {
    arena memory = {0};
    const matrix covariance = statistics->covariance.values;
    const layer_view layer = layer_view_of(statistics->layer);
    solver job = {.statistics = statistics,
                  .layer = layer,
                  .filters = layer.filters,
                  .size = covariance.rows};
    float **tables[] = {&job.original, &job.weights,   &job.pruned,
                        &job.residual, &job.direction, &job.product};
    for (size_t i = 0; i < ARRAY_COUNT(tables); i++) {
        *tables[i] = matrix_allocate(&memory, covariance.kernels, job.filters, job.size).floats;
    }
    job.variances = arena_allocate(&memory, job.size, sizeof(float));
    job.damping = arena_allocate(&memory, job.size, sizeof(float));
    job.progress = arena_allocate(&memory, job.filters, sizeof(double));
    double *before = arena_allocate(&memory, job.filters, sizeof *before);
    pare_status status = memory.failed ? error_out_of_memory(error)
                                       : prune_in_rounds(&job, pattern, sparsity, error);
    if (status == PARE_OK) {
        store_weights(&job, before);
    }
    arena_release(&memory);
    return status;
}

typedef struct sparsifier {
    const sparsify_options *options;
    arena memory;
    input_statistics *layers;
    mask_target *targets;
    size_t count;
    double sparsity; /* Of these layers. */

    atomic_size_t next_layer;
    atomic_int status;
    pare_error error;
} sparsifier;

bool layer_takes_zeros(const graph_node *node) {
    const graph_value *weights = layer_weights(node);
    if (weights == NULL || weights->consumers[0] != node ||
        shape_count(&weights->tensor.shape) == 0) {
        return false;
    }
    const mask_target target = mask_target_of(weights, NULL);
    return target.filters.size / target.taps >= 4;
}

static pare_status list_layers(sparsifier *job, const graph *network, pare_error *error) {
    const sparsify_options *options = job->options;
    job->layers = arena_allocate(&job->memory, network->node_count, sizeof *job->layers);
    job->targets = arena_allocate(&job->memory, network->node_count, sizeof *job->targets);
    double all = 0;
    double taken = 0;
    for (size_t i = 0; i < network->node_count && !job->memory.failed; i++) {
        const graph_node *node = network->nodes[i];
        if (layer_weights(node) == NULL ||
            layer_matches(node, options->excluded, options->excluded_count)) {
            continue;
        }
        const size_t size = (size_t)node_measure(node).weights;
        all += (double)size;
        if (layer_takes_zeros(node)) {
            taken += (double)size;
            job->layers[job->count].layer = node;
            job->targets[job->count++] =
                mask_target_of(node->inputs[1], arena_allocate(&job->memory, size, sizeof(float)));
        }
    }
    if (job->memory.failed) {
        return error_out_of_memory(error);
    }
    if (job->count == 0) {
        return error_set(error, PARE_UNSUPPORTED,
                         "it has no layer with float weights to prune; prune before quantizing");
    }
    job->sparsity = options->sparsity * (options->is_global ? all / taken : 1);
    if (job->sparsity >= 1) {
        return error_set(error, PARE_FAILED,
                         "only %.3f of its weights can be pruned, as the first layer and depthwise "
                         "ones stay dense; lower --sparsity",
                         taken / all - 0.0005);
    }
    return PARE_OK;
}

static double pruned_share(const mask_target *target) {
    double count = 0;
    for (int64_t i = 0; i < mask_target_size(target); i++) {
        count += target->pruned[i];
    }
    return count / (double)mask_target_size(target);
}

/* Each thread takes the next layer, from the last on, as the late ones take longest. */
static void prune_task(void *argument, size_t index, int worker) {
    (void)index;
    (void)worker;
    sparsifier *job = argument;
    const size_t layer = job->count - 1 - job->next_layer++;
    const mask_target *target = &job->targets[layer];
    if (!job->layers[layer].is_measured) {
        mask_apply(target, op_input(job->layers[layer].layer, 1)->data);
        return;
    }
    pare_error cause;
    const double sparsity = job->options->is_global ? pruned_share(target) : job->sparsity;
    const pare_status status =
        correction_prune(&job->layers[layer], job->options->pattern, sparsity, &cause);
    if (status != PARE_OK &&
        atomic_compare_exchange_strong(&job->status, &(int){PARE_OK}, (int)status)) {
        job->error = cause;
    }
}

static pare_status score_on_data(sparsifier *job, const model *subject, pare_error *error) {
    TRY(layers_sample_inputs(job->layers, job->count, SAMPLE_WINDOWS, subject, job->options->data,
                             job->options->thread_count, &job->memory, error));
    for (size_t i = 0; i < job->count; i++) {
        float *scores = arena_allocate(&job->memory, (size_t)mask_target_size(&job->targets[i]),
                                       sizeof *scores);
        if (scores == NULL) {
            return error_out_of_memory(error);
        }
        correction_score(&job->layers[i], scores);
        job->targets[i].scores = scores;
    }
    log_note("correcting the weights of %zu layers", job->count);
    return PARE_OK;
}

static bool is_emptied(const sparsifier *job, size_t index) {
    return mask_empties_layer(&job->targets[index], op_input(job->layers[index].layer, 1)->data);
}

static void swap_layers(sparsifier *job, size_t a, size_t b) {
    const input_statistics layer = job->layers[a];
    const mask_target target = job->targets[a];
    job->layers[a] = job->layers[b];
    job->targets[a] = job->targets[b];
    job->layers[b] = layer;
    job->targets[b] = target;
}

/* The first `together` layers are ranked as one. A layer of small weights would lose them all that
 * way, and cut the network in two; so it moves behind those, to be ranked by itself. */
static pare_status choose_masks(sparsifier *job, pare_error *error) {
    const mask_pattern pattern = job->options->pattern;
    size_t together = job->options->is_global ? job->count : 0;
    for (size_t ranked = SIZE_MAX; together > 0 && together < ranked;) {
        ranked = together;
        TRY(masks_choose(job->targets, together, pattern, job->sparsity, false, error));
        for (size_t i = together; i-- > 0;) {
            if (is_emptied(job, i)) {
                swap_layers(job, i, --together);
            }
        }
    }
    for (size_t i = together; i < job->count; i++) {
        TRY(masks_choose(&job->targets[i], 1, pattern, job->sparsity, false, error));
        if (is_emptied(job, i)) {
            return error_set(error, PARE_FAILED,
                             "'%s' would lose all its weights; exclude it, or lower --sparsity",
                             job->layers[i].layer->name);
        }
    }
    return PARE_OK;
}

pare_status sparsify(model *subject, const sparsify_options *options, pare_error *error) {
    sparsifier job = {.options = options};
    pare_status status = PARE_OK;
    TRY_OR_DONE(pass_expose_parameters(subject, error));
    TRY_OR_DONE(
        layers_check_patterns(subject->graph, options->excluded, options->excluded_count, error));
    TRY_OR_DONE(list_layers(&job, subject->graph, error));
    if (options->data != NULL) {
        TRY_OR_DONE(score_on_data(&job, subject, error));
    }
    TRY_OR_DONE(choose_masks(&job, error));
    thread_pool *pool;
    TRY_OR_DONE(thread_pool_create(options->thread_count, &pool, error));
    parallel_for(pool, job.count, prune_task, &job);
    thread_pool_free(pool);
    if (job.status != PARE_OK) {
        status = error_set(error, (pare_status)job.status, "%s", job.error.message);
    }
done:
    arena_release(&job.memory);
    return status;
}
