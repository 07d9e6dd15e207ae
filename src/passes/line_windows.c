/* [N, C, L] is [N, C, 1, L] behind an Unsqueeze and a Squeeze, which cancel between two layers. */
#include "passes/line_windows.h"

#include "graph/edit.h"
#include "ops/op.h"

#define ROW_AXIS 2

static bool has_filters(const graph_node *node) {
    return node->op == &op_conv || node->op == &op_conv_transpose || node->op == &op_conv_integer;
}

bool node_is_line_window(const graph_node *node) {
    const bool is_pool = node->op == &op_max_pool || node->op == &op_average_pool;
    if (node->output_count != 1 || node_input(node, 0) == NULL ||
        (!is_pool && (!has_filters(node) || node_input(node, 1) == NULL))) {
        return false;
    }
    const int64_t *kernel;
    return node_ints(node, "kernel_shape", &kernel) == 1 ||
           (!is_pool && op_input(node, 1)->shape.rank == 3);
}

/* The image of one row that a line was squeezed from, or NULL. */
static graph_value *image_behind(const graph_value *line) {
    const graph_node *squeeze = value_made_by(line, &op_squeeze);
    const graph_value *axes = squeeze == NULL ? NULL : node_input(squeeze, 1);
    return value_is_constant(axes) && shape_count(&axes->tensor.shape) == 1 &&
                   tensor_get(&axes->tensor, 0) == ROW_AXIS && op_input(squeeze, 0)->shape.rank == 4
               ? squeeze->inputs[0]
               : NULL;
}

bool node_follows_line_windows(const graph_node *node) {
    if (node->output_count != 1 || node->op == &op_prelu) {
        return false;
    }
    if (node->op == &op_batch_normalization) {
        return image_behind(node_input(node, 0)) != NULL;
    }
    bool has_line = false;
    for (size_t i = 0; i < node->input_count && op_is_elementwise(node->op); i++) {
        const graph_value *input = node->inputs[i];
        if (image_behind(input) != NULL) {
            has_line = true;
        } else if (input != NULL && (!value_is_constant(input) || input->tensor.shape.rank > 0)) {
            return false;
        }
    }
    return has_line;
}

static graph_value *apply_on_row_axis(graph *network, const op_def *op, graph_value *x) {
    const char *name = x == NULL ? NULL : arena_format(&network->memory, "%s.row", x->name);
    graph_value *axes =
        graph_add_constant(network, name, PARE_INT64, SHAPE(1), &(int64_t){ROW_AXIS});
    return graph_apply(network, op, name, INPUTS(x, axes));
}

/* Filters stay constants, or quantized constants, as a layer's must. */
static graph_value *widen_filters(graph *network, graph_value *filters) {
    graph_node *conversion = value_made_by(filters, &op_dequantize_linear);
    const int64_t axis = conversion == NULL ? 0 : node_int(conversion, "axis", 1);
    graph_value *stored = conversion == NULL ? filters : conversion->inputs[0];
    const tensor *content = &stored->tensor;
    if (!value_is_constant(stored) || content->shape.rank != 3 || (axis != 0 && axis != 1)) {
        return apply_on_row_axis(network, &op_unsqueeze, filters);
    }
    const shape dims =
        SHAPE(content->shape.dims[0], content->shape.dims[1], 1, content->shape.dims[2]);
    if (conversion == NULL && value_sole_consumer(stored) != NULL) {
        stored->tensor.shape = dims;
        return stored;
    }
    graph_value *wide =
        graph_add_constant(network, stored->name, content->type, dims, content->data);
    if (conversion != NULL) {
        wide = graph_apply(
            network, conversion->op, conversion->name,
            (graph_value *[]){wide, node_input(conversion, 1), node_input(conversion, 2)},
            MIN(conversion->input_count, 3));
        node_copy_attributes(network, value_producer(wide), conversion);
    }
    return wide;
}

static void widen_attributes(graph *network, graph_node *node) {
    static const struct {
        const char *name;
        int64_t across_rows;
    } lists[] = {{"kernel_shape", 1},
                 {"strides", 1},
                 {"dilations", 1},
                 {"output_shape", 1},
                 {"output_padding", 0}};
    const int64_t *given;
    for (size_t i = 0; i < ARRAY_COUNT(lists); i++) {
        if (node_ints(node, lists[i].name, &given) == 1) {
            node_set_ints(network, node, lists[i].name, (int64_t[]){lists[i].across_rows, given[0]},
                          2);
        }
    }
    if (node_ints(node, "pads", &given) == 2) {
        node_set_ints(network, node, "pads", (int64_t[]){0, given[0], 0, given[1]}, 4);
    }
}

void node_widen_line(graph *network, graph_node *node) {
    graph_value **inputs =
        arena_copy(&network->memory, node->inputs, node->input_count, sizeof(graph_value *));
    if (inputs == NULL) {
        return;
    }
    const bool is_window = node_is_line_window(node);
    for (size_t i = 0; i < node->input_count; i++) {
        if (i == 1 && has_filters(node)) {
            inputs[i] = widen_filters(network, inputs[i]);
        } else if (image_behind(inputs[i]) != NULL) {
            inputs[i] = image_behind(inputs[i]);
        } else if (i == 0 && is_window) {
            inputs[i] = apply_on_row_axis(network, &op_unsqueeze, inputs[i]);
        }
    }
    graph_node *wide = graph_add_node(network, node->op, node->name, inputs, node->input_count);
    graph_value *image = graph_add_value(network, node->outputs[0]->name);
    node_add_output(network, wide, image);
    node_copy_attributes(network, wide, node);
    widen_attributes(network, wide);
    node_replace_output(value_producer(apply_on_row_axis(network, &op_squeeze, image)),
                        node->outputs[0]);
    node->is_removed = true;
}

/* A list of a window over a volume has three numbers, or three for each end. */
static const struct {
    const char *name;
    int64_t idle_value;
} volume_lists[] = {{"kernel_shape", 1}, {"strides", 1}, {"dilations", 1}, {"pads", 0}};

static bool pools_only_depth(const graph_node *node) {
    const int64_t *given;
    bool does = (node->op == &op_max_pool || node->op == &op_average_pool) &&
                node->output_count == 1 && node_input(node, 0) != NULL &&
                node_ints(node, "kernel_shape", &given) == 3;
    for (size_t i = 0; i < ARRAY_COUNT(volume_lists) && does; i++) {
        const size_t count = node_ints(node, volume_lists[i].name, &given);
        does = count == 0 || count == 3 || count == 6;
        for (size_t k = 0; k < count; k++) {
            does &= k % 3 == 0 || given[k] == volume_lists[i].idle_value;
        }
    }
    return does;
}

void node_flatten_volume_pool(graph *network, graph_node *node) {
    if (!pools_only_depth(node)) {
        return;
    }
    const char *name = node->name;
    graph_value *volume = node->inputs[0];
    graph_value *flat_shape =
        graph_add_constant(network, name, PARE_INT64, SHAPE(4), (int64_t[]){0, 0, 0, -1});
    graph_value *image = graph_apply(network, &op_reshape, name, INPUTS(volume, flat_shape));
    image = graph_apply(network, node->op, name, INPUTS(image));
    node_copy_attributes(network, value_producer(image), node);
    for (size_t i = 0; i < ARRAY_COUNT(volume_lists); i++) {
        const int64_t *given;
        const size_t count = node_ints(node, volume_lists[i].name, &given);
        if (count > 0) {
            const int64_t flat[] = {given[0], given[1], given[count - 3], given[1]};
            node_set_ints(network, value_producer(image), volume_lists[i].name, flat,
                          count / 3 * 2);
        }
    }
    graph_value *kept = graph_add_constant(network, name, PARE_INT64, SHAPE(3), NULL);
    graph_value *sides = graph_apply(network, &op_shape, name, INPUTS(volume));
    node_set_int(network, value_producer(sides), "start", 3);
    graph_value *dims = graph_apply(network, &op_concat, name, INPUTS(kept, sides));
    node_set_int(network, value_producer(dims), "axis", 0);
    node_add_output(network, graph_add_node(network, &op_reshape, name, INPUTS(image, dims)),
                    node->outputs[0]);
    node->is_removed = true;
}
