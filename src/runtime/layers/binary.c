/* Fuses a binary convolution with the rounding to codes after it; or, where it gives floats, with a
 * residual and an activation. */
#include "runtime/layers/binary.h"

#include "ops/levels.h"

/* Offsets into the staged input are 32 bits. */
#define STAGED_PIXEL_LIMIT (1 << 19)

bool binary_takes_shape(const graph_node *conv) {
    const shape *dims = &conv->inputs[1]->tensor.shape;
    const window frame = window_of(conv);
    return node_int(conv, "group", 1) == 1 && shape_product(dims, 1, 4) <= BINARY_DEPTH_LIMIT &&
           (int64_t)window_extent(&frame.x) * ((frame.y.kernel - 1) * frame.y.dilation + 1) <=
               STAGED_PIXEL_LIMIT &&
           frame.y.stride <= frame.y.kernel + 1;
}

static bool is_known_vector(const tensor *values, int64_t count) {
    return values->data != NULL && values->type == PARE_FLOAT32 &&
           shape_count(&values->shape) == count;
}

static bool match_binary_core(layer_match *found, const graph_node *core) {
    if (core == NULL || core->op != &op_conv || node_int(core, BINARY_ATTRIBUTE, 0) == 0) {
        return false;
    }
    const graph_node *weights = core->inputs[1]->producer;
    const int64_t filters = op_output(core)->shape.dims[1];
    found->inner.core = core;
    found->inputs[0] = operand_behind(core->inputs[0]);
    return found->inputs[0].is_quantized && binary_takes_shape(core) && weights != NULL &&
           weights->op == &op_dequantize_linear && op_input(weights, 0)->type == PARE_INT8 &&
           op_input(weights, 0)->data != NULL && is_known_vector(op_input(weights, 1), filters) &&
           (op_input(core, 2) == NULL || is_known_vector(op_input(core, 2), filters));
}

static bool binary_match(layer_match *found) {
    const graph_node *last = found->last;
    if (last->op == &op_levels) {
        return op_output(last)->type == PARE_UINT8 && level_scale_of(last).steps <= CODE_LIMIT &&
               match_binary_core(found, private_producer(last->inputs[0]));
    }
    const graph_node *core = found->chain.core;
    if (core == NULL || found->chain.output.is_quantized || found->chain.has_curve) {
        return false;
    }
    for (size_t side = 0; side < 2 && is_plain_sum(core); side++) {
        if (match_binary_core(found, private_producer(core->inputs[side]))) {
            found->inputs[1].value = core->inputs[1 - side];
            return true;
        }
    }
    return match_binary_core(found, core);
}

static void binary_plan(plan *work, const layer_match *found) {
    const graph_node *core = found->inner.core;
    const graph_node *weights = core->inputs[1]->producer;
    binary_rule rule = {0};
    if (found->last->op == &op_levels) {
        const level_scale scale = level_scale_of(found->last);
        rule = (binary_rule){.steps = scale.steps, .steps_in_unit = scale.factor};
    }
    convolution layer = {.work = work,
                         .is_integer = true,
                         .weights = op_input(weights, 0)->data,
                         .binary = &rule,
                         .density = 1,
                         .rule.output = chain_rounding(&found->chain),
                         .activation = found->chain.activation};
    convolution_read_geometry(core, &layer);
    if (found->inputs[1].value != NULL) {
        layer.residual = plan_read(work, found->inputs[1].value, LAYOUT_CHANNELS_LAST);
    }
    layer.input = plan_read(work, found->inputs[0].value, LAYOUT_PACKED);
    layer.output = plan_write(work, found->last->outputs[0],
                              rule.steps > 0 ? LAYOUT_PACKED : LAYOUT_CHANNELS_LAST);

    binary_filter *filters = arena_allocate(&work->memory, layer.filters, sizeof *filters);
    if (filters == NULL) {
        return;
    }
    for (int64_t i = 0; i < (int64_t)layer.filters; i++) {
        filters[i].factor = tensor_get(op_input(weights, 1), i) * found->inputs[0].scale;
        filters[i].bias = op_input(core, 2) == NULL ? 0 : tensor_get(op_input(core, 2), i);
    }
    rule.filters = filters;
    convolution_add_operation(work, core, &layer);
}

const layer_type binary_layer = {"binary", binary_match, binary_plan};
