/* Rounds weights. Each filter gets a scale, then integers, then a bias that makes up for their mean
 * error.
 *
 * Balanced rounding: neighbouring pixels are alike, so the errors of neighbouring taps add up
 * unless their signs differ. It takes the correlation of two taps to be r^(rows + columns apart),
 * with each channel's measured r, and carries each tap's error on to the next ones accordingly.
 *
 * Adaptive rounding: with H = L L' for the inputs' covariance, a filter's errors e cost |L' e|^2,
 * in which term j holds only the errors from j on. So the weights are rounded from the last to the
 * first, each to bring its own term nearest to zero (Babai's nearest plane, known for networks as
 * GPTQ). */
#include "quant/rounding.h"

#include "base/log.h"
#include "measure/layer_sampler.h"
#include "ops/strides.h"
#include "ops/window.h"

/* Leaves the other half of an int32 for the sum of products. */
#define BIAS_LIMIT 0x1p30

/* A filter with few weights may lie much nearer to the grid of a slightly larger scale. */
#define SEARCH_SIZE_LIMIT 256
#define SEARCH_TRIALS 32

/* A narrow filter tries up to so many scales, each this share of the last. */
#define SHRINK_TRIALS 8
#define SHRINK_STEP 0.93F

#define ZERO_POINT_TRIALS 64
#define GUESSED_CORRELATION 0.5F

/* Adaptive rounding takes so many weights of each filter at a time. */
#define ADAPTIVE_BLOCK 64

/* The covariance comes from a sample, whose weakest directions look weaker than they are, and the
 * more so the fewer windows it has for each of their elements. */
#define DAMPING 0.05F
#define DAMPING_BY_SIZE 0.25F

/* In steps. The weights of an input that hardly varied would otherwise be moved without bound. */
#define MOVE_LIMIT 1.5F

typedef struct integer_bounds {
    float low;
    float high;
} integer_bounds;

typedef struct rounder {
    const quant_choices *choices;
    const graph_node *node;
    layer_view layer;
    rounded_layer *result;
    const input_statistics *windows; /* Measured only for adaptive rounding. */
    bool is_factored;                /* Their covariance, by an earlier rounding. */
    int limit;                       /* Of the stored weights. */
    integer_bounds bounds;

    channel_statistics *inputs; /* With the correlation between neighbouring taps. */
    bool corrects_biases;
    size_t kernel_width;
    value_range *extremes; /* For each filter. */
    float *shares;         /* For each tap: of the outputs for which it is not on padding. */
    float *carried;        /* For each tap. */

    bool is_finite;
    bool lacks_memory;
    size_t empty_count;
} rounder;

static float round_within(float steps, integer_bounds bounds) {
    return round_small(CLAMP(steps, bounds.low, bounds.high));
}

/* Without VNNI, other runtimes add the products of two adjacent channels in 16 bits. The lean form
 * fills its bytes so well that this would often saturate. It cannot if the sum of the two weights
 * fits a byte too, which costs them about a third of a bit. */
static value_range pair_extremes(const rounder *job, size_t filter) {
    const layer_view *layer = &job->layer;
    const quant_scheme *scheme = job->choices->scheme;
    const bool can_saturate = scheme->bounds_pairs && job->choices->places.is_lean &&
                              job->limit == WEIGHT_LIMIT && !scheme->has_asymmetric_weights;
    value_range sums = {0, 0};
    for (size_t channel = 1; channel < layer->channels && can_saturate; channel += 2) {
        const float *even = layer->weights + layer_kernel_at(layer, filter, channel - 1);
        const float *odd = layer->weights + layer_kernel_at(layer, filter, channel);
        for (size_t tap = 0; tap < layer->taps; tap++) {
            sums = range_union(sums, (value_range){even[tap] + odd[tap], even[tap] + odd[tap]});
        }
    }
    return sums;
}

static void find_extremes(rounder *job) {
    const layer_view *layer = &job->layer;
    float poison = 0; /* Becomes NaN once any weight is not finite. */
    for (size_t filter = 0; filter < layer->filters; filter++) {
        value_range own = pair_extremes(job, filter);
        for (size_t channel = 0; channel < layer->channels; channel++) {
            const float *kernel = layer->weights + layer_kernel_at(layer, filter, channel);
            for (size_t tap = 0; tap < layer->taps; tap++) {
                own = range_union(own, (value_range){kernel[tap], kernel[tap]});
                poison += kernel[tap] * 0;
            }
        }
        job->extremes[filter] = own;
        job->empty_count += own.low == own.high;
        poison += job->result->biases == NULL ? 0 : job->result->biases[filter] * 0;
    }
    job->is_finite = !isnan(poison);
}

/* The integer bias counts in steps of the input's scale times the filter's, and must fit. Another
 * placement may give the input its own range, so the smaller scale counts. */
static double least_scale(const rounder *job, size_t filter) {
    const quant_choices *choices = job->choices;
    const graph_value *input = job->node->inputs[0];
    if (job->result->biases == NULL || !scheme_has_integer_biases(choices->scheme)) {
        return LEAST_SCALE;
    }
    const double input_scale =
        fminf(placement_grid(&choices->places, choices->profile, choices->scheme, input).scale,
              scheme_grid(choices->scheme, profile_of(choices->profile, input)->range).scale);
    return fmax(fabsf(job->result->biases[filter]) / (input_scale * BIAS_LIMIT), LEAST_SCALE);
}

/* Returns the sum of the scales' squares. */
static double set_scales(rounder *job, int zero_point) {
    const int limit = job->limit;
    job->bounds = (integer_bounds){(float)MAX(-limit - zero_point, -INT16_MAX),
                                   (float)MIN(limit - zero_point, INT16_MAX)};
    job->result->zero_point = zero_point;
    float *scales = job->result->scales;
    float largest = 0;
    for (size_t i = 0; i < job->layer.filters; i++) {
        scales[i] = (float)fmax(fmax((double)job->extremes[i].low / job->bounds.low,
                                     (double)job->extremes[i].high / job->bounds.high),
                                least_scale(job, i));
        largest = fmaxf(largest, scales[i]);
    }
    double sum = 0;
    for (size_t i = 0; i < job->layer.filters; i++) {
        scales[i] = job->choices->scheme->has_one_weight_scale ? largest : scales[i];
        sum += (double)scales[i] * scales[i];
    }
    return sum;
}

static void choose_scales(rounder *job) {
    const int limit = job->limit;
    int best = 0;
    double least = set_scales(job, 0);
    for (int i = -ZERO_POINT_TRIALS;
         i <= ZERO_POINT_TRIALS && job->choices->scheme->has_asymmetric_weights; i++) {
        const int zero_point = (limit - 1) * i / ZERO_POINT_TRIALS;
        const double trial = set_scales(job, zero_point);
        best = trial < least ? zero_point : best;
        least = fmin(trial, least);
    }
    set_scales(job, best);
}

/* Returns the variance of the error, in steps, for inputs of variance 1. */
static float round_kernel(const rounder *job, size_t at, float scale, float correlation) {
    const size_t width = job->kernel_width;
    const float fresh = 1 - correlation * correlation;
    float *carried = job->carried;
    float cost = 0;
    for (size_t row = 0; row < job->layer.taps; row += width) {
        float along_row = 0;
        for (size_t x = 0; x < width; x++) {
            const float above = row == 0 ? 0 : correlation * carried[x];
            const float exact = job->layer.weights[at + row + x] / scale;
            const float wanted = exact + correlation * along_row + above;
            const float rounded = exact == 0 ? 0 : round_within(wanted, job->bounds);
            job->result->integers[at + row + x] = (int16_t)rounded;
            along_row = correlation * along_row + exact - rounded;
            carried[x] = along_row + above;
            cost += carried[x] * carried[x] * (x + 1 == width ? 1 : fresh) *
                    (row + width == job->layer.taps ? 1 : fresh);
        }
    }
    return cost;
}

/* Returns the variance that the rounding adds to the filter's outputs. */
static double round_filter(const rounder *job, size_t filter, float scale) {
    const channel_statistics *inputs = job->inputs + layer_first_channel(&job->layer, filter);
    double cost = 0;
    for (size_t i = 0; i < job->layer.channels; i++) {
        cost += inputs[i].variance * round_kernel(job, layer_kernel_at(&job->layer, filter, i),
                                                  scale, inputs[i].correlation);
    }
    return cost * scale * scale;
}

static bool is_narrow(const rounder *job) {
    return job->limit < scheme_weight_limit(job->choices->scheme);
}

static float search_scale(const rounder *job, size_t filter) {
    /* Each trial moves the largest weight by half a step, or by that of 8 bits if it is narrow. */
    const float levels = is_narrow(job) ? 2 * WEIGHT_LIMIT : job->bounds.high - job->bounds.low;
    const float first = job->result->scales[filter];
    float best = first;
    double least = INFINITY;
    for (int i = 0; i < SEARCH_TRIALS; i++) {
        const float scale = first * (1 + (float)i / levels);
        const double trial = round_filter(job, filter, scale);
        best = trial < least ? scale : best;
        least = fmin(trial, least);
    }
    return best;
}

/* With few levels, it pays to clip a filter's largest weights. */
static float shrink_scale(const rounder *job, size_t filter) {
    float best = job->result->scales[filter];
    double least = round_filter(job, filter, best);
    for (int i = 0; i < SHRINK_TRIALS; i++) {
        const float scale = fmaxf(best * SHRINK_STEP, (float)least_scale(job, filter));
        const double trial = round_filter(job, filter, scale);
        if (trial >= least) {
            break;
        }
        best = scale;
        least = trial;
    }
    return best;
}

/* Of the filter's output: the float one less the quantized one. */
static double mean_error(const rounder *job, size_t filter) {
    const layer_view *layer = &job->layer;
    const size_t first = layer_first_channel(layer, filter);
    const channel_statistics *drift =
        profile_of(job->choices->profile, job->node->inputs[0])->drift;
    const float scale = job->result->scales[filter];
    double sum = 0;
    for (size_t channel = 0; channel < layer->channels; channel++) {
        const size_t at = layer_kernel_at(layer, filter, channel);
        float own = 0;
        float gain = 0;
        for (size_t tap = 0; tap < layer->taps; tap++) {
            const float rounded = (float)job->result->integers[at + tap] * scale;
            own += job->shares[tap] * (layer->weights[at + tap] - rounded);
            gain += job->shares[tap] * rounded;
        }
        sum += own * job->inputs[first + channel].mean;
        sum -= drift == NULL ? 0 : gain * drift[first + channel].mean;
    }
    return sum;
}

/* Turns the covariance into L. An input that is small beside its own rounding cannot make up for
 * another's error, so that noise is added. Unless the bias takes up the mean error, the means count
 * too. */
static void factor_hessian(const rounder *job) {
    const quant_choices *choices = job->choices;
    const graph_value *input = job->node->inputs[0];
    const float step =
        placement_rounds(&choices->places, input)
            ? placement_grid(&choices->places, choices->profile, choices->scheme, input).scale
            : 0;
    const gram *covariance = &job->windows->covariance;
    const size_t size = covariance->values.rows;
    float *hessian = covariance->values.floats;
    const float damping =
        DAMPING + DAMPING_BY_SIZE * (float)size / (float)MAX(covariance->count, 1);
    double total = 0;
    for (size_t i = 0; i < size; i++) {
        hessian[i * size + i] += step * step / 12;
        for (size_t k = 0; k <= i && !job->corrects_biases; k++) {
            hessian[i * size + k] += (float)(covariance->means[i] * covariance->means[k]);
        }
        total += fabsf(hessian[i * size + i]);
    }
    for (size_t i = 0; i < size; i++) {
        float *diagonal = &hessian[i * size + i];
        *diagonal = fabsf(*diagonal) * (1 + damping) + (float)(1e-6 * total / (double)size + 1e-30);
    }
    gram_factor(covariance, DAMPING / 2);
}

/* Rounds each filter's weights from `first` on, and returns their share of the cost.
 *     errors [filters, size]            in steps; known for the weights after the block
 *     sums   [filters, ADAPTIVE_BLOCK]  the block's terms of L' e */
static double round_block(const rounder *job, size_t first, matrix errors, matrix sums) {
    const layer_view *layer = &job->layer;
    const matrix factor = job->windows->covariance.values;
    const size_t size = factor.rows;
    const size_t width = MIN(size - first, ADAPTIVE_BLOCK);
    const size_t end = first + width;
    matrix_clear(sums);
    matrix_add_product(matrix_part(errors, 0, end, layer->filters, size - end),
                       matrix_part(factor, first, end, width, size - end), sums);
    double cost = 0;
    for (size_t filter = 0; filter < layer->filters; filter++) {
        float *restrict terms = sums.floats + filter * sums.stride;
        const float scale = job->result->scales[filter];
        for (size_t j = width; j-- > 0;) {
            const size_t element = first + j;
            const size_t at =
                layer_kernel_at(layer, filter, element / layer->taps) + element % layer->taps;
            const float *restrict row = factor.floats + element * size + first;
            const float exact = layer->weights[at] / scale;
            const float wanted = exact + CLAMP(terms[j] / row[j], -MOVE_LIMIT, MOVE_LIMIT);
            const float rounded =
                exact == 0 ? 0 : round_within(isfinite(wanted) ? wanted : exact, job->bounds);
            const float error = exact - rounded;
            job->result->integers[at] = (int16_t)rounded;
            errors.floats[filter * size + element] = error;
            for (size_t k = 0; k <= j; k++) {
                terms[k] += error * row[k];
            }
            cost += (double)(terms[j] * scale) * (terms[j] * scale);
        }
    }
    return cost;
}

/* Takes the scales as they are, and uses the covariance up. */
static void round_adaptively(rounder *job) {
    const matrix covariance = job->windows->covariance.values;
    const size_t filters = job->layer.filters;
    arena memory = {0};
    const matrix errors = matrix_allocate(&memory, covariance.kernels, filters, covariance.rows);
    const matrix sums = matrix_allocate(&memory, covariance.kernels, filters, ADAPTIVE_BLOCK);
    job->lacks_memory = memory.failed;
    if (!job->lacks_memory) {
        if (!job->is_factored) {
            factor_hessian(job);
        }
        job->result->noise = 0;
        for (size_t block = (covariance.rows + ADAPTIVE_BLOCK - 1) / ADAPTIVE_BLOCK; block-- > 0;) {
            job->result->noise +=
                round_block(job, block * ADAPTIVE_BLOCK, errors, sums) / (double)filters;
        }
    }
    arena_release(&memory);
}

static void round_task(void *argument, size_t index, int worker) {
    (void)worker;
    rounder *job = (rounder *)argument + index;
    const quant_scheme *scheme = job->choices->scheme;
    const layer_view *layer = &job->layer;
    rounded_layer *result = job->result;
    find_extremes(job);
    if (!job->is_finite) {
        return;
    }
    choose_scales(job);
    const bool is_free = scheme->rounding != ROUND_NEAREST && !scheme->has_one_weight_scale;
    const bool shrinks = is_free && is_narrow(job);
    const bool searches = is_free && layer->channels * layer->taps <= SEARCH_SIZE_LIMIT;
    for (size_t i = 0; i < layer->filters; i++) {
        result->scales[i] = shrinks ? shrink_scale(job, i) : result->scales[i];
        result->scales[i] = searches ? search_scale(job, i) : result->scales[i];
        result->noise += round_filter(job, i, result->scales[i]) / (double)layer->filters;
    }
    if (job->windows->is_measured) {
        round_adaptively(job);
    }
    for (size_t i = 0; i < layer->filters && job->corrects_biases; i++) {
        result->biases[i] += (float)mean_error(job, i);
    }
}

static float share_inside(const window_axis *axis, int tap) {
    int count = 0;
    for (int position = 0; position < axis->output; position++) {
        const int place = window_tap(axis, position, tap);
        count += place >= 0 && place < axis->input;
    }
    return (float)count / (float)axis->output;
}

static void describe_taps(rounder *job, bool is_measured) {
    const bool is_conv = job->layer.has_window && !job->layer.is_transposed;
    const window frame = job->layer.has_window ? window_of(job->node) : (window){0};
    job->kernel_width = is_conv ? (size_t)frame.x.kernel : job->layer.taps;
    for (size_t tap = 0; tap < job->layer.taps; tap++) {
        job->shares[tap] = is_conv ? share_inside(&frame.y, (int)tap / frame.x.kernel) *
                                         share_inside(&frame.x, (int)tap % frame.x.kernel)
                                   : 1.0F / (float)MAX(frame.y.stride * frame.x.stride, 1);
    }
    const bool balances = is_conv && job->choices->scheme->rounding != ROUND_NEAREST;
    for (size_t i = 0; i < layer_input_count(&job->layer); i++) {
        const float next_door = is_measured ? job->inputs[i].correlation : GUESSED_CORRELATION;
        job->inputs[i].correlation =
            balances ? powf(fmaxf(next_door, 0), (float)frame.x.dilation) : 0;
    }
}

static bool has_added_bias(const layer_view *layer) {
    return value_is_constant(layer->bias) &&
           (size_t)shape_count(&layer->bias->tensor.shape) == layer->filters &&
           (size_t)shape_row_length(&layer->bias->tensor.shape) == layer->filters;
}

static void rounder_init(rounder *job, const quant_choices *choices, const graph_node *node,
                         arena *memory, arena *scratch) {
    const layer_view layer = layer_view_of(node);
    const bool is_measured = profile_of(choices->profile, node->inputs[0])->channels != NULL &&
                             layer_reads_channels(choices->profile, node);
    *job = (rounder){
        .choices = choices,
        .node = node,
        .layer = layer,
        .result = &choices->layers[node->index],
        .limit = placement_weight_limit(&choices->places, choices->profile, choices->scheme, node),
        .inputs = layer_input_statistics(choices->profile, node, scratch),
        .corrects_biases =
            choices->scheme->corrects_biases && is_measured &&
            (layer.takes_bias || (!choices->scheme->is_dynamic && has_added_bias(&layer))),
        .extremes = arena_allocate(scratch, layer.filters, sizeof(value_range)),
        .shares = arena_allocate(scratch, layer.taps, sizeof(float)),
        .carried = arena_allocate(scratch, layer.taps, sizeof(float))};
    job->result->integers =
        arena_allocate(memory, layer.filters * layer.channels * layer.taps, sizeof(int16_t));
    job->result->scales = arena_allocate(memory, layer.filters, sizeof(float));
    if (op_input(node, 2) != NULL) {
        job->result->biases =
            arena_copy(memory, op_input(node, 2)->data, layer.filters, sizeof(float));
    } else if (job->corrects_biases) {
        job->result->biases = arena_allocate(memory, layer.filters, sizeof(float));
    }
    if (!scratch->failed) {
        describe_taps(job, is_measured);
    }
}

static pare_status report(const quant_choices *choices, const rounder *jobs, size_t count,
                          pare_error *error) {
    for (const rounder *job = jobs; job < jobs + count; job++) {
        if (job->lacks_memory) {
            return error_out_of_memory(error);
        }
        if (!job->is_finite) {
            return error_set(error, PARE_BAD_FILE, "the weights of '%s' are not finite",
                             job->node->name);
        }
        if (job->empty_count > 0 && !choices->scheme->is_quiet) {
            log_warning("'%s' has %zu filter%s of all zeros", job->node->inputs[1]->name,
                        job->empty_count, job->empty_count == 1 ? "" : "s");
        }
    }
    return PARE_OK;
}

pare_status quant_round_layers(const model *subject, quant_choices *choices, rounding_data *data,
                               int thread_count, pare_error *error) {
    arena scratch = {0};
    pare_status status = PARE_OK;
    graph *network = subject->graph;
    choices->layers =
        arena_allocate(&network->memory, network->node_count, sizeof *choices->layers);
    rounder *jobs = arena_allocate(&scratch, network->node_count, sizeof *jobs);
    const bool is_adaptive = choices->scheme->rounding == ROUND_ADAPTIVE;
    const bool is_factored = is_adaptive && data->windows != NULL;
    arena *kept = is_adaptive ? &data->memory : &scratch;
    input_statistics *windows =
        is_factored ? data->windows : arena_allocate(kept, network->node_count, sizeof *windows);
    size_t count = 0;

    /* The last layers are the largest, and so should start first. */
    for (size_t i = network->node_count;
         i-- > 0 && choices->layers != NULL && !scratch.failed && !kept->failed;) {
        if (choices->places.runs_in_integers[i] && layer_is_quantizable(network->nodes[i])) {
            rounder_init(&jobs[count], choices, network->nodes[i], &network->memory, &scratch);
            windows[count].layer = network->nodes[i];
            jobs[count].windows = &windows[count];
            jobs[count].is_factored = is_factored;
            count++;
        }
    }
    if (scratch.failed || kept->failed || network->memory.failed) {
        status = error_out_of_memory(error);
        goto done;
    }
    if (is_adaptive && !is_factored) {
        data->windows = windows;
        TRY_OR_DONE(layers_sample_inputs(windows, count, SAMPLE_WINDOWS, subject, data->source,
                                         thread_count, kept, error));
    }
    thread_pool *pool;
    TRY_OR_DONE(thread_pool_create(thread_count, &pool, error));
    parallel_for(pool, count, round_task, jobs);
    thread_pool_free(pool);
    status = report(choices, jobs, count, error);
done:
    arena_release(&scratch);
    return status;
}

graph_value *quant_add_integers(graph *network, const quant_choices *choices,
                                const graph_node *layer) {
    const rounded_layer *rounded = &choices->layers[layer->index];
    const graph_value *weights = layer->inputs[1];
    const bool is_wide = choices->scheme->has_wide_weights;
    graph_value *integers =
        graph_add_constant(network, arena_format(&network->memory, "%s_quantized", weights->name),
                           is_wide ? PARE_INT16 : PARE_INT8, weights->tensor.shape, NULL);
    const int64_t count = integers == NULL ? 0 : shape_count(&weights->tensor.shape);
    for (int64_t i = 0; i < count; i++) {
        const int stored = rounded->integers[i] + rounded->zero_point;
        if (is_wide) {
            ((int16_t *)integers->tensor.data)[i] = (int16_t)stored;
        } else {
            ((int8_t *)integers->tensor.data)[i] = (int8_t)stored;
        }
    }
    return integers;
}
