/* Fuses a convolution or dense layer with what follows it, and picks its method. */
#include "runtime/layers/convolution.h"

#include "ops/op.h"
#include "runtime/layers/parameters.h"

#include <math.h>
#include <string.h>

static const convolution_method *const methods[] = {&direct_method, &winograd2_method,
                                                    &winograd4_method};

const char *context_method_name(size_t index) {
    return index < ARRAY_COUNT(methods) ? methods[index]->name : NULL;
}

/* Sets the layer's input. A chain that ends in bytes must be computed in integers. */
static bool match_core(layer_match *found, const chain *fused) {
    const graph_node *core = fused->core;
    if (!parameters_are_constant(core)) {
        return false;
    }
    found->inner = *fused;
    found->inputs[0] = operand_behind(core->inputs[0]);
    if (parameters_suit_integers(core, &found->inputs[0])) {
        return true;
    }
    found->inputs[0] = (operand){.value = core->inputs[0]};
    return !fused->output.is_quantized;
}

/* The sum of this term, if a convolution makes it, and the other, which is the residual. */
static bool match_term(layer_match *found, const graph_value *term, const graph_value *other) {
    const graph_node *producer = private_producer(term);
    if (producer == NULL) {
        return false;
    }
    if (!found->chain.output.is_quantized) {
        found->inputs[1] = (operand){.value = other};
        return match_core(found, &(chain){producer, -INFINITY, INFINITY, {.value = term}});
    }
    operand bytes = operand_behind(term);
    found->inputs[1] = operand_behind(other);
    if (!bytes.is_quantized || !found->inputs[1].is_quantized ||
        private_producer(bytes.value) == NULL) {
        return false;
    }
    chain inner = chain_ending_at(bytes.value->producer);
    return inner.output.is_quantized && inner.output.scale == bytes.scale &&
           inner.output.zero_point == bytes.zero_point && match_core(found, &inner);
}

static bool convolution_match(layer_match *found) {
    const graph_node *core = found->chain.core;
    if (!is_plain_sum(core)) {
        return match_core(found, &found->chain);
    }
    return match_term(found, core->inputs[0], core->inputs[1]) ||
           match_term(found, core->inputs[1], core->inputs[0]);
}

static bool is_pointwise(const window_axis *axis) {
    return axis->kernel == 1 && axis->stride == 1 && axis->pad_begin == 0 && axis->pad_end == 0;
}

static void read_geometry(const graph_node *node, convolution *layer) {
    const shape *input = &node->inputs[0]->tensor.shape;
    bool is_dense = node->op != &op_conv;
    layer->filters = parameters_filter_count(node);
    layer->channels = (size_t)input->dims[is_dense ? input->rank - 1 : 1];
    layer->groups = is_dense ? 1 : (size_t)node_int(node, "group", 1);
    if (!is_dense) {
        layer->frame = window_of(node);
        layer->images = (size_t)input->dims[0];
    }
    if (is_dense || (is_pointwise(&layer->frame.y) && is_pointwise(&layer->frame.x))) {
        window_axis one = {.input = 1, .output = 1, .kernel = 1, .stride = 1, .dilation = 1};
        layer->frame = (window){one, one};
        layer->frame.y.input = layer->frame.y.output = (int)(shape_count(input) / layer->channels);
        layer->images = 1;
    }
}

static const char *shape_key_of(plan *work, const convolution *layer) {
    const window_axis *y = &layer->frame.y;
    const window_axis *x = &layer->frame.x;
    return arena_format(&work->memory, "%s %s %zux%dx%d %zu>%zu/%zu k%dx%d s%dx%d d%dx%d",
                        work->kernels->name, layer->is_integer ? "int8" : "fp32", layer->images,
                        y->output, x->output, layer->channels, layer->filters, layer->groups,
                        y->kernel, x->kernel, y->stride, x->stride, y->dilation, x->dilation);
}

static const convolution_method *choose_method(plan *work, const convolution *layer,
                                               const char *shape_key) {
    const char *asked = work->forced_method != NULL
                            ? work->forced_method
                            : name_map_get(&work->hinted_methods, shape_key);
    const convolution_method *best = methods[0];
    double least = INFINITY;
    for (size_t i = 0; i < ARRAY_COUNT(methods); i++) {
        double cycles = methods[i]->estimate(layer, methods[i]->size);
        if (isfinite(cycles) && asked != NULL && strcmp(asked, methods[i]->name) == 0) {
            return methods[i];
        }
        if (cycles < least) {
            best = methods[i];
            least = cycles;
        }
    }
    return best;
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
                                  .has_residual = residual->value != NULL,
                                  .inner = chain_rounding(&found->inner),
                                  .output = chain_rounding(&found->chain)}};
    read_geometry(core, &layer);
    if (residual->is_quantized) {
        layer.rule.sum = quantized_sum_of(&found->inner.output, residual, output);
    }
    layer.input = plan_read(work, input->value, LAYOUT_CHANNELS_LAST);
    if (residual->value != NULL) {
        layer.residual = plan_read(work, residual->value, LAYOUT_CHANNELS_LAST);
    }
    layer.output = plan_write(work, output->value, LAYOUT_CHANNELS_LAST);

    arena scratch = {0};
    const char *shape_key = shape_key_of(work, &layer);
    float output_scale = output->is_quantized ? found->inner.output.scale : 1;
    if (shape_key != NULL && parameters_read(work, &scratch, core, input, output_scale, &layer)) {
        const convolution_method *method = choose_method(work, &layer, shape_key);
        operation next = {.info = {.name = core->name,
                                   .method = method->name,
                                   .shape_key = shape_key,
                                   .is_integer = layer.is_integer,
                                   .macs = core->op->count_macs(core)}};
        method->prepare(work, &layer, method->size, &next);
        plan_add(work, next);
    }
    work->memory.failed |= scratch.failed;
    arena_release(&scratch);
}

const layer_type convolution_layer = {convolution_match, convolution_plan};

task_grid task_grid_of(const plan *work, size_t images, size_t rows, size_t row_blocks,
                       size_t panel_count, bool weights_dominate) {
    size_t threads = (size_t)work->thread_count;
    task_grid grid = {row_blocks, 1};
    /* With many tasks for each thread, an uneven last round no longer shows. */
    while (images * grid.row_blocks * grid.panel_blocks % threads != 0 &&
           images * grid.row_blocks * grid.panel_blocks < 8 * threads) {
        bool has_rows = rows / (grid.row_blocks + 1) >= 6;
        bool has_panels = grid.panel_blocks < panel_count;
        if (has_panels && (weights_dominate || !has_rows)) {
            grid.panel_blocks++;
        } else if (has_rows) {
            grid.row_blocks++;
        } else {
            break;
        }
    }
    return grid;
}

double product_cycles(double vector_operations, double weight_bytes) {
    /* Two multipliers, and weights that come from memory while they work. */
    double computing = vector_operations / 2;
    double loading = weight_bytes / 8;
    return MAX(computing, loading) + MIN(computing, loading) / 4;
}
