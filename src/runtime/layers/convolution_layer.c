/* The layers that are convolutions: float, integer and binary ones, and dense layers. */
#include "runtime/layers/convolution.h"

#include "ops/levels.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* The ordinary convolution that computes a ConvTranspose may have this many times its taps. With
 * strides or dilations far past the kernel, it would be nearly all zeros. */
#define TRANSPOSED_GROWTH_LIMIT 16.0

/* Estimates are rough. Tuning tries the methods that come within this ratio of the least, and in
 * any case the best two. */
#define CONTENDER_RATIO 1.5
#define LEAST_CONTENDERS 2

/* An emitted library has zeros in place of those that it leaves out. */
static const convolution_method *const convolution_methods[] = {&direct_method,
                                                                &winograd2_method,
                                                                &winograd4_method,
                                                                &winograd_strided_method,
                                                                &winograd_folded_method,
                                                                &depthwise_square_method,
                                                                &depthwise_method,
                                                                &bfloat16_method,
                                                                &sparse_method,
                                                                &sparse_deep_method,
                                                                &lookup_method,
                                                                &popcount_method,
                                                                &paired_method,
                                                                &narrow_method,
                                                                &winograd2_paired_method,
                                                                &winograd4_paired_method,
                                                                &winograd_strided_paired_method,
                                                                &winograd_folded_paired_method,
                                                                &winograd2_bfloat16_method};

/* A planned layer's details. */
typedef struct method_choice {
    convolution layer;
    const convolution_method *method;
    operation_info info;
} method_choice;

const char *context_method_name(size_t index) {
    return index < ARRAY_COUNT(convolution_methods) ? convolution_methods[index]->name : NULL;
}

static bool is_dense(const graph_node *node) {
    return node->op == &op_gemm || node->op == &op_matmul;
}

static void describe_geometry(convolution *layer, const graph_node *core) {
    const shape *dims = &core->inputs[0]->tensor.shape;
    layer->filters = linear_output_channels(core);
    if (is_dense(core)) {
        layer->channels = (size_t)dims->dims[dims->rank - 1];
        layer->groups = layer->images = 1;
        layer->frame = (window){window_axis_of_rows(shape_product(dims, 0, dims->rank - 1)),
                                window_axis_of_rows(1)};
        return;
    }
    layer->images = (size_t)dims->dims[0];
    layer->channels = (size_t)dims->dims[1];
    layer->groups = (size_t)conv_groups(core);
    layer->frame = window_of(core);
    if (core->op == &op_conv_transpose) {
        layer->filters *= (size_t)layer->frame.y.stride * layer->frame.x.stride;
        layer->frame = transposed_window(&layer->frame);
    }
}

static const uint8_t *zero_points_of(plan *work, const convolution *layer) {
    if (operand_has_one_zero_point(&layer->match->inputs[LINEAR_INPUT])) {
        return NULL;
    }
    uint8_t *zero_points = arena_allocate(&work->memory, layer->channels + KERNEL_SLACK_BYTES, 1);
    for (size_t i = 0; i < layer->channels && zero_points != NULL; i++) {
        zero_points[i] = (uint8_t)operand_zero_point(&layer->match->inputs[LINEAR_INPUT], i);
    }
    return zero_points;
}

/* All but what depends on the weights' values. */
static convolution describe_convolution(plan *work, const graph_match *found, bool is_binary) {
    const operand *input = &found->inputs[LINEAR_INPUT];
    const bool is_narrow = input->is_quantized && input->by_channel == NULL;
    convolution layer = {.work = work,
                         .match = found,
                         .is_integer = input->is_quantized,
                         .is_binary = is_binary,
                         .has_residual = found->inputs[LINEAR_RESIDUAL].value != NULL,
                         .zero_point = (uint8_t)input->zero_point,
                         .input_top = is_narrow ? MAX(input->top, input->zero_point) : UINT8_MAX,
                         .density = 1};
    describe_geometry(&layer, found->inner.core);
    layer.zero_points = zero_points_of(work, &layer);
    epilogue_describe(work, &layer);
    layer.input_pixel_bytes = layer.channels * convolution_input_bytes(&layer);
    layer.residual_pixel_bytes = layer.filters * convolution_residual_bytes(&layer);
    layer.output_pixel_bytes = layer.filters * convolution_output_bytes(&layer);
    return layer;
}

static const char *shape_key_of(plan *work, const convolution *layer) {
    const window_axis *y = &layer->frame.y;
    const window_axis *x = &layer->frame.x;
    char zeros[16] = "";
    if (layer->density < 1) {
        snprintf(zeros, sizeof zeros, " z%d", 2 * (int)lround(50 * (1 - layer->density)));
    }
    return arena_format(
        &work->memory, "%s %s %zux%dx%d %zu>%zu/%zu k%dx%d s%dx%d d%dx%d%s%s", work->kernels->name,
        layer->is_binary    ? "w1a2"
        : layer->is_integer ? "int8"
                            : "fp32",
        layer->images, y->output, x->output, layer->channels, layer->filters, layer->groups,
        y->kernel, x->kernel, y->stride, x->stride, y->dilation, x->dilation, zeros,
        layer->is_integer && !layer->is_binary && layer->input_top < UINT8_MAX ? " narrow" : "");
}

/* The place of a method among those that can compute a layer, from 0 for the least estimate. */
static size_t rank_of(const double *cycles, size_t index) {
    size_t rank = 0;
    for (size_t i = 0; i < ARRAY_COUNT(convolution_methods); i++) {
        rank += cycles[i] < cycles[index] || (cycles[i] == cycles[index] && i < index);
    }
    return rank;
}

/* The one that was asked for by name, if it can compute the layer. Else the contender of the rank
 * that was asked for, or the last one. */
static const convolution_method *choose_method(plan *work, const convolution *layer,
                                               operation_info *info) {
    const char *asked = work->forced_method != NULL
                            ? work->forced_method
                            : name_map_get(&work->hinted_methods, info->shape_key);
    double cycles[ARRAY_COUNT(convolution_methods)];
    double least = INFINITY;
    for (size_t i = 0; i < ARRAY_COUNT(convolution_methods); i++) {
        const convolution_method *method = convolution_methods[i];
        const bool applies =
            method->name != NULL && (method->reads == LAYOUT_PACKED) == layer->is_binary;
        cycles[i] = applies ? method->estimate(layer, method->variant) : INFINITY;
        least = fmin(least, cycles[i]);
    }
    for (size_t i = 0; i < ARRAY_COUNT(convolution_methods); i++) {
        if (isfinite(cycles[i])) {
            info->method_choices |= 1U << i;
            info->contender_count +=
                cycles[i] <= CONTENDER_RATIO * least || rank_of(cycles, i) < LEAST_CONTENDERS;
        }
    }
    size_t best = 0;
    for (size_t i = 0; i < ARRAY_COUNT(convolution_methods); i++) {
        if (isfinite(cycles[i]) && asked != NULL &&
            strcmp(asked, convolution_methods[i]->name) == 0) {
            best = i;
            break;
        }
        if (isfinite(cycles[i]) &&
            rank_of(cycles, i) == MIN(work->method_rank, info->contender_count - 1)) {
            best = i;
        }
    }
    work->parts.methods |= 1U << best;
    work->parts.has_integer_products |= layer->is_integer && !layer->is_binary;
    return convolution_methods[best];
}

/* Chooses the method, and takes the layouts from it. */
static void assign_method(schedule *order, planned_layer *self, const convolution *layer) {
    const graph_node *core = self->match->inner.core;
    method_choice choice = {.layer = *layer,
                            .info = {.name = core->name,
                                     .shape_key = shape_key_of(order->work, layer),
                                     .is_integer = layer->is_integer,
                                     .is_binary = layer->is_binary,
                                     .macs = core->op->count_macs(core)}};
    if (choice.info.shape_key == NULL) {
        return;
    }
    choice.method = choose_method(order->work, layer, &choice.info);
    choice.info.method = choice.method->name;
    self->details = arena_copy(&order->memory, &choice, 1, sizeof choice);

    const bool takes_slices = choice.method->takes_slices;
    self->inputs[LINEAR_INPUT].takes_slice = takes_slices;
    self->inputs[LINEAR_RESIDUAL].takes_slice = takes_slices;
    self->outputs[0].takes_slice = takes_slices && core->op != &op_conv_transpose;

    /* The tensors of a dense layer have their channels last as they are. */
    if (!is_dense(core)) {
        assign_layout(self, choice.method->writes);
        self->inputs[LINEAR_INPUT].layout = choice.method->reads;
    }
    if (core->op == &op_conv && choice.method->offer_tiles != NULL) {
        choice.method->offer_tiles(layer, self);
    }
}

static void follow_slices(convolution *layer, const planned_layer *self) {
    if (buffer_is_slice(layer->input)) {
        layer->input_pixel_bytes = layer->input->pixel_bytes;
    }
    if (layer->residual != NULL && buffer_is_slice(layer->residual)) {
        layer->residual_pixel_bytes = layer->residual->pixel_bytes;
    }
    if (self->temporary == NULL && buffer_is_slice(layer->output)) {
        layer->output_pixel_bytes = layer->output->pixel_bytes;
    }
}

/* For a choice whose layer has its weights. */
static void emit_method(plan *work, const planned_layer *self, method_choice *choice) {
    convolution *layer = &choice->layer;
    layer->input = self->inputs[LINEAR_INPUT].memory;
    layer->residual = self->inputs[LINEAR_RESIDUAL].memory;
    layer->output = self->temporary != NULL ? self->temporary : self->outputs[0].memory;
    if (choice->method->takes_slices) {
        follow_slices(layer, self);
    }
    layer->table = self->match->chain.has_curve ? plan_table(work, self->match->last) : NULL;
    choice->method->prepare(work, layer, choice->method->variant, &choice->info);

    /* The biases put back what the kernel takes off its inputs. */
    const uint32_t offset = (uint32_t)work->kernels->products[choice->info.product].input_offset;
    for (size_t i = 0; i < layer->filters && offset != 0; i++) {
        ((uint32_t *)layer->rule.biases)[i] += offset * (uint32_t)layer->weight_sums[i];
    }
}

static bool transposes_well(const graph_node *node) {
    const window frame = window_of(node);
    const window ordinary = transposed_window(&frame);
    return (double)frame.y.stride * frame.x.stride * ordinary.y.kernel * ordinary.x.kernel <=
           TRANSPOSED_GROWTH_LIMIT * frame.y.kernel * frame.x.kernel;
}

static bool convolution_match(graph_match *found) {
    return match_linear(found) &&
           (found->inner.core->op != &op_conv_transpose || transposes_well(found->inner.core));
}

static void convolution_assign(schedule *order, planned_layer *self) {
    convolution layer = describe_convolution(order->work, self->match, false);
    if (order->work->memory.failed) {
        return;
    }
    filters_survey(order, &layer);
    assign_method(order, self, &layer);
    if (self->match->inner.core->op == &op_conv_transpose) {
        self->temporary_bytes =
            layer.images * layer.frame.y.output * convolution_rows(&layer).output_row_bytes;
    }
}

static void convolution_emit(plan *work, const planned_layer *self) {
    method_choice *choice = self->details;
    arena scratch = {0};
    if (filters_read(work, &scratch, &choice->layer)) {
        emit_method(work, self, choice);
    }
    if (self->temporary != NULL) {
        transposed_interleave(work, self);
    }
    filters_evict(&choice->layer);
    work->memory.failed |= scratch.failed;
    arena_release(&scratch);
}

const layer_type convolution_layer = {"convolution", convolution_match, convolution_assign,
                                      convolution_emit};

static bool binary_match(graph_match *found) {
    return match_binary(found) && binary_takes_shape(found->inner.core);
}

static void binary_assign(schedule *order, planned_layer *self) {
    convolution layer = describe_convolution(order->work, self->match, true);
    assign_method(order, self, &layer);
    if (self->match->last->op == &op_levels) {
        self->outputs[0].layout = LAYOUT_PACKED;
    }
}

static void binary_emit(plan *work, const planned_layer *self) {
    method_choice *choice = self->details;
    choice->layer.weights = op_input(self->match->inner.core->inputs[1]->producer, 0)->data;
    emit_method(work, self, choice);
}

const layer_type binary_layer = {"binary", binary_match, binary_assign, binary_emit};
