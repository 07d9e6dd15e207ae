/* Cross-layer equalization. Channels that sums, pools and joins tie together form a group, which
 * has one factor. A larger one rounds the channel more finely, but clips it sooner and rounds the
 * weights that read it more coarsely. Each round gives each group the factor at which those errors
 * cost the outputs least. */
#include "quant/equalize.h"

#include "graph/edit.h"
#include "quant/gains.h"
#include "quant/importance.h"

#include <float.h>
#include <string.h>

/* How far below a Clip's bound a scaled channel must stay. */
#define CLAMP_MARGIN 1.25F

/* A channel that seldom fired may have larger values yet, so it can grow by one for each so many
 * that were seen. */
#define VALUES_PER_FACTOR 16
#define FACTOR_LIMIT 0x1p20F

/* A round tries this many changes to either side, each a step in octaves further. */
#define SIDE_TRIALS 6
#define TRIAL_COUNT (2 * SIDE_TRIALS + 1)

/* With one scale for all weights, a change spreads by one layer in each round, so it takes more. */
static const float steps[] = {1, 1, 1, 0.5F, 0.5F, 0.5F, 0.25F, 0.25F, 0.5F, 0.125F, 0.0625F};
#define PER_FILTER_ROUNDS 3

/* A wide round is repeated while some group would go further still. */
#define REPEAT_LIMIT 5

/* So many times, the ranges are fitted to the factors and the factors to the ranges. */
#define REFIT_COUNT 2

/* One channel of one tensor. All but `parent` count only for a group's root. */
typedef struct slot {
    size_t parent;
    float factor;
    float limit; /* Below 1 for a group that must keep the factor 1. */

    /* For a change by r, the layers' weights cost these times r^2, r^-2, r^4 and r^-4. */
    double read_noise;
    double written_noise;
    double written_reach;
    double read_reach;
    double costs[TRIAL_COUNT];
} slot;

typedef struct equalizer {
    graph *network;
    quant_profile *profile;
    const quant_scheme *scheme;
    const quant_placement *places;
    channel_importance **importance;
    size_t *first_slots; /* By value index. */
    slot *slots;
    size_t slot_count;
    float **magnitudes; /* By node index: [filters][channels], the largest of each kernel. */

    /* For each input channel of the layer at hand. */
    float *inverses;   /* Of the factors. */
    double *variances; /* With the factors, and for all taps. */
    double *noises;
    double *reaches;

    channel_importance *scaled; /* For each channel of the tensor at hand, with the factors. */
} equalizer;

static slot *group_of(const equalizer *job, const graph_value *value, size_t channel) {
    slot *own = &job->slots[job->first_slots[value->index] + channel];
    while (&job->slots[own->parent] != own) {
        own->parent = job->slots[own->parent].parent;
        own = &job->slots[own->parent];
    }
    return own;
}

static size_t count_channels(const equalizer *job, const graph_value *value) {
    return value == NULL ? 0 : profile_of(job->profile, value)->channel_count;
}

static void pin(const equalizer *job, const graph_value *value) {
    for (size_t i = 0; i < count_channels(job, value); i++) {
        group_of(job, value, i)->limit = 0;
    }
}

static void tie(const equalizer *job, const graph_node *node, size_t input, size_t output) {
    const graph_value *value = node->inputs[input];
    const channel_route route = profile_route(job->profile, node, input, output);
    if (route.repeat == 0 || count_channels(job, value) == 0) {
        pin(job, value);
        pin(job, node->outputs[output]);
    }
    for (size_t i = 0; i < route.count * route.repeat; i++) {
        slot *kept = group_of(job, value, route.first + i / route.repeat);
        slot *joined = group_of(job, node->outputs[output], route.offset + i);
        joined->parent = kept->parent;
        kept->limit = fminf(kept->limit, joined->limit);
    }
}

static void limit_by_clamp(const equalizer *job, const graph_node *node) {
    const tensor_profile *result = profile_of(job->profile, node->outputs[0]);
    float low;
    float high;
    if (!clamp_bounds(node, &low, &high) || result->channels == NULL || low > 0 || high <= 0) {
        pin(job, node->outputs[0]);
        return;
    }
    for (size_t i = 0; i < result->channel_count; i++) {
        const channel_statistics *channel = &result->channels[i];
        const float used = fmaxf(channel->high / high, low < 0 ? channel->low / low : 0);
        slot *group = group_of(job, node->outputs[0], i);
        group->limit = used > 0 ? fminf(group->limit, 1 / (used * CLAMP_MARGIN)) : group->limit;
    }
}

static bool can_rescale(const equalizer *job, const graph_node *node) {
    return (job->places->runs_in_integers[node->index] ||
            profile_of(job->profile, node->outputs[0])->is_in_gate) &&
           layer_is_quantizable(node) && layer_reads_channels(job->profile, node);
}

/* Whether the node has constants that can give its output any factors. */
static bool sets_factors(const equalizer *job, const graph_node *node) {
    return profile_of(job->profile, node->outputs[0])->has_gains ||
           node_sets_scale(job->profile, node);
}

/* Which input of a product is a gate with gains, for the same channels as the other; or -1. */
static int gate_with_gains(const equalizer *job, const graph_node *node) {
    for (int side = 0; side < 2 && rules_of(node)->scale_rule == SCALE_MULTIPLIES; side++) {
        const tensor_profile *gate = profile_of(job->profile, node->inputs[side]);
        if (gate->has_gains && gate->is_in_gate &&
            value_sole_consumer(node->inputs[side]) == node &&
            profile_route(job->profile, node, 0, 0).repeat == 1 &&
            profile_route(job->profile, node, 1, 0).repeat == 1) {
            return side;
        }
    }
    return -1;
}

/* Such a gate makes up for the difference between the factors on the product's two sides. */
static void bridge_by_gate(const equalizer *job, const graph_node *node) {
    const int side = gate_with_gains(job, node);
    for (size_t i = 0; side >= 0 && i < count_channels(job, node->outputs[0]); i++) {
        group_of(job, node->inputs[side], i)->factor =
            group_of(job, node->outputs[0], i)->factor /
            group_of(job, node->inputs[1 - side], i)->factor;
    }
}

static void link_node(const equalizer *job, const graph_node *node) {
    const op_rules *rules = rules_of(node);
    if (can_rescale(job, node) || node->op->reads_only_shapes || gate_with_gains(job, node) >= 0) {
        return;
    }
    if (sets_factors(job, node)) {
        pin(job, node->inputs[0]);
        return;
    }
    const bool passes = rules->scale_rule == SCALE_PASSES || rules->scale_rule == SCALE_MULTIPLIES;

    /* Of a product, the larger term carries the factor, and its gate none. */
    size_t first = 0;
    size_t end = passes ? node_data_input_count(node) : 0;
    if (rules->scale_rule == SCALE_MULTIPLIES) {
        first = shape_count(&op_input(node, 1)->shape) > shape_count(&op_input(node, 0)->shape);
        end = first + 1;
    }
    for (size_t i = 0; i < node->input_count; i++) {
        if (i >= first && i < end) {
            for (size_t k = 0; k < node->output_count; k++) {
                tie(job, node, i, k);
            }
        } else {
            pin(job, node->inputs[i]);
        }
    }
    for (size_t i = 0; i < node->output_count && !passes; i++) {
        pin(job, node->outputs[i]);
    }
    if (rules->quant_rule == QUANT_CLAMP) {
        limit_by_clamp(job, node);
    }
}

static void limit_by_evidence(const equalizer *job, const graph_value *value) {
    const tensor_profile *record = profile_of(job->profile, value);
    if (value->kind == VALUE_INPUT || value->is_output ||
        (record->is_observed && record->channels == NULL)) {
        pin(job, value);
    }
    for (size_t i = 0; record->channels != NULL && i < record->channel_count; i++) {
        const double seen =
            record->channels[i].active * record->pixel_count * (double)job->profile->image_count;
        slot *group = group_of(job, value, i);
        group->limit = fminf(group->limit, (float)(1 + seen / VALUES_PER_FACTOR));
    }
}

static float *kernel_magnitudes(const graph_node *node, arena *memory) {
    const layer_view layer = layer_view_of(node);
    float *magnitudes = arena_allocate(memory, layer.filters * layer.channels, sizeof(float));
    for (size_t filter = 0; magnitudes != NULL && filter < layer.filters; filter++) {
        for (size_t channel = 0; channel < layer.channels; channel++) {
            const float *kernel = layer.weights + layer_kernel_at(&layer, filter, channel);
            float largest = 0;
            for (size_t tap = 0; tap < layer.taps; tap++) {
                largest = MAX(fabsf(kernel[tap]), largest);
            }
            magnitudes[filter * layer.channels + channel] = largest;
        }
    }
    return magnitudes;
}

static float largest_scaled(const float *magnitudes, const float *inverses, size_t count) {
    float largest = 0;
    for (size_t i = 0; i < count; i++) {
        largest = MAX(magnitudes[i] * inverses[i], largest);
    }
    return largest;
}

static inline float fourth_power(float x) {
    return (x * x) * (x * x);
}

/* For filters that share a scale. That follows their largest weight, whose changes are taken to be
 * those of the 4-norm, which has no corners. */
static void cost_filters(const equalizer *job, const graph_node *node, size_t first, size_t end) {
    const layer_view layer = layer_view_of(node);
    const graph_value *output = node->outputs[0];
    const float *magnitudes = job->magnitudes[node->index];
    float largest = FLT_MIN;
    for (size_t filter = first; filter < end; filter++) {
        largest =
            fmaxf(largest, group_of(job, output, filter)->factor *
                               largest_scaled(magnitudes + filter * layer.channels,
                                              job->inverses + layer_first_channel(&layer, filter),
                                              layer.channels));
    }
    const double step =
        (double)largest / placement_weight_limit(job->places, job->profile, job->scheme, node);
    double cost = 0;
    double norm = DBL_MIN;
    for (size_t filter = first; filter < end; filter++) {
        slot *group = group_of(job, output, filter);
        const size_t at = layer_first_channel(&layer, filter);
        const double noise = job->importance[output->index][filter].weight * step * step / 12 /
                             group->factor / group->factor;
        const float *row = magnitudes + filter * layer.channels;
        const float unit = group->factor / largest;
        double own = 0;
        for (size_t i = 0; i < layer.channels; i++) {
            job->noises[at + i] += noise * job->variances[at + i];
            own += noise * job->variances[at + i];
            norm += fourth_power(row[i] * job->inverses[at + i] * unit);
        }
        group->written_noise += end - first > 1 ? own : 0;
        cost += own;
    }
    for (size_t filter = first; filter < end; filter++) {
        slot *group = group_of(job, output, filter);
        const size_t at = layer_first_channel(&layer, filter);
        const float *row = magnitudes + filter * layer.channels;
        const float unit = group->factor / largest;
        const double share = cost / norm / 2;
        for (size_t i = 0; i < layer.channels; i++) {
            job->reaches[at + i] += share * fourth_power(row[i] * job->inverses[at + i] * unit);
        }
        for (size_t i = 0; i < layer.channels && end - first > 1; i++) {
            group->written_reach += share * fourth_power(row[i] * job->inverses[at + i] * unit);
        }
    }
}

static void cost_layer(const equalizer *job, const graph_node *node) {
    const layer_view layer = layer_view_of(node);
    const graph_value *input = node->inputs[0];
    const size_t sharing = job->scheme->has_one_weight_scale ? layer.filters : 1;

    /* A scale that serves one kernel alone follows any factor. */
    if (sharing * layer.channels == 1) {
        return;
    }
    for (size_t i = 0; i < count_channels(job, input); i++) {
        const double factor = group_of(job, input, i)->factor;
        job->inverses[i] = (float)(1 / factor);
        job->variances[i] = profile_channel(profile_of(job->profile, input), i).variance * factor *
                            factor * (double)layer.taps;
        job->noises[i] = job->reaches[i] = 0;
    }
    for (size_t filter = 0; filter < layer.filters; filter += sharing) {
        cost_filters(job, node, filter, filter + sharing);
    }
    for (size_t i = 0; i < count_channels(job, input); i++) {
        group_of(job, input, i)->read_noise += job->noises[i];
        group_of(job, input, i)->read_reach += job->reaches[i];
    }
}

static void cost_tensor(const equalizer *job, const graph_value *value, const float *changes) {
    const tensor_profile *record = profile_of(job->profile, value);
    const byte_grid grid = placement_grid(job->places, job->profile, job->scheme, value);
    const value_range range = grid_range(grid, placement_top(job->places, job->profile, value));
    for (size_t i = 0; i < record->channel_count; i++) {
        const channel_importance *channel = &job->importance[value->index][i];
        slot *group = group_of(job, value, i);
        for (int trial = 0; trial < TRIAL_COUNT && group->limit >= 1; trial++) {
            const float inverse = 1 / (group->factor * changes[trial]);
            const double step = grid.scale * inverse;
            const value_range kept = {range.low * inverse, range.high * inverse};
            group->costs[trial] +=
                channel->weight * (step * step / 12 +
                                   clipping_error(job->profile, record, &channel->effective, kept));
        }
    }
}

/* Returns whether it took one of the largest changes. */
static bool choose_factor(slot *group, const float *changes) {
    float best = group->factor;
    bool is_largest = false;
    double least = INFINITY;
    for (int trial = 0; trial < TRIAL_COUNT; trial++) {
        const float factor = group->factor * changes[trial];
        const double square = (double)changes[trial] * changes[trial];
        const double cost = group->costs[trial] + group->read_noise * square +
                            group->written_noise / square + group->written_reach * square * square +
                            group->read_reach / square / square;
        if (cost < least && factor <= group->limit && factor >= 1 / FACTOR_LIMIT) {
            least = cost;
            best = factor;
            is_largest = trial >= TRIAL_COUNT - 2;
        }
    }
    *group = (slot){
        .parent = group->parent, .factor = group->limit < 1 ? 1 : best, .limit = group->limit};
    return is_largest && group->limit >= 1;
}

static bool run_round(const equalizer *job, float step) {
    const graph *network = job->network;

    /* Of equal costs, the first and so the smallest change is taken. */
    float changes[TRIAL_COUNT] = {1};
    for (int i = 1; i <= SIDE_TRIALS; i++) {
        changes[2 * i - 1] = exp2f(step * (float)i);
        changes[2 * i] = 1 / changes[2 * i - 1];
    }
    for (size_t i = 0; i < network->node_count; i++) {
        if (job->magnitudes[i] != NULL && job->places->runs_in_integers[i]) {
            cost_layer(job, network->nodes[i]);
        }
    }
    for (size_t i = 0; i < job->profile->tensor_count; i++) {
        if (placement_rounds(job->places, network->values[i]) &&
            !job->places->tensors[i].is_only_moved) {
            cost_tensor(job, network->values[i], changes);
        }
    }
    bool wants_more = false;
    for (size_t i = 0; i < job->slot_count; i++) {
        if (job->slots[i].parent == i) {
            wants_more |= choose_factor(&job->slots[i], changes);
        }
    }
    return wants_more;
}

static void rescale_layer(const equalizer *job, graph_node *node) {
    const graph_value *bias =
        node_input(node, 2) == NULL ? NULL : node_own_constant(job->network, node, 2);
    if (node_own_constant(job->network, node, 1) == NULL) {
        return;
    }
    for (size_t i = 0; i < count_channels(job, node->inputs[0]); i++) {
        job->inverses[i] = 1 / group_of(job, node->inputs[0], i)->factor;
    }
    const layer_view layer = layer_view_of(node);
    for (size_t filter = 0; filter < layer.filters; filter++) {
        const float factor = group_of(job, node->outputs[0], filter)->factor;
        const float *inverses = job->inverses + layer_first_channel(&layer, filter);
        for (size_t channel = 0; channel < layer.channels; channel++) {
            float *kernel = layer.weights + layer_kernel_at(&layer, filter, channel);
            for (size_t tap = 0; tap < layer.taps; tap++) {
                kernel[tap] *= factor * inverses[channel];
            }
        }
        if (bias != NULL) {
            ((float *)bias->tensor.data)[filter] *= factor;
        }
    }
}

static void rescale_constants(const equalizer *job, graph_node *node) {
    for (size_t input = 1; input < MIN(node->input_count, 3); input++) {
        const graph_value *own =
            node->inputs[input] == NULL ? NULL : node_own_constant(job->network, node, input);
        for (size_t i = 0; own != NULL && i < count_channels(job, node->outputs[0]); i++) {
            ((float *)own->tensor.data)[i] *= group_of(job, node->outputs[0], i)->factor;
        }
    }
}

static void scale_statistics(channel_statistics *channel, float factor) {
    channel->low *= factor;
    channel->high *= factor;
    channel->usual_low *= factor;
    channel->usual_high *= factor;
    channel->mean *= factor;
    channel->variance *= factor * factor;
}

/* A range that this placement does not use must still fit, for a placement that does. */
static void rescale_statistics(const equalizer *job, const graph_value *value) {
    tensor_profile *record = profile_of(job->profile, value);
    value_range whole = {0, 0};
    bool has_changed = false;
    for (size_t i = 0; record->channels != NULL && i < record->channel_count; i++) {
        channel_statistics *channel = &record->channels[i];
        const float factor = group_of(job, value, i)->factor;
        scale_statistics(channel, factor);
        whole = range_union(whole, (value_range){channel->low, channel->high});
        has_changed |= factor != 1;
    }
    if (has_changed && job->places->tensors[value->index].range != value->index) {
        record->range = whole;
    }
}

/* A range may have been clipped for the sake of small channels. Where those can grow instead, it
 * must hold the large ones that a Clip keeps from shrinking. */
static void widen_range(const equalizer *job, const graph_value *value) {
    tensor_profile *record = profile_of(job->profile, value);
    value_range fixed = record->range;
    bool has_free_channel = false;
    for (size_t i = 0; record->channels != NULL && i < record->channel_count; i++) {
        const channel_statistics *channel = &job->importance[value->index][i].effective;
        if (group_of(job, value, i)->limit < 1) {
            fixed = range_union(fixed, (value_range){channel->low, channel->high});
        } else {
            has_free_channel = true;
        }
    }
    record->range = has_free_channel ? fixed : record->range;
}

/* All channels have one zero point, and each can grow only until one of its ends is reached. After
 * SiLU, the lower end of the largest channel's range would keep the small ones from growing at all.
 * So where all are free, zero goes where they would lose least if each filled the range. */
static void move_zero(const equalizer *job, const graph_value *value) {
    tensor_profile *record = profile_of(job->profile, value);
    const channel_importance *channels = job->importance[value->index];
    bool is_free = record->channels != NULL && record->range.low < 0 && record->range.high > 0;
    for (size_t i = 0; i < record->channel_count && is_free; i++) {
        is_free = group_of(job, value, i)->limit >= 1;
    }
    const float width = record->range.high - record->range.low;
    double least = INFINITY;
    for (int zero = 1; zero < UINT8_MAX && is_free; zero += 1 + zero / 16) {
        const float share = (float)zero / UINT8_MAX;
        double cost = 0;
        for (size_t i = 0; i < record->channel_count; i++) {
            const channel_statistics *own = &channels[i].effective;
            const double needed = fmaxf(-(own->low + own->usual_low) / share,
                                        (own->high + own->usual_high) / (1 - share));
            cost += channels[i].weight * needed * needed;
        }
        if (cost < least) {
            least = cost;
            record->range = (value_range){-share * width, (1 - share) * width};
        }
    }
}

/* Where other tensors of their groups bound the factors, a tensor may have come to need less range.
 */
static void refit_range(const equalizer *job, const graph_value *value) {
    tensor_profile *record = profile_of(job->profile, value);
    if (job->places->tensors[value->index].range != value->index ||
        !profile_may_clip(job->profile, value)) {
        return;
    }
    for (size_t i = 0; i < record->channel_count; i++) {
        const float factor = group_of(job, value, i)->factor;
        job->scaled[i] = job->importance[value->index][i];
        job->scaled[i].weight /= (double)factor * factor;
        scale_statistics(&job->scaled[i].effective, factor);
    }
    record->range = importance_best_range(job->profile, record, job->scaled, record->range);
}

static bool allocate(equalizer *job, arena *memory) {
    const graph *network = job->network;
    size_t widest = 0;
    job->first_slots = arena_allocate(memory, job->profile->tensor_count, sizeof(size_t));
    for (size_t i = 0; i < job->profile->tensor_count && !memory->failed; i++) {
        job->first_slots[i] = job->slot_count;
        job->slot_count += job->profile->tensors[i].channel_count;
        widest = MAX(widest, job->profile->tensors[i].channel_count);
    }
    job->slots = arena_allocate(memory, job->slot_count, sizeof(slot));
    job->importance = importance_estimate(network, job->profile, memory);
    job->inverses = arena_allocate(memory, widest, sizeof(float));
    job->variances = arena_allocate(memory, widest, sizeof(double));
    job->noises = arena_allocate(memory, widest, sizeof(double));
    job->reaches = arena_allocate(memory, widest, sizeof(double));
    job->scaled = arena_allocate(memory, widest, sizeof *job->scaled);
    job->magnitudes = arena_allocate(memory, network->node_count, sizeof(float *));
    for (size_t i = 0; i < network->node_count && !memory->failed; i++) {
        if (can_rescale(job, network->nodes[i])) {
            job->magnitudes[i] = kernel_magnitudes(network->nodes[i], memory);
        }
    }
    return !memory->failed;
}

static void run_rounds(const equalizer *job, size_t first) {
    for (size_t i = first; i < ARRAY_COUNT(steps); i++) {
        int count = 1;
        while (run_round(job, steps[i]) && i + PER_FILTER_ROUNDS == ARRAY_COUNT(steps) &&
               count < REPEAT_LIMIT) {
            count++;
        }
    }
}

/* Ranges that the user's method chose are left as they are. */
static void choose_factors(const equalizer *job) {
    graph_value *const *values = job->network->values;
    const size_t free_count = job->profile->has_estimated_ranges ? job->profile->tensor_count : 0;
    const size_t last_rounds = ARRAY_COUNT(steps) - PER_FILTER_ROUNDS;
    for (size_t i = 0; i < free_count; i++) {
        widen_range(job, values[i]);
        if (job->places->tensors[i].range == i) {
            move_zero(job, values[i]);
        }
    }
    run_rounds(job, job->scheme->has_one_weight_scale ? 0 : last_rounds);
    for (int refit = 0; refit < REFIT_COUNT && free_count > 0; refit++) {
        for (size_t i = 0; i < free_count; i++) {
            refit_range(job, values[i]);
        }
        run_rounds(job, last_rounds + 1);
    }
}

static void equalize(const equalizer *job) {
    const graph *network = job->network;
    for (size_t i = 0; i < job->slot_count; i++) {
        job->slots[i] = (slot){.parent = i, .factor = 1, .limit = FACTOR_LIMIT};
    }
    for (size_t i = 0; i < job->profile->tensor_count; i++) {
        limit_by_evidence(job, network->values[i]);
    }
    for (size_t i = 0; i < network->node_count; i++) {
        link_node(job, network->nodes[i]);
    }
    choose_factors(job);
    for (size_t i = 0; i < network->node_count; i++) {
        bridge_by_gate(job, network->nodes[i]);
    }
    for (size_t i = 0; i < network->node_count; i++) {
        if (job->magnitudes[i] != NULL) {
            rescale_layer(job, network->nodes[i]);
        } else if (sets_factors(job, network->nodes[i])) {
            rescale_constants(job, network->nodes[i]);
        }
    }
    for (size_t i = 0; i < job->profile->tensor_count; i++) {
        rescale_statistics(job, network->values[i]);
    }
}

pare_status quant_equalize(graph *network, quant_profile *profile, const quant_scheme *scheme,
                           const quant_placement *places, pare_error *error) {
    arena memory = {0};
    equalizer job = {.network = network, .profile = profile, .scheme = scheme, .places = places};
    const bool has_memory = allocate(&job, &memory);
    if (has_memory) {
        equalize(&job);
    }
    arena_release(&memory);
    return has_memory ? graph_check(network, error) : error_out_of_memory(error);
}
