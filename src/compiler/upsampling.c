/* Cuts a 1x1 convolution into one for each upsampled part of its input, and one for the rest. */
#include "compiler/upsampling.h"

#include "fuse/chain.h"
#include "fuse/index_map.h"
#include "graph/edit.h"
#include "graph/rules.h"
#include "numeric/matrix.h"
#include "ops/op.h"
#include "ops/resize.h"
#include "ops/window.h"

#include <string.h>

/* Resizing an output channel and adding it to the others costs as much as 40 to 50 multiplications
 * for each pixel. Three quarters of a part's channels are saved, or more. */
#define LEAST_MOVED_CHANNELS 64

#define PART_LIMIT 8

/* The graph is inferred again after each. */
#define REWRITE_LIMIT 32

static bool maps_pixel_to_pixel(const window_axis *axis) {
    return axis->kernel == 1 && axis->stride == 1 && axis->pad_begin == 0 && axis->pad_end == 0;
}

static bool mixes_only_channels(const graph_node *node) {
    if (node->op != &op_conv || node_is_in_tail(node) || layer_weights(node) == NULL ||
        op_input(node, 1)->type != PARE_FLOAT32 || conv_groups(node) != 1 ||
        (node_input(node, 2) != NULL && !value_is_constant(node->inputs[2]))) {
        return false;
    }
    const window frame = window_of(node);
    return maps_pixel_to_pixel(&frame.y) && maps_pixel_to_pixel(&frame.x);
}

/* The Resize that makes a part, if the convolution can go before it and it does not shrink. */
static const graph_node *upsampler_of(const graph_value *part) {
    const graph_node *node = private_producer(part);
    if (node == NULL || node->op != &op_resize ||
        part->tensor.shape.dims[1] < LEAST_MOVED_CHANNELS) {
        return NULL;
    }
    const resize_mapping mapping = resize_mapping_of(node);
    const int64_t *axes;
    bool spares_channels = true;
    for (size_t i = 0, count = node_ints(node, "axes", &axes); i < count; i++) {
        spares_channels &= (axes[i] + 4) % 4 != 1;
    }
    return spares_channels && !mapping.crops && resize_keeps_axis(&mapping, 0) &&
                   resize_keeps_axis(&mapping, 1) &&
                   strcmp(node_text(node, "keep_aspect_ratio_policy", "stretch"), "stretch") == 0 &&
                   shape_count(&mapping.output) >= shape_count(&mapping.input)
               ? node
               : NULL;
}

/* The parts of a convolution's input, in the order of their channels. */
typedef struct part_list {
    graph_node *conv;
    graph_value *const *values;
    size_t count;
    unsigned moved; /* A bit for each that has an upsampler. */
} part_list;

/* False unless a part gets at least twice the pixels, and none is empty. */
static bool read_parts(graph_node *conv, part_list *out) {
    const graph_node *maker = private_producer(conv->inputs[0]);
    *out = (part_list){.conv = conv, .values = conv->inputs, .count = 1};
    if (maker != NULL && maker->op == &op_concat && op_axis(maker, 0, 4) == 1 &&
        maker->input_count <= PART_LIMIT) {
        out->values = maker->inputs;
        out->count = maker->input_count;
    }
    bool grows = false;
    for (size_t i = 0; i < out->count; i++) {
        if (shape_count(&out->values[i]->tensor.shape) == 0) {
            return false;
        }
        const graph_node *resize = upsampler_of(out->values[i]);
        out->moved |= (unsigned)(resize != NULL) << i;
        grows |= resize != NULL && shape_count(&op_output(resize)->shape) >=
                                       2 * shape_count(&op_input(resize, 0)->shape);
    }
    return grows;
}

/* The columns of the weights that read the parts in `chosen`. */
static graph_value *weights_for(graph *network, const part_list *parts, unsigned chosen) {
    const graph_value *all = parts->conv->inputs[1];
    shape dims = SHAPE(all->tensor.shape.dims[0], 0, 1, 1);
    for (size_t i = 0; i < parts->count; i++) {
        dims.dims[1] += (chosen >> i & 1) * parts->values[i]->tensor.shape.dims[1];
    }
    graph_value *weights = graph_add_constant(network, all->name, PARE_FLOAT32, dims, NULL);
    if (weights == NULL) {
        return NULL;
    }
    const float *source = all->tensor.data;
    float *target = weights->tensor.data;
    for (size_t next = 0; next < (size_t)dims.dims[0] * parts->count; next++) {
        const size_t i = next % parts->count;
        const size_t channels = (size_t)parts->values[i]->tensor.shape.dims[1];
        if ((chosen >> i & 1) != 0) {
            memcpy(target, source, channels * sizeof(float));
            target += channels;
        }
        source += channels;
    }
    return weights;
}

/* Dense layers. */

/* The Add that ends a float dense layer, if the image is its output and nothing else needs that.
 * Only reshapes and transpositions may lie between, which make its columns the channels. */
static graph_node *dense_layer_behind(const graph_value *image) {
    const graph_value *value = image;
    int axis = 1;
    while (private_producer(value) != NULL && node_rearranges(value->producer)) {
        const graph_node *move = value->producer;
        const shape *from = &op_input(move, 0)->shape;
        if (move->op == &op_transpose) {
            axis = transpose_source_axis(move, axis);
        } else if (axis != 1 || from->rank < 2 || from->dims[0] != value->tensor.shape.dims[0] ||
                   from->dims[1] != value->tensor.shape.dims[1]) {
            return NULL;
        }
        value = move->inputs[0];
    }
    graph_node *sum = private_producer(value) == NULL ? NULL : value_made_by(value, &op_add);
    if (sum == NULL || axis != value->tensor.shape.rank - 1) {
        return NULL;
    }
    const size_t side = value_is_constant(sum->inputs[0]);
    const graph_node *matmul = private_producer(sum->inputs[side]);
    const shape row = SHAPE(image->tensor.shape.dims[1]);
    const bool is_dense = matmul != NULL && matmul->op == &op_matmul &&
                          layer_weights(matmul) != NULL && op_input(matmul, 1)->shape.rank == 2 &&
                          shape_equal(&op_output(matmul)->shape, &value->tensor.shape) &&
                          value_is_constant(sum->inputs[1 - side]) &&
                          shape_equal(&op_input(sum, 1 - side)->shape, &row);
    return is_dense ? sum : NULL;
}

static matrix matrix_of_floats(arena *memory, const tensor *numbers, size_t columns) {
    const size_t count = (size_t)shape_count(&numbers->shape);
    const matrix copy = matrix_allocate(memory, NULL, count / columns, columns);
    for (size_t i = 0; i < count && !memory->failed; i++) {
        matrix_set(copy, i / columns, i % columns, ((const float *)numbers->data)[i]);
    }
    return copy;
}

/* Multiplies each row of a node's constant input by the square matrix of a convolution. */
static void mix_rows(graph *network, graph_node *node, size_t input, const tensor *weights) {
    const graph_value *own = node_own_constant(network, node, input);
    if (own == NULL) {
        return;
    }
    arena scratch = {0};
    const size_t width = (size_t)weights->shape.dims[0];
    const matrix rows = matrix_of_floats(&scratch, &own->tensor, width);
    const matrix filters = matrix_of_floats(&scratch, weights, width);
    const matrix mixed = matrix_allocate(&scratch, NULL, rows.rows, width);
    if (!scratch.failed) {
        matrix_add_product(rows, filters, mixed);
        for (size_t i = 0; i < rows.rows * width; i++) {
            tensor_set(&own->tensor, (int64_t)i, matrix_get(mixed, i / width, i % width));
        }
    }
    network->memory.failed |= scratch.failed;
    arena_release(&scratch);
}

/* Has the dense layer that makes the image do the convolution too, if that keeps all shapes. */
static bool fold_into_dense_layer(graph *network, const graph_value *image, const tensor *weights,
                                  const graph_value *bias) {
    graph_node *sum =
        weights->shape.dims[0] == weights->shape.dims[1] ? dense_layer_behind(image) : NULL;
    if (sum == NULL) {
        return false;
    }
    const size_t side = value_is_constant(sum->inputs[0]);
    mix_rows(network, sum->inputs[side]->producer, 1, weights);
    mix_rows(network, sum, 1 - side, weights);
    for (int64_t i = 0; bias != NULL && i < weights->shape.dims[0] && !network->memory.failed;
         i++) {
        ((float *)op_input(sum, 1 - side)->data)[i] += ((const float *)bias->tensor.data)[i];
    }
    return true;
}

/* Rewriting. */

static graph_value *apply_filters(graph *network, const graph_node *conv, graph_value *input,
                                  graph_value *weights, graph_value *bias) {
    graph_value *inputs[] = {input, weights, bias};
    return graph_apply(network, &op_conv, conv->name, inputs, bias == NULL ? 2 : 3);
}

/* Like `resize`, for an image with any number of channels. */
static graph_value *resize_like(graph *network, const graph_node *resize, graph_value *image) {
    graph_value *output =
        graph_apply(network, &op_resize, resize->name, resize->inputs, resize->input_count);
    graph_node *node = value_producer(output);
    node_set_input(network, node, 0, image);
    node_copy_attributes(network, node, resize);
    graph_value *sizes = node_input(resize, 3);
    if (sizes != NULL && shape_count(&sizes->tensor.shape) == 4) {
        static const int64_t axes[] = {0, 2, 3};
        graph_value *places = graph_add_constant(network, resize->name, PARE_INT64, SHAPE(3), axes);
        sizes = graph_apply(network, &op_gather, resize->name, INPUTS(sizes, places));
        node_set_input(network, node, 3, sizes);
        node_set_ints(network, node, "axes", axes, ARRAY_COUNT(axes));
    }
    return output;
}

static graph_value *convolve_before_resize(graph *network, const part_list *parts, size_t index,
                                           graph_value *bias) {
    const graph_node *resize = parts->values[index]->producer;
    graph_value *weights = weights_for(network, parts, 1U << index);
    graph_value *image = resize->inputs[0];
    if (weights == NULL || fold_into_dense_layer(network, image, &weights->tensor, bias)) {
        return parts->values[index];
    }
    return resize_like(network, resize, apply_filters(network, parts->conv, image, weights, bias));
}

static graph_value *convolve_the_rest(graph *network, const part_list *parts, graph_value *bias) {
    graph_value *rest[PART_LIMIT] = {0};
    size_t count = 0;
    for (size_t i = 0; i < parts->count; i++) {
        rest[count] = parts->values[i];
        count += (parts->moved >> i & 1) == 0;
    }
    graph_value *input = rest[0];
    if (count > 1) {
        input = graph_apply(network, &op_concat, parts->conv->inputs[0]->name, rest, count);
        node_set_int(network, value_producer(input), "axis", 1);
    }
    return apply_filters(network, parts->conv, input, weights_for(network, parts, ~parts->moved),
                         bias);
}

/* A Resize's weights add up to 1, so the bias can go with any one part. The rest comes last, and
 * its layer adds the others in its epilogue. */
static void split_convolution(graph *network, const part_list *parts) {
    graph_node *conv = parts->conv;
    graph_value *bias = node_input(conv, 2);
    graph_value *terms[PART_LIMIT] = {0};
    size_t count = 0;
    for (size_t i = 0; i < parts->count; i++) {
        if ((parts->moved >> i & 1) != 0) {
            terms[count++] = convolve_before_resize(network, parts, i, bias);
            bias = NULL;
        }
    }
    if (count < parts->count) {
        terms[count++] = convolve_the_rest(network, parts, bias);
    }
    graph_value *sum = terms[0];
    for (size_t i = 1; i < count; i++) {
        sum = graph_apply(network, &op_add, conv->name, INPUTS(terms[i], sum));
    }
    if (sum != NULL) {
        graph_link(network);
        graph_bypass_node(network, conv, sum);
    }
}

static bool find_parts(const graph *network, part_list *out) {
    for (size_t i = 0; i < network->node_count; i++) {
        if (mixes_only_channels(network->nodes[i]) && read_parts(network->nodes[i], out)) {
            return true;
        }
    }
    return false;
}

pare_status upsampling_postpone(graph *network, pare_error *error) {
    part_list parts;
    for (int done = 0; done < REWRITE_LIMIT && find_parts(network, &parts); done++) {
        split_convolution(network, &parts);
        TRY(graph_refresh(network, error));
    }
    return PARE_OK;
}
