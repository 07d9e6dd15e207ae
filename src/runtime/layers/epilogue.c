/* Works out what turns a linear layer's sums into its output. The common cases get the simple
 * epilogue, which kernels apply in their registers; the others get the general one. */
#include "runtime/layers/convolution.h"

#include <math.h>

static bool has_activation(const chain *fused) {
    return fused->activation.kind != ACTIVATION_NONE;
}

static bool ends_in_sum(const convolution *layer) {
    return layer->has_residual || (!layer->is_binary && linear_addend(layer->match) != NULL);
}

/* Whether an integer layer's output, without a quantizer of its own, is added to bytes, and the sum
 * is quantized at once. */
static bool adds_unrounded(const convolution *layer) {
    const graph_match *found = layer->match;
    return layer->is_integer && !found->inner.output.is_quantized &&
           !has_activation(&found->inner) && found->inputs[LINEAR_RESIDUAL].is_quantized &&
           found->chain.output.is_quantized && !has_activation(&found->chain);
}

/* Whether the multipliers give values in units of the next quantizer. */
static bool multipliers_quantize(const convolution *layer) {
    return layer->is_integer && !has_activation(&layer->match->inner);
}

float epilogue_unit(const convolution *layer, size_t filter) {
    const chain *next = adds_unrounded(layer) ? &layer->match->chain : &layer->match->inner;
    return multipliers_quantize(layer)
               ? operand_scale(&next->output, filters_output_channel(layer, filter))
               : 1;
}

/* The clamp of the layer's own chain, in the units that its values have there. */
static rounding own_rounding(const convolution *layer, size_t channel) {
    rounding rule = chain_channel_rounding(&layer->match->inner, channel);
    if (adds_unrounded(layer)) {
        rule.low /= epilogue_unit(layer, channel);
        rule.high /= epilogue_unit(layer, channel);
    }
    return rule;
}

static rounding output_rounding(const convolution *layer, size_t channel) {
    return chain_channel_rounding(&layer->match->chain, channel);
}

/* Whether all channels give the same bytes for the same value in units of their scale. */
static bool rounds_channels_alike(const chain *fused) {
    const size_t count = operand_scale_count(&fused->output);
    const rounding first = chain_rounding(fused);
    bool is_alike = true;
    for (size_t i = 1; i < count && is_alike; i++) {
        const rounding next = chain_channel_rounding(fused, i);
        is_alike = next.zero_point == first.zero_point && rintf(next.low) == rintf(first.low) &&
                   rintf(next.high) == rintf(first.high);
    }
    return is_alike;
}

static bool suits_simple_epilogue(const convolution *layer) {
    const chain *inner = &layer->match->inner;
    const chain *outer = &layer->match->chain;
    const operand *residual = &layer->match->inputs[LINEAR_RESIDUAL];
    const bool writes_bytes = outer->output.is_quantized;
    if (writes_bytes && (!layer->is_integer || has_activation(outer))) {
        return false;
    }
    if (!ends_in_sum(layer)) {
        return rounds_channels_alike(outer);
    }
    const bool has_channel_scales =
        inner->output.by_channel != NULL || linear_own_term(layer->match).by_channel != NULL ||
        residual->by_channel != NULL || outer->output.by_channel != NULL;
    return layer->has_residual && !has_activation(inner) && !has_channel_scales &&
           residual->is_quantized == writes_bytes &&
           (inner->output.is_quantized == writes_bytes || adds_unrounded(layer));
}

static void describe_simple(convolution *layer) {
    const graph_match *found = layer->match;
    const operand *residual = &found->inputs[LINEAR_RESIDUAL];
    epilogue *rule = &layer->rule;
    layer->activation = found->chain.activation;
    rule->is_bounded = true;
    rule->inner = own_rounding(layer, 0);
    rule->output = chain_rounding(&found->chain);
    if (residual->is_quantized) {
        const float scale = found->chain.output.scale;
        const bool rounds = found->inner.output.is_quantized;
        rule->sum =
            (quantized_sum){rounds ? linear_own_term(found).scale / scale : 1,
                            residual->scale / scale, residual->zero_point, rounds ? ROUNDER : 0};
        rule->is_bounded = (rule->sum.a_ratio + rule->sum.b_ratio) * 256 < ROUNDING_LIMIT;
    }
}

/* A float or an int32 for each filter, in whole vectors. */
static void *allocate_row(plan *work, const convolution *layer) {
    return arena_allocate(&work->memory, layer->filters + work->kernels->lanes, WORD_BYTES);
}

/* `quantizer` is what the values are yet to be divided by the scale of; NULL for none. */
static channel_rounding rounding_of(plan *work, const convolution *layer,
                                    rounding (*rule_of)(const convolution *, size_t),
                                    const operand *quantizer) {
    float *factors = allocate_row(work, layer);
    float *lows = allocate_row(work, layer);
    float *highs = allocate_row(work, layer);
    int32_t *zero_points = allocate_row(work, layer);
    if (factors == NULL || lows == NULL || highs == NULL || zero_points == NULL) {
        return (channel_rounding){0};
    }
    for (size_t i = 0; i < layer->filters; i++) {
        const size_t channel = filters_output_channel(layer, i);
        const rounding rule = rule_of(layer, channel);
        factors[i] = quantizer == NULL ? 1 : 1 / operand_scale(quantizer, channel);
        lows[i] = rule.low;
        highs[i] = rule.high;
        zero_points[i] = rule.zero_point;
    }
    return (channel_rounding){factors, lows, highs, zero_points};
}

/* The layer's own quantizer, unless the multipliers have divided by its scale. */
static const operand *pending_quantizer(const convolution *layer) {
    return multipliers_quantize(layer) ? NULL : &layer->match->inner.output;
}

static const float *float_biases_of(plan *work, const convolution *layer) {
    float *offsets = allocate_row(work, layer);
    for (size_t i = 0; i < layer->filters && offsets != NULL; i++) {
        offsets[i] = (float)(linear_bias(layer->match, filters_output_channel(layer, i)) /
                             epilogue_unit(layer, i));
    }
    return offsets;
}

/* The term that is added to the layer's own. A constant counts as the floats or the bytes that it
 * is stored as. */
static operand other_term(const graph_match *found) {
    const graph_value *addend = linear_addend(found);
    return addend == NULL ? found->inputs[LINEAR_RESIDUAL] : operand_behind(addend);
}

static void describe_sum(plan *work, const convolution *layer, general_epilogue *rule) {
    const graph_match *found = layer->match;
    const operand own = linear_own_term(found);
    const operand other = other_term(found);

    /* As where the sum runs by itself, two terms of bytes take the output's scale into theirs. */
    const bool is_scaled =
        adds_unrounded(layer) ||
        (found->inner.output.is_quantized && other.is_quantized && !has_activation(&found->chain));
    float *own_factors = allocate_row(work, layer);
    float *other_factors = allocate_row(work, layer);
    int32_t *zero_points = allocate_row(work, layer);
    if (own_factors == NULL || other_factors == NULL || zero_points == NULL) {
        return;
    }
    for (size_t i = 0; i < layer->filters; i++) {
        const float unit = is_scaled ? operand_scale(&found->chain.output, i) : 1;
        own_factors[i] = operand_scale(&own, i) / unit;
        other_factors[i] = operand_scale(&other, i) / unit;
        zero_points[i] = operand_zero_point(&other, i);
        if (!layer->has_residual) {
            const tensor *numbers = &other.value->tensor;
            const double stored = tensor_get(numbers, (int64_t)i % shape_count(&numbers->shape));
            other_factors[i] *= (float)(stored - zero_points[i]);
        }
    }
    rule->has_sum = true;
    rule->sum =
        (channel_sum){.own = rounding_of(work, layer, own_rounding, pending_quantizer(layer)),
                      .rounds_own = found->inner.output.is_quantized,
                      .own_factors = own_factors,
                      .other_factors = other_factors,
                      .zero_points = layer->has_residual && other.is_quantized ? zero_points : NULL,
                      .activation = found->chain.activation};
    rule->output =
        rounding_of(work, layer, output_rounding, is_scaled ? NULL : &found->chain.output);
}

void epilogue_describe(plan *work, convolution *layer) {
    const graph_match *found = layer->match;
    layer->rule.writes_bytes = found->chain.output.is_quantized;
    const bool biases_fit = layer->is_binary || !layer->is_integer || linear_biases_fit(found);
    if (layer->is_binary || (biases_fit && suits_simple_epilogue(layer))) {
        describe_simple(layer);
        return;
    }
    general_epilogue rule = {.offsets = biases_fit ? NULL : float_biases_of(work, layer),
                             .activation = found->inner.activation};
    if (ends_in_sum(layer)) {
        describe_sum(work, layer, &rule);
    } else {
        rule.output = rounding_of(work, layer, output_rounding, pending_quantizer(layer));
    }
    layer->rule.general = arena_copy(&work->memory, &rule, 1, sizeof rule);
}
