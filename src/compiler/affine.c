/* Folds constants that scale or shift each channel into the node beside them: a linear layer or a
 * layer normalization before, or a quantizer after. They are batch norms that a quantizer left,
 * LayerScale, SmoothQuant's factors, and the scale and bias of an integer product. */
#include "compiler/lower.h"

#include "fuse/linear.h"
#include "graph/affine_node.h"
#include "graph/edit.h"
#include "graph/rules.h"
#include "ops/op.h"

#include <math.h>

/* The sums of a filter whose integers have this norm are so large that half a step is nothing. */
#define LEAST_FINE_NORM 32

/* Whether a value is a constant, or constants behind DequantizeLinear. */
static bool is_stored(const graph_value *value) {
    const graph_node *maker = value_made_by(value, &op_dequantize_linear);
    bool has_constants = maker != NULL;
    for (size_t i = 0; has_constants && i < maker->input_count; i++) {
        has_constants = maker->inputs[i] == NULL || value_is_constant(maker->inputs[i]);
    }
    return has_constants || value_is_constant(value);
}

/* Whether a value is left out, or is known and has one number or one for each channel. */
static bool is_channel_vector(const graph_value *value, int64_t channels) {
    scaled_constant numbers;
    const shape *dims = value == NULL ? NULL : &value->tensor.shape;
    return value == NULL ||
           (is_stored(value) && scaled_constant_of(value, &numbers) && dims->rank <= 1 &&
            (shape_count(dims) == 1 || shape_count(dims) == channels));
}

/* Such a vector times the factors, and plus the offsets if it is a bias. */
static graph_value *transform_vector(graph *network, const affine_node *affine,
                                     const graph_value *old, int64_t channels, bool is_bias) {
    graph_value *result = graph_add_constant(network, old == NULL ? affine->node->name : old->name,
                                             PARE_FLOAT32, SHAPE(channels), NULL);
    scaled_constant numbers;
    const bool is_given = old != NULL && scaled_constant_of(old, &numbers);
    for (int64_t i = 0; result != NULL && i < channels; i++) {
        const channel_affine next = affine_at(affine, i);
        const double value = is_given ? scaled_constant_at(&numbers, (size_t)i) : 0;
        tensor_set(&result->tensor, i, value * next.factor + (is_bias ? next.offset : 0));
    }
    return result;
}

/* The node before the affine one takes its output. */
static void take_over(graph_node *before, const affine_node *affine) {
    node_replace_output(before, affine->node->outputs[0]);
    affine->node->is_removed = true;
}

static bool fold_into_normalization(graph *network, const affine_node *affine) {
    graph_node *norm = value_made_by(affine->x, &op_layer_normalization);
    const shape *dims = &affine->x->tensor.shape;
    const int last = dims->rank - 1;
    if (norm == NULL || norm->output_count != 1 || op_axis(norm, -1, dims->rank) != last ||
        !affine_follows_axis(affine, last) ||
        !is_channel_vector(norm->inputs[1], dims->dims[last]) ||
        !is_channel_vector(node_input(norm, 2), dims->dims[last])) {
        return false;
    }
    for (size_t i = 1; i <= 2; i++) {
        node_set_input(
            network, norm, i,
            transform_vector(network, affine, node_input(norm, i), dims->dims[last], i == 2));
    }
    take_over(norm, affine);
    return true;
}

static void scale_float_weights(graph *network, const affine_node *affine, graph_node *layer) {
    const graph_value *weights = node_own_constant(network, layer, 1);
    if (weights == NULL) {
        return;
    }
    const filter_layout filters = layer_filter_layout(layer);
    for (int64_t filter = 0; filter < filters.count; filter++) {
        const double factor = affine_at(affine, filter).factor;
        for (int64_t i = 0; i < filters.size && factor != 1; i++) {
            float *weight = (float *)weights->tensor.data + filter_element(filters, filter, i);
            *weight = (float)(*weight * factor);
        }
    }
}

/* The integers stay, behind a DequantizeLinear of the layer's own. */
static void scale_integer_weights(graph *network, const affine_node *affine, graph_node *layer) {
    const graph_value *old = layer->inputs[1];
    const graph_node *before = old->producer;
    const int64_t filters = (int64_t)linear_output_channels(layer);
    scaled_constant source;
    scaled_constant_of(old, &source);
    graph_value *zero_points =
        graph_add_constant(network, old->name, source.stored->type, SHAPE(filters), NULL);
    for (int64_t i = 0; zero_points != NULL && i < filters; i++) {
        tensor_set_integer(&zero_points->tensor, i, scaled_constant_zero_point(&source, (size_t)i));
    }
    graph_value *scales = transform_vector(network, affine, before->inputs[1], filters, false);
    graph_value *weights = graph_apply(network, &op_dequantize_linear, old->name,
                                       INPUTS(before->inputs[0], scales, zero_points));
    if (weights != NULL && scales != NULL && zero_points != NULL) {
        weights->tensor = (tensor){.type = PARE_FLOAT32, .shape = old->tensor.shape};
        node_set_int(network, weights->producer, "axis", linear_filter_axis(layer));
        node_redirect_input(network, layer, 1, weights);
    }
}

/* An integer layer rounds its bias to a step of its sums. Whether that would spoil an offset, as it
 * does for a filter of zeros, or of binary or ternary weights however many. Its input may
 * become integers only later, when quantizers cross the moves before it. */
static bool rounds_offsets_coarsely(const affine_node *affine, const graph_node *layer) {
    scaled_constant weights;
    if (value_is_constant(layer->inputs[1]) || !scaled_constant_of(layer->inputs[1], &weights)) {
        return false;
    }
    const filter_layout filters =
        filter_layout_along(&weights.stored->shape, linear_filter_axis(layer));
    for (int64_t filter = 0; filter < filters.count; filter++) {
        const double zero_point = (double)scaled_constant_zero_point(&weights, (size_t)filter);
        double lack = affine_at(affine, filter).offset == 0 ? 0 : LEAST_FINE_NORM * LEAST_FINE_NORM;
        for (int64_t i = 0; i < filters.size && lack > 0; i++) {
            const double weight =
                tensor_get(weights.stored, filter_element(filters, filter, i)) - zero_point;
            lack -= fabs(weight) > 1 ? weight * weight : 0;
        }
        if (lack > 0) {
            return true;
        }
    }
    return false;
}

/* MatMul has its bias in an Add, which this makes of the affine node if there is none yet. */
static bool fold_into_layer(graph *network, const affine_node *affine) {
    graph_node *last = affine->x->producer;
    const graph_value *bias;
    const graph_node *core = linear_core_of(last, &bias);
    if (core == NULL || core->op == &op_conv_transpose || node_int(core, BINARY_ATTRIBUTE, 0) ||
        !is_stored(core->inputs[1]) || !affine_follows_axis(affine, linear_channel_axis(core))) {
        return false;
    }
    graph_node *layer = core->outputs[0]->producer;
    const int64_t filters = (int64_t)linear_output_channels(layer);
    const bool lacks_add = layer->op == &op_matmul && layer == last;
    if (!is_channel_vector(bias, filters) || (lacks_add && affine->node->op == &op_add)) {
        return false;
    }
    if (rounds_offsets_coarsely(affine, layer)) {
        /* Dense layers may yet be joined into new nodes, which would lose the attribute. */
        if (layer->op != &op_conv) {
            return false;
        }
        node_set_int(network, layer, FLOAT_BIAS_ATTRIBUTE, 1);
    }
    graph_value *new_bias = transform_vector(network, affine, bias, filters, true);
    (value_is_constant(layer->inputs[1]) ? scale_float_weights
                                         : scale_integer_weights)(network, affine, layer);
    if (lacks_add) {
        node_become(affine->node, &op_add, affine->x);
        node_set_input(network, affine->node, 1, new_bias);
        return true;
    }
    node_set_input(network, last, last == layer ? 2 : last->inputs[0] != bias, new_bias);
    take_over(last, affine);
    return true;
}

/* A layer's epilogue has no step between its activation and its quantizer, but it has a scale for
 * each channel. */
static void fold_into_quantizer(graph *network, const affine_node *affine) {
    graph_node *quantizer = value_sole_consumer(affine->node->outputs[0]);
    if (quantizer == NULL || quantizer->op != &op_quantize_linear ||
        !value_is_constant(quantizer->inputs[1]) ||
        shape_count(&op_input(quantizer, 1)->shape) != 1 ||
        !value_is_constant(node_input(quantizer, 2))) {
        return;
    }
    const chain before = chain_ending_at(affine->x->producer);
    const int64_t count = affine->axis == NO_AXIS ? 1 : affine->x->tensor.shape.dims[affine->axis];
    const double scale = tensor_get(op_input(quantizer, 1), 0);
    bool fits =
        before.start != affine->x && value_made_by(before.start, &op_dequantize_linear) == NULL;
    for (int64_t i = 0; i < count && fits; i++) {
        const channel_affine next = affine_at(affine, i);
        fits = next.offset == 0 && next.factor > 0 && isnormal((float)(scale / next.factor));
    }
    if (!fits) {
        return;
    }
    const tensor *zero_point = op_input(quantizer, 2);
    graph_value *scales =
        graph_add_constant(network, quantizer->name, PARE_FLOAT32, SHAPE(count), NULL);
    graph_value *zero_points =
        graph_add_constant(network, quantizer->name, zero_point->type, SHAPE(count), NULL);
    for (int64_t i = 0; i < count && scales != NULL && zero_points != NULL; i++) {
        tensor_set(&scales->tensor, i, scale / affine_at(affine, i).factor);
        tensor_copy_element(&zero_points->tensor, i, zero_point, 0);
    }
    quantizer->inputs[1] = scales;
    quantizer->inputs[2] = zero_points;
    node_set_int(network, quantizer, "axis", MAX(affine->axis, 0));
    node_redirect_input(network, quantizer, 0, affine->x);
}

pare_status lower_affine_nodes(graph *network, pare_error *error) {
    const size_t node_count = network->node_count;
    for (size_t i = 0; i < node_count; i++) {
        affine_node affine;
        if (affine_node_read(network->nodes[i], &affine) && affine.x->producer != NULL &&
            value_sole_consumer(affine.x) != NULL && !fold_into_normalization(network, &affine) &&
            !fold_into_layer(network, &affine)) {
            fold_into_quantizer(network, &affine);
        }
        TRY(graph_check(network, error));
    }
    return graph_refresh(network, error);
}
