/* Fuses a convolution or dense layer with what follows it, and picks its method. */
#include "runtime/layers/convolution.h"

#include "ops/op.h"
#include "runtime/layers/parameters.h"
#include "runtime/layers/sparse_weights.h"
#include "runtime/layers/transposed.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* An emitted library has zeros in place of those that it leaves out. */
static const convolution_method *const convolution_methods[] = {
    &direct_method,          &winograd2_method,        &winograd4_method, &winograd_strided_method,
    &winograd_folded_method, &depthwise_square_method, &depthwise_method, &bfloat16_method,
    &sparse_method,          &sparse_deep_method,      &lookup_method,    &popcount_method};

const char *context_method_name(size_t index) {
    return index < ARRAY_COUNT(convolution_methods) ? convolution_methods[index]->name : NULL;
}

/* MatMul has no bias, so exporters add one. */
static const graph_node *core_under_bias(const graph_node *node, const graph_value **bias) {
    for (size_t side = 0; side < 2 && node->op == &op_add; side++) {
        const graph_node *maker = private_producer(node->inputs[side]);
        if (maker != NULL && maker->op == &op_matmul &&
            shape_equal(&op_output(maker)->shape, &op_output(node)->shape) &&
            parameters_are_constant(maker, node->inputs[1 - side])) {
            *bias = node->inputs[1 - side];
            return maker;
        }
    }
    *bias = node_input(node, 2);
    return node;
}

/* Sets the layer's input. A chain that ends in bytes must be computed in integers. */
static bool match_core(layer_match *found, const chain *fused) {
    if (fused->core == NULL) {
        return false;
    }
    found->inner = *fused;
    const graph_node *core = found->inner.core = core_under_bias(fused->core, &found->bias);
    if (!parameters_are_constant(core, found->bias)) {
        return false;
    }
    found->inputs[0] = operand_behind(core->inputs[0]);
    if (parameters_suit_integers(core, found->bias, &found->inputs[0])) {
        return true;
    }
    found->inputs[0] = (operand){.value = core->inputs[0]};
    return !fused->output.is_quantized;
}

/* The sum of this term, if a convolution makes it, and the other, which is the residual. */
static bool match_term(layer_match *found, const graph_value *own, const graph_value *other) {
    bool is_quantized = found->chain.output.is_quantized;
    operand made = is_quantized ? operand_behind(own) : (operand){.value = own};
    found->inputs[1] = is_quantized ? operand_behind(other) : (operand){.value = other};
    if (private_producer(own) == NULL || private_producer(made.value) == NULL ||
        made.is_quantized != is_quantized || found->inputs[1].is_quantized != is_quantized) {
        return false;
    }
    chain inner = chain_ending_at(made.value->producer);
    return chain_only_rounds(&inner) && inner.output.is_quantized == is_quantized &&
           inner.output.scale == made.scale && inner.output.zero_point == made.zero_point &&
           match_core(found, &inner) && found->inner.core->op != &op_conv_transpose;
}

static bool convolution_match(layer_match *found) {
    const graph_node *core = found->chain.core;
    return match_core(found, &found->chain) ||
           (core != NULL && is_plain_sum(core) &&
            (match_term(found, core->inputs[0], core->inputs[1]) ||
             match_term(found, core->inputs[1], core->inputs[0])));
}

static bool is_dense(const graph_node *node) {
    return node->op == &op_gemm || node->op == &op_matmul;
}

void convolution_read_geometry(const graph_node *node, convolution *layer) {
    const shape *input = &node->inputs[0]->tensor.shape;
    layer->filters = parameters_filter_count(node);
    if (is_dense(node)) {
        layer->channels = (size_t)input->dims[input->rank - 1];
        layer->groups = layer->images = 1;
        layer->frame = (window){window_axis_of_rows(shape_product(input, 0, input->rank - 1)),
                                window_axis_of_rows(1)};
        return;
    }
    layer->images = (size_t)input->dims[0];
    layer->channels = (size_t)input->dims[1];
    layer->groups = (size_t)node_int(node, "group", 1);
    layer->frame = node->op == &op_conv ? window_of(node) : transposed_window(node);
}

static const char *shape_key_of(plan *work, const convolution *layer) {
    const window_axis *y = &layer->frame.y;
    const window_axis *x = &layer->frame.x;
    char zeros[16] = "";
    if (layer->density < 1) {
        snprintf(zeros, sizeof zeros, " z%d", 2 * (int)lround(50 * (1 - layer->density)));
    }
    return arena_format(
        &work->memory, "%s %s %zux%dx%d %zu>%zu/%zu k%dx%d s%dx%d d%dx%d%s", work->kernels->name,
        layer->binary != NULL ? "w1a2"
        : layer->is_integer   ? "int8"
                              : "fp32",
        layer->images, y->output, x->output, layer->channels, layer->filters, layer->groups,
        y->kernel, x->kernel, y->stride, x->stride, y->dilation, x->dilation, zeros);
}

static const convolution_method *choose_method(plan *work, const convolution *layer,
                                               operation_info *info) {
    const char *asked = work->forced_method != NULL
                            ? work->forced_method
                            : name_map_get(&work->hinted_methods, info->shape_key);
    size_t best = 0;
    double least = INFINITY;
    for (size_t i = 0; i < ARRAY_COUNT(convolution_methods); i++) {
        const convolution_method *method = convolution_methods[i];
        const bool is_binary = method == &lookup_method || method == &popcount_method;
        if (method->name == NULL || is_binary != (layer->binary != NULL)) {
            continue;
        }
        double cycles = method->estimate(layer, method->variant);
        if (isfinite(cycles)) {
            info->method_choices |= 1U << i;
            cycles = asked != NULL && strcmp(asked, method->name) == 0 ? -1 : cycles;
        }
        if (cycles < least) {
            best = i;
            least = cycles;
        }
    }
    work->parts.methods |= 1U << best;
    work->parts.has_integer_products |= layer->is_integer && layer->binary == NULL;
    return convolution_methods[best];
}

void convolution_add_operation(plan *work, const graph_node *core, convolution *layer) {
    operation_info info = {.name = core->name,
                           .shape_key = shape_key_of(work, layer),
                           .is_integer = layer->is_integer,
                           .macs = core->op->count_macs(core)};
    if (info.shape_key == NULL) {
        return;
    }
    const convolution_method *method = choose_method(work, layer, &info);
    info.method = method->name;
    method->prepare(work, layer, method->variant, &info);
    for (size_t i = 0; i < layer->filters && info.product == PRODUCT_BYTES; i++) {
        ((uint32_t *)layer->rule.biases)[i] +=
            (uint32_t)work->kernels->byte_offset * (uint32_t)layer->weight_sums[i];
    }
}

static void convolution_plan(plan *work, const layer_match *found) {
    const graph_node *core = found->inner.core;
    const operand *input = &found->inputs[0];
    const operand *residual = &found->inputs[1];
    const operand *output = &found->chain.output;
    convolution layer = {.work = work,
                         .is_integer = input->is_quantized,
                         .zero_point = (uint8_t)input->zero_point,
                         .rule = {.writes_bytes = output->is_quantized,
                                  .is_bounded = true,
                                  .inner = chain_rounding(&found->inner),
                                  .output = chain_rounding(&found->chain)},
                         .activation = found->chain.activation,
                         .table = found->chain.has_curve ? plan_table(work, found->last) : NULL};
    convolution_read_geometry(core, &layer);
    if (residual->is_quantized) {
        layer.rule.sum = (quantized_sum){.a_ratio = found->inner.output.scale / output->scale,
                                         .b_ratio = residual->scale / output->scale,
                                         .b_zero_point = residual->zero_point};
        layer.rule.is_bounded =
            (layer.rule.sum.a_ratio + layer.rule.sum.b_ratio) * 256 < ROUNDING_LIMIT;
    }
    layout chosen = is_dense(core) ? LAYOUT_PLAIN : LAYOUT_CHANNELS_LAST;
    if (residual->value != NULL) {
        layer.residual = plan_read(work, residual->value, chosen);
    }
    layer.input = plan_read(work, input->value, chosen);
    layer.output = core->op == &op_conv_transpose
                       ? plan_temporary(work, layer.images * layer.frame.y.output *
                                                  convolution_rows(&layer).output_row_bytes)
                       : plan_write(work, found->last->outputs[0], chosen);

    arena scratch = {0};
    if (parameters_read(work, &scratch, found, &layer)) {
        layer.density = sparse_density(&layer);
        convolution_add_operation(work, core, &layer);
    }
    if (core->op == &op_conv_transpose) {
        transposed_interleave(work, core, layer.output, found->last->outputs[0]);
    }
    parameters_evict(work, core);
    work->memory.failed |= scratch.failed;
    arena_release(&scratch);
}

const layer_type convolution_layer = {"convolution", convolution_match, convolution_plan};
