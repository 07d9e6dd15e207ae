/* Estimates each channel's importance, and the cost of clipping it. Squared gradients are passed
 * back through the graph as if all channels were independent, which needs only their statistics. On
 * ResNet-50, MobileNetV2 and EfficientNet-B0 that quantizes as well as real gradients do. */
#include "quant/importance.h"

#include "kernels/kernels.h"
#include "quant/gains.h"

#include <float.h>

/* A channel that never fired may yet. */
#define LEAST_SLOPE 1e-3

/* An output channel counts as at least this large, or a dead one would outweigh all others. */
#define LEAST_SHARE 0.004

/* Large values come in clusters, and their errors add up where those of rounding cancel. These
 * factors gave ResNets and the networks above their least error on unseen images. Around a smooth
 * activation, where no zeros are exact, rounding costs more and so a tail counts for less. */
#define TAIL_FACTOR 32
#define CURVE_TAIL_FACTOR 4
#define BODY_FACTOR 2

/* For expect_rare_peaks. They halved the squared error of EfficientNet-B0 on unseen images, after
 * 63 for calibration. */
#define PEAK_PULL 5.2
#define PEAK_RARITY_POWER 2.5
#define PEAK_OVER_MEAN 1.4

/* An activation is flat where it stays within half a step of a quantized sigmoid. */
#define FLAT_TOLERANCE 0.002F
#define FLAT_POINTS 257
#define FLAT_REACH 16.0F

/* Each end of a range is tried at this many eighths of an octave below its extreme. */
#define TRIAL_COUNT 33

typedef struct estimator {
    const quant_profile *profile;
    channel_importance **tensors;
} estimator;

static void activate(const activation *rule, float *values, size_t count) {
    kernel_sets[kernel_set_count - 1]->activate(rule, values, (block_size){1, count, count},
                                                values);
}

/* Over a normal distribution, from the differences between its points. */
static double mean_squared_slope(const activation *rule, const channel_statistics *input) {
    enum {
        STEPS = 12
    };
    float values[STEPS + 1 + KERNEL_SLACK_BYTES / sizeof(float)] = {0};
    const float step = fmaxf(sqrtf(input->variance), 0.05F) / 2;
    for (int i = 0; i <= STEPS; i++) {
        values[i] = input->mean + step * ((float)i - STEPS / 2.0F);
    }
    activate(rule, values, STEPS + 1);
    double sum = 0;
    double total = 0;
    for (int i = 0; i < STEPS; i++) {
        const double deviations = (i + 0.5 - STEPS / 2.0) / 2;
        const double density = exp(-deviations * deviations / 2);
        const double slope = (values[i + 1] - values[i]) / step;
        sum += density * slope * slope;
        total += density;
    }
    return sum / total;
}

/* Beyond this range the activation is constant. */
static value_range unsaturated_range(const activation *rule) {
    float values[FLAT_POINTS + KERNEL_SLACK_BYTES / sizeof(float)] = {0};
    const float step = 2 * FLAT_REACH / (FLAT_POINTS - 1);
    for (int i = 0; i < FLAT_POINTS; i++) {
        const float far = i == 0 || i == FLAT_POINTS - 1 ? 1e4F : 1;
        values[i] = ((float)i * step - FLAT_REACH) * far;
    }
    activate(rule, values, FLAT_POINTS);
    value_range range = {-INFINITY, INFINITY};
    for (int i = 1; i < FLAT_POINTS / 2 && fabsf(values[i] - values[0]) < FLAT_TOLERANCE; i++) {
        range.low = (float)i * step - FLAT_REACH;
    }
    const float *last = &values[FLAT_POINTS - 1];
    for (int i = 1; i < FLAT_POINTS / 2 && fabsf(last[-i] - *last) < FLAT_TOLERANCE; i++) {
        range.high = FLAT_REACH - (float)i * step;
    }
    return range;
}

static void confine(channel_statistics *channel, value_range range) {
    float *figures[] = {&channel->low, &channel->high, &channel->usual_low, &channel->usual_high,
                        &channel->mean};
    for (size_t i = 0; i < ARRAY_COUNT(figures); i++) {
        *figures[i] = CLAMP(*figures[i], range.low, range.high);
    }
    const float half_width = (channel->high - channel->low) / 2;
    channel->variance = fminf(channel->variance, half_width * half_width);
}

static double mean_square(channel_statistics channel) {
    return channel.variance + (double)channel.mean * channel.mean;
}

/* Each output counts by its own size, and so does each channel of an uneven one. */
static void seed(const estimator *job, const graph_value *value) {
    const tensor_profile *record = profile_of(job->profile, value);
    double total = FLT_MIN;
    for (size_t i = 0; i < record->channel_count; i++) {
        total += mean_square(profile_channel(record, i));
    }
    const bool is_uneven = profile_is_uneven(record);
    for (size_t i = 0; i < record->channel_count; i++) {
        const double own = mean_square(profile_channel(record, i)) * (double)record->channel_count;
        job->tensors[value->index][i].weight +=
            1 / (is_uneven ? fmax(own, total * LEAST_SHARE) : total);
    }
}

static void spread_evenly(const estimator *job, const graph_value *value, double total) {
    const size_t count = profile_of(job->profile, value)->channel_count;
    for (size_t i = 0; i < count; i++) {
        job->tensors[value->index][i].weight += total / (double)count;
    }
}

static double total_weight(const estimator *job, const graph_value *value) {
    double total = 0;
    for (size_t i = 0; i < profile_of(job->profile, value)->channel_count; i++) {
        total += job->tensors[value->index][i].weight;
    }
    return total;
}

static void pass_layer(const estimator *job, const graph_node *node) {
    const layer_view layer = layer_view_of(node);
    channel_importance *inputs = job->tensors[node->inputs[0]->index];
    for (size_t filter = 0; filter < layer.filters; filter++) {
        const double weight = job->tensors[node->outputs[0]->index][filter].weight;
        channel_importance *own = inputs + layer_first_channel(&layer, filter);
        for (size_t channel = 0; channel < layer.channels; channel++) {
            const float *kernel = layer.weights + layer_kernel_at(&layer, filter, channel);
            float squares = 0;
            for (size_t tap = 0; tap < layer.taps; tap++) {
                squares += kernel[tap] * kernel[tap];
            }
            own[channel].weight += weight * squares;
        }
    }
}

static void pass_curve(const estimator *job, const graph_value *output) {
    const tensor_profile *result = profile_of(job->profile, output);
    const tensor_profile *source = &job->profile->tensors[result->curve_source];
    const value_range unsaturated = unsaturated_range(&result->curve);
    const bool has_same_channels = source->axis == result->axis;
    for (size_t i = 0; i < source->channel_count; i++) {
        channel_importance *channel = &job->tensors[result->curve_source][i];
        const channel_statistics input = profile_channel(source, i);
        const size_t own = has_same_channels ? i : 0;
        const double gain = result->has_gains ? gains_of(output)[own] : 1;
        channel->weight += job->tensors[output->index][own].weight * gain * gain *
                           (mean_squared_slope(&result->curve, &input) + LEAST_SLOPE);
        if (source->feeds_only_curve) {
            confine(&channel->effective, unsaturated);
        }
    }
}

/* The square of the node's slope along one channel of an input. */
static double squared_slope(const estimator *job, const graph_node *node, size_t input,
                            size_t channel) {
    const tensor_profile *own = profile_of(job->profile, node->inputs[input]);
    const tensor_profile *result = profile_of(job->profile, node->outputs[0]);
    if (rules_of(node)->scale_rule == SCALE_MULTIPLIES) {
        const tensor *factors = op_input(node, 1 - input);
        const size_t count = (size_t)shape_count(&factors->shape);
        if (factors->data != NULL && (count == 1 || count == own->channel_count)) {
            return pow(tensor_get(factors, (int64_t)(channel % count)), 2);
        }
        const tensor_profile *other = profile_of(job->profile, node->inputs[1 - input]);
        const bool is_known = other->channels != NULL && other->axis == own->axis &&
                              other->channel_count == own->channel_count;
        return is_known ? mean_square(other->channels[channel]) : 1;
    }
    if (node_sets_scale(job->profile, node) && result->channels != NULL) {
        return result->channels[channel].variance /
               (double)fmaxf(profile_channel(own, channel).variance, FLT_MIN);
    }
    return node->op->pooling == POOLING_AVERAGE ? result->pixel_count / own->pixel_count : 1;
}

/* Below the negative of what the other term ever reaches, a sum is lost to its ReLU. */
static void confine_term(const estimator *job, const graph_node *node, size_t input) {
    const graph_value *addend = node->inputs[input];
    const tensor_profile *own = profile_of(job->profile, addend);
    const tensor_profile *other = profile_of(job->profile, node->inputs[1 - input]);
    float low;
    float high;
    if (value_sole_consumer(addend) == NULL || other->channels == NULL ||
        other->axis != own->axis ||
        !clamp_bounds(node_clamped_output(node)->producer, &low, &high) || low != 0) {
        return;
    }
    for (size_t i = 0; i < own->channel_count; i++) {
        confine(&job->tensors[addend->index][i].effective,
                (value_range){-fmaxf(other->channels[i].high, 0), INFINITY});
    }
}

static void pass_input(const estimator *job, const graph_node *node, size_t input) {
    const graph_value *value = node->inputs[input];
    for (size_t output = 0; output < node->output_count; output++) {
        const channel_route route = profile_route(job->profile, node, input, output);
        if (route.repeat == 0 || node->op->count_macs != NULL) {
            spread_evenly(job, value, total_weight(job, node->outputs[output]));
            continue;
        }
        const channel_importance *results =
            job->tensors[node->outputs[output]->index] + route.offset;
        for (size_t i = 0; i < route.count * route.repeat; i++) {
            const size_t channel = route.first + i / route.repeat;
            job->tensors[value->index][channel].weight +=
                results[i].weight * squared_slope(job, node, input, channel);
        }
        if (node_is_residual_add(node)) {
            confine_term(job, node, input);
        }
    }
}

/* The zeros of a ReLU are exact, and errors below them are lost. */
static void discount_zeros(const estimator *job, const graph_value *output) {
    const tensor_profile *record = profile_of(job->profile, output);
    for (size_t i = 0; i < record->channel_count; i++) {
        job->tensors[output->index][i].weight *= profile_channel(record, i).active + LEAST_SLOPE;
    }
}

/* What only decodes the outputs is left out: the last tensor that can be rounded stands for them.
 */
static bool stands_for_output(const estimator *job, const graph_value *value) {
    const graph_node *maker = value->producer;
    if (maker != NULL && rules_of(maker)->quant_rule == QUANT_CLAMP) {
        maker = maker->inputs[0]->producer;
    }
    if (profile_of(job->profile, value)->is_final) {
        return maker != NULL && maker->op->count_macs != NULL &&
               node_clamped_output(maker) == value;
    }
    bool is_read_at_end = value->is_output;
    for (size_t i = 0; i < value->consumer_count; i++) {
        const graph_node *reader = value->consumers[i];
        is_read_at_end |= reader->op->count_macs == NULL && !reader->op->reads_only_shapes &&
                          profile_of(job->profile, reader->outputs[0])->is_final;
    }
    return is_read_at_end;
}

static void pass_node(const estimator *job, const graph_node *node) {
    const graph_value *output = node->outputs[0];
    const tensor_profile *result = profile_of(job->profile, output);
    if (result->channel_count == 0 || result->is_inside_curve) {
        return;
    }
    if (rules_of(node)->quant_rule == QUANT_CLAMP) {
        discount_zeros(job, output);
    }
    if (result->curve.kind != ACTIVATION_NONE) {
        pass_curve(job, output);
    } else if (layer_is_quantizable(node) && layer_reads_channels(job->profile, node)) {
        pass_layer(job, node);
    } else {
        for (size_t i = 0; i < node->input_count; i++) {
            if (value_is_activation(node->inputs[i])) {
                pass_input(job, node, i);
            }
        }
    }
}

/* Where a tensor's channels reach far more in a few images than in most, those that stayed small
 * may only have missed their image. Their extremes are drawn towards the others'. */
static void expect_rare_peaks(const quant_profile *profile, const tensor_profile *record,
                              channel_importance *channels) {
    double usual = 0;
    double extreme = DBL_MIN;
    float largest = 0;
    for (size_t i = 0; i < record->channel_count; i++) {
        usual += fmaxf(channels[i].effective.usual_high, 0);
        extreme += fmaxf(channels[i].effective.high, 0);
        largest = fmaxf(channels[i].effective.high, largest);
    }
    const double rarity = 1 - usual / extreme;
    const double pull =
        fmin(PEAK_PULL * pow(rarity, PEAK_RARITY_POWER) / log((double)profile->image_count + 2), 1);
    const double typical = fmin(PEAK_OVER_MEAN * extreme / (double)record->channel_count, largest);
    for (size_t i = 0; i < record->channel_count; i++) {
        float *high = &channels[i].effective.high;
        *high *= *high > 0 && *high < typical ? (float)pow(typical / *high, pull) : 1;
    }
}

channel_importance **importance_estimate(const graph *network, const quant_profile *profile,
                                         arena *memory) {
    const estimator job = {
        profile, arena_allocate(memory, profile->tensor_count, sizeof(channel_importance *))};
    for (size_t i = 0; i < profile->tensor_count && !memory->failed; i++) {
        const tensor_profile *record = &profile->tensors[i];
        job.tensors[i] = arena_allocate(memory, record->channel_count, sizeof **job.tensors);
        for (size_t k = 0; k < record->channel_count && !memory->failed; k++) {
            job.tensors[i][k].effective = profile_channel(record, k);
        }
        if (!memory->failed && record->channels != NULL) {
            expect_rare_peaks(profile, record, job.tensors[i]);
        }
        if (!memory->failed && stands_for_output(&job, network->values[i])) {
            seed(&job, network->values[i]);
        }
    }
    for (size_t i = network->node_count; i-- > 0 && !memory->failed;) {
        pass_node(&job, network->nodes[i]);
    }
    return memory->failed ? NULL : job.tensors;
}

/* For the upper end. Past an image's usual extreme the tail is exponential, and falls so that one
 * of the images reaches the extreme that was seen; with few images it is taken to be longer.
 * Between the mean and the usual extreme, a power law fits normal and Laplace distributions alike.
 */
static double excess(double mean, double variance, double usual, double extreme, double limit,
                     const tensor_profile *record, double image_count) {
    const double pixel_count = record->pixel_count;
    const bool is_at_curve = record->feeds_only_curve || record->curve.kind != ACTIVATION_NONE;
    const double reach = fmax(usual - mean, FLT_MIN);
    const double decay = (extreme - usual) / log(image_count + 1) + reach * 0.5 / image_count;
    const double depth = usual - limit;
    if (extreme <= 0 || depth < -20 * decay) {
        return 0;
    }
    const double tail =
        (is_at_curve ? CURVE_TAIL_FACTOR : TAIL_FACTOR) * 2 * decay * decay / pixel_count;
    if (depth <= 0) {
        return tail * exp(depth / decay);
    }
    const double power = fmax(reach / sqrt(variance + FLT_MIN), 2);
    const double past_mean = fmax(mean - limit, 0);
    return tail + BODY_FACTOR * (depth * depth / pixel_count + past_mean * past_mean +
                                 variance / 2 * pow(fmin(depth / reach, 1), power));
}

double clipping_error(const quant_profile *profile, const tensor_profile *record,
                      const channel_statistics *channel, value_range kept) {
    const double images = (double)MAX(profile->image_count, 1);
    return excess(channel->mean, channel->variance, channel->usual_high, channel->high, kept.high,
                  record, images) +
           excess(-channel->mean, channel->variance, -channel->usual_low, -channel->low, -kept.low,
                  record, images);
}

value_range importance_best_range(const quant_profile *profile, const tensor_profile *record,
                                  const channel_importance *channels, value_range allowed) {
    value_range whole = allowed;
    double total = 0;
    for (size_t i = 0; i < record->channel_count; i++) {
        whole = range_union(whole,
                            (value_range){channels[i].effective.low, channels[i].effective.high});
        total += channels[i].weight;
    }
    value_range trials[TRIAL_COUNT];
    double low_costs[TRIAL_COUNT] = {0};
    double high_costs[TRIAL_COUNT] = {0};
    for (int trial = 0; trial < TRIAL_COUNT; trial++) {
        const float share = exp2f((float)-trial / 8);
        const value_range kept = trials[trial] =
            (value_range){whole.low * share, whole.high * share};
        for (size_t i = 0; i < record->channel_count; i++) {
            const channel_statistics *channel = &channels[i].effective;
            low_costs[trial] +=
                channels[i].weight *
                clipping_error(profile, record, channel, (value_range){kept.low, INFINITY});
            high_costs[trial] +=
                channels[i].weight *
                clipping_error(profile, record, channel, (value_range){-INFINITY, kept.high});
        }
    }
    value_range best = whole;
    double least = INFINITY;
    for (int low = 0; low < TRIAL_COUNT; low++) {
        for (int high = 0; high < TRIAL_COUNT; high++) {
            const double step = ((double)trials[high].high - trials[low].low) / UINT8_MAX;
            const double cost = low_costs[low] + high_costs[high] + total * step * step / 12;
            if (cost < least) {
                least = cost;
                best = (value_range){trials[low].low, trials[high].high};
            }
        }
    }
    return best;
}
