/* Operators that join, cut, turn or stretch tensors: their gradient operators and rules. The
 * gradients of Slice, Gather and Resize send dy back to where each output was taken from. */
#include "graph/gradient.h"
#include "ops/resize.h"
#include "ops/strides.h"

static pare_status infer_like_first(const graph_node *node, pare_error *error) {
    (void)error;
    return op_set_output(node, PARE_FLOAT32, node->inputs[0]->tensor.shape);
}

#define SPREADING_GRADIENT(text, least, function)                                                  \
    {                                                                                              \
        .name = (text), .input_count = {.min = (least), .max = GRADIENT_INPUT + 1},                \
        .infer = infer_like_first, .forward = (function)                                           \
    }

static bool slice_gradient_forward(const graph_node *node) {
    graph_node slice = *node;
    slice.input_count = GRADIENT_INPUT;
    slice_region region;
    if (slice_read(&slice, &region, NULL) != PARE_OK) {
        return false;
    }
    const shape *dims = &op_output(node)->shape;
    strides layout = strides_broadcast(dims, dims->rank);
    float *dx = op_output(node)->data;
    op_clear_output(node);
    for (int axis = 0; axis < dims->rank; axis++) {
        dx += region.starts[axis] * layout.steps[axis];
        layout.steps[axis] *= region.steps[axis];
    }
    const int64_t length = shape_row_length(&region.sizes);
    const int64_t step = strides_row_step(&layout, dims);
    for (int64_t row = 0; row < shape_count(&region.sizes); row += length) {
        float *target = dx + strides_offset(&layout, &region.sizes, row);
        for (int64_t i = 0; i < length; i++) {
            target[i * step] = op_floats(node, GRADIENT_INPUT)[row + i];
        }
    }
    return true;
}

const op_def op_slice_gradient = SPREADING_GRADIENT("SliceGradient", 3, slice_gradient_forward);

static bool gather_gradient_forward(const graph_node *node) {
    const shape *dims = &op_output(node)->shape;
    const int axis = op_axis(node, 0, dims->rank);
    const int64_t size = dims->dims[axis];
    const int64_t length = shape_product(dims, axis + 1, dims->rank);
    const float *dy = op_floats(node, GRADIENT_INPUT);
    float *dx = op_output(node)->data;
    op_clear_output(node);
    for (int64_t outer = 0; outer < shape_product(dims, 0, axis); outer++, dx += size * length) {
        for (int64_t i = 0; i < shape_count(&op_input(node, 1)->shape); i++, dy += length) {
            const int64_t index = tensor_get_integer(op_input(node, 1), i);
            if (index < -size || index >= size) {
                return false;
            }
            for (int64_t k = 0; k < length; k++) {
                dx[(index + size) % size * length + k] += dy[k];
            }
        }
    }
    return true;
}

const op_def op_gather_gradient = SPREADING_GRADIENT("GatherGradient", 2, gather_gradient_forward);

/* Spreads the part of dy under one index of each earlier axis. */
static void spread(const resize_mapping *mapping, int axis, const float *dy, float share,
                   float *dx) {
    if (axis == mapping->input.rank) {
        *dx += share * *dy;
        return;
    }
    const int64_t step = shape_product(&mapping->input, axis + 1, mapping->input.rank);
    const int64_t dy_step = shape_product(&mapping->output, axis + 1, mapping->output.rank);
    for (int64_t i = 0; i < mapping->output.dims[axis]; i++) {
        const resize_span taps = resize_span_of(mapping, axis, i);
        for (int64_t k = 0; k < taps.count; k++) {
            spread(mapping, axis + 1, dy + i * dy_step,
                   share * (float)resize_weight(mapping, axis, &taps, k),
                   dx + (taps.first + k) * step);
        }
    }
}

static bool resize_gradient_forward(const graph_node *node) {
    const resize_mapping mapping = resize_mapping_of(node);
    op_clear_output(node);
    spread(&mapping, 0, op_floats(node, GRADIENT_INPUT), 1, op_output(node)->data);
    return true;
}

const op_def op_resize_gradient = SPREADING_GRADIENT("ResizeGradient", 1, resize_gradient_forward);

static int rank_of(const graph_node *node) {
    return op_output(node)->shape.rank;
}

/* A Concat or a Split. */
typedef struct joint {
    graph_value *whole;
    graph_value *const *parts;
    size_t count;
    int axis;
} joint;

static joint joint_of(const graph_node *node) {
    const int axis = op_axis(node, 0, rank_of(node));
    return node->op == &op_concat
               ? (joint){node->outputs[0], node->inputs, node->input_count, axis}
               : (joint){node->inputs[0], node->outputs, node->output_count, axis};
}

static void concat_append_gradient(gradient_builder *builder, const graph_node *node) {
    const joint join = joint_of(node);
    int64_t end = 0;
    for (size_t i = 0; i < join.count; i++) {
        graph_value *starts = gradient_list(builder, SHAPE(end));
        end += join.parts[i]->tensor.shape.dims[join.axis];
        gradient_add_node(builder, join.parts[i], &op_slice,
                          INPUTS(builder->dy, starts, gradient_list(builder, SHAPE(end)),
                                 gradient_list(builder, SHAPE(join.axis))));
    }
}

static void split_append_gradient(gradient_builder *builder, const graph_node *node) {
    graph *network = builder->network;
    const joint join = joint_of(node);
    graph_value *joined = gradient_apply(builder, join.whole, &op_concat, NULL, 0);
    node_set_int(network, value_producer(joined), "axis", join.axis);
    for (size_t i = 0; i < join.count; i++) {
        graph_value *term = gradient_of(builder, join.parts[i]);
        if (term == NULL) {
            term = graph_add_constant(network, "gradient.zeros", PARE_FLOAT32,
                                      join.parts[i]->tensor.shape, NULL);
        }
        node_set_input(network, value_producer(joined), i, term);
    }
    gradient_add(builder, join.whole, joined);
}

static void joint_link_channels(channel_links *links, const graph_node *node) {
    const joint join = joint_of(node);
    int64_t offset = 0;
    for (size_t i = 0; i < join.count; i++) {
        for (int axis = 0; axis < rank_of(node); axis++) {
            channels_add_tie(links, (channel_tie){.part = {join.parts[i], axis},
                                                  .whole = {join.whole, axis},
                                                  .offset = axis == join.axis ? offset : 0,
                                                  .repeat = 1});
        }
        if (node->op == &op_split) {
            channels_count_whole(links, node, 1, (int64_t)i,
                                 (channel_axis){join.parts[i], join.axis});
        }
        offset += join.parts[i]->tensor.shape.dims[join.axis];
    }
}

static axis_route concat_route_axis(const graph_node *node, size_t input, int axis) {
    axis_route route = {.axis = axis};
    for (size_t i = 0; i < input && joint_of(node).axis == axis; i++) {
        route.offset += op_input(node, i)->shape.dims[axis];
    }
    return route;
}

/* For Slice, Gather and Resize. */
static void spreading_append_gradient(gradient_builder *builder, const graph_node *node) {
    graph_node *gradient = gradient_add_node(builder, node->inputs[0], rules_of(node)->gradient_op,
                                             node->inputs, node->input_count);
    node_set_input(builder->network, gradient, GRADIENT_INPUT, builder->dy);
    node_copy_attributes(builder->network, gradient, node);
}

static void pin_both_sides(channel_links *links, const graph_node *node, int axis) {
    channels_pin_axes(links, node, node->inputs[0], axis, axis + 1);
    channels_pin_axes(links, node, node->outputs[0], axis, axis + 1);
}

static void slice_link_channels(channel_links *links, const graph_node *node) {
    slice_region region = {0};
    slice_read(node, &region, NULL);
    for (int axis = 0; axis < rank_of(node); axis++) {
        if (region.steps[axis] != 1) {
            pin_both_sides(links, node, axis);
            continue;
        }
        channels_add_tie(links, (channel_tie){.part = {node->outputs[0], axis},
                                              .whole = {node->inputs[0], axis},
                                              .offset = region.starts[axis],
                                              .repeat = 1});
    }
    for (int64_t i = 0; i < shape_count(&op_input(node, 1)->shape); i++) {
        const int64_t listed =
            op_input(node, 3) == NULL ? i : tensor_get_integer(op_input(node, 3), i);
        const int axis = (int)(listed + rank_of(node)) % rank_of(node);
        for (size_t side = 0; side < 2 && region.steps[axis] == 1; side++) {
            channels_add_count(links, (channel_count){.node = node,
                                                      .input = 1 + side,
                                                      .entry = i,
                                                      .place = {node->inputs[0], axis},
                                                      .end = region.starts[axis] +
                                                             (side ? region.sizes.dims[axis] : 0)});
        }
    }
}

static bool resizes_a_crop(const graph_node *node) {
    return strcmp(node_text(node, "coordinate_transformation_mode", ""), "tf_crop_and_resize") == 0;
}

/* It overshoots, so the output can leave the input's range. */
static bool resizes_cubically(const graph_node *node) {
    return strcmp(node_text(node, "mode", ""), "cubic") == 0;
}

static bool resizes_to_nearest(const graph_node *node) {
    return strcmp(node_text(node, "mode", "nearest"), "nearest") == 0;
}

static void resize_link_channels(channel_links *links, const graph_node *node) {
    const resize_mapping mapping = resize_mapping_of(node);
    const int64_t *axes;
    const size_t axis_count = node_ints(node, "axes", &axes);
    const int64_t size_count =
        op_input(node, 3) == NULL ? 0 : shape_count(&op_input(node, 3)->shape);
    for (int axis = 0; axis < rank_of(node); axis++) {
        if (mapping.scales[axis] == 1 && resize_keeps_axis(&mapping, axis)) {
            channels_tie(links, node->inputs[0], axis, node->outputs[0], axis);
        } else {
            pin_both_sides(links, node, axis);
        }
    }
    for (int64_t i = 0; i < size_count; i++) {
        const int axis = (int)((axis_count == 0 ? i : axes[i]) + rank_of(node)) % rank_of(node);
        channels_count_whole(links, node, 3, i, (channel_axis){node->outputs[0], axis});
    }
}

static void transpose_append_gradient(gradient_builder *builder, const graph_node *node) {
    int64_t inverse[RANK_LIMIT];
    for (int axis = 0; axis < rank_of(node); axis++) {
        inverse[transpose_source_axis(node, axis)] = axis;
    }
    node_set_ints(builder->network,
                  gradient_add_node(builder, node->inputs[0], &op_transpose, INPUTS(builder->dy)),
                  "perm", inverse, (size_t)rank_of(node));
}

static void transpose_link_channels(channel_links *links, const graph_node *node) {
    for (int axis = 0; axis < rank_of(node); axis++) {
        channels_tie(links, node->inputs[0], transpose_source_axis(node, axis), node->outputs[0],
                     axis);
    }
}

static axis_route transpose_route_axis(const graph_node *node, size_t input, int axis) {
    (void)input;
    axis_route route = {.axis = NO_AXIS};
    for (int other = 0; other < rank_of(node); other++) {
        route.axis = transpose_source_axis(node, other) == axis ? other : route.axis;
    }
    return route;
}

/* The modes that reflect or repeat the input count too. */
static bool pads_with_zeros(const graph_node *node) {
    const graph_value *fill = node_input(node, 2);
    return fill == NULL || (value_is_constant(fill) && shape_count(&fill->tensor.shape) > 0 &&
                            tensor_get(&fill->tensor, 0) == 0);
}

/* Padding by the opposite amounts undoes it. */
static void pad_append_gradient(gradient_builder *builder, const graph_node *node) {
    if (strcmp(node_text(node, "mode", "constant"), "constant") != 0) {
        builder->refusal = "it does not pad with a constant";
        return;
    }
    const tensor *pads = op_input(node, 1);
    graph_value *opposite =
        graph_add_constant(builder->network, "gradient.pads", PARE_INT64, pads->shape, NULL);
    for (int64_t i = 0; opposite != NULL && i < shape_count(&pads->shape); i++) {
        tensor_set_integer(&opposite->tensor, i, -tensor_get_integer(pads, i));
    }
    gradient_add_node(builder, node->inputs[0], &op_pad,
                      INPUTS(builder->dy, opposite, NULL, node_input(node, 3)));
}

static void pad_link_channels(channel_links *links, const graph_node *node) {
    pad_amounts amounts = {{0}, {0}};
    pad_read(node, &amounts, NULL);
    for (int axis = 0; axis < rank_of(node); axis++) {
        if (amounts.before[axis] == 0 && amounts.after[axis] == 0) {
            channels_tie(links, node->inputs[0], axis, node->outputs[0], axis);
        } else {
            pin_both_sides(links, node, axis);
        }
    }
}

/* Negative amounts crop, so an axis may keep its length and still be shifted. */
static axis_route pad_route_axis(const graph_node *node, size_t input, int axis) {
    pad_amounts amounts = {{0}, {0}};
    pad_read(node, &amounts, NULL);
    const bool keeps_length = input == 0 && amounts.before[axis] + amounts.after[axis] == 0;
    return (axis_route){keeps_length ? axis : NO_AXIS, amounts.before[axis]};
}

static void expand_append_gradient(gradient_builder *builder, const graph_node *node) {
    gradient_add_broadcast(builder, node, node->inputs[0], builder->dy);
}

static void expand_link_channels(channel_links *links, const graph_node *node) {
    channels_tie_broadcast(links, node, node->inputs[0]);
    const int count = (int)shape_count(&op_input(node, 1)->shape);
    for (int i = 0; i < count; i++) {
        if (tensor_get_integer(op_input(node, 1), i) > 1) {
            channels_count_whole(links, node, 1, i,
                                 (channel_axis){node->outputs[0], rank_of(node) - count + i});
        }
    }
}

/* Each undoes the other; but SpaceToDepth has no form with the channels first. */
static void blocks_append_gradient(gradient_builder *builder, const graph_node *node) {
    graph_value *x = node->inputs[0];
    const int64_t side = node_int(node, "blocksize", 1);
    if (strcmp(node_text(node, "mode", "DCR"), "CRD") != 0) {
        node_set_int(
            builder->network,
            gradient_add_node(builder, x, rules_of(node)->gradient_op, INPUTS(builder->dy)),
            "blocksize", side);
        return;
    }
    const int64_t *dims = x->tensor.shape.dims;
    graph_value *blocks =
        gradient_reshape(builder, x, builder->dy,
                         SHAPE(dims[0], dims[1] / side / side, dims[2], side, dims[3], side));
    blocks = gradient_apply(builder, x, &op_transpose, INPUTS(blocks));
    node_set_ints(builder->network, value_producer(blocks), "perm", (int64_t[]){0, 1, 3, 5, 2, 4},
                  6);
    gradient_add(builder, x, gradient_reshape(builder, x, blocks, x->tensor.shape));
}

/* An axis that is sliced may keep its length and yet be reversed. */
static axis_route slice_route_axis(const graph_node *node, size_t input, int axis) {
    const tensor *steps = op_input(node, 4);
    bool is_kept =
        input == 0 && op_input(node, 0)->shape.dims[axis] == op_output(node)->shape.dims[axis];
    for (int64_t i = 0; steps != NULL && i < shape_count(&steps->shape) && is_kept; i++) {
        is_kept = steps->data != NULL && tensor_get(steps, i) > 0;
    }
    return (axis_route){.axis = is_kept ? axis : NO_AXIS};
}

#define KEEPS_RANGE .quant_rule = QUANT_KEEP_RANGE, .sign_rule = SIGN_KEPT
#define PAD_RULES .link_channels = pad_link_channels, .route_axis = pad_route_axis
#define RESIZE_RULES                                                                               \
    .gradient_op = &op_resize_gradient, .link_channels = resize_link_channels,                     \
    .scale_rule = SCALE_PASSES

const op_rules movement_rules[] = {
    {&op_concat, concat_append_gradient, .link_channels = joint_link_channels,
     .route_axis = concat_route_axis, .quant_rule = QUANT_OWN_RANGE, .scale_rule = SCALE_PASSES,
     .sign_rule = SIGN_KEPT, .move_rule = MOVE_JOINS},
    {&op_split, split_append_gradient, .link_channels = joint_link_channels, KEEPS_RANGE,
     .scale_rule = SCALE_PASSES, .move_rule = MOVE_PICKS},
    {&op_slice, spreading_append_gradient, .route_axis = slice_route_axis,
     .gradient_op = &op_slice_gradient, .link_channels = slice_link_channels, KEEPS_RANGE,
     .scale_rule = SCALE_PASSES, .move_rule = MOVE_PICKS},
    {&op_gather, spreading_append_gradient, .gradient_op = &op_gather_gradient,
     .move_rule = MOVE_PICKS},
    {&op_resize, .applies = resizes_a_crop, .link_channels = resize_link_channels},
    {&op_resize, spreading_append_gradient, RESIZE_RULES, .applies = resizes_cubically},
    {&op_resize, spreading_append_gradient, RESIZE_RULES, KEEPS_RANGE,
     .applies = resizes_to_nearest, .move_rule = MOVE_PICKS},
    {&op_resize, spreading_append_gradient, RESIZE_RULES, KEEPS_RANGE},
    {&op_transpose, transpose_append_gradient, .link_channels = transpose_link_channels,
     .route_axis = transpose_route_axis, KEEPS_RANGE, .scale_rule = SCALE_PASSES,
     .move_rule = MOVE_PICKS},
    {&op_pad, pad_append_gradient, PAD_RULES, .applies = pads_with_zeros,
     .quant_rule = QUANT_KEEP_RANGE, .scale_rule = SCALE_PASSES, .move_rule = MOVE_PADS},
    {&op_pad, pad_append_gradient, PAD_RULES},
    {&op_expand, expand_append_gradient, .link_channels = expand_link_channels,
     .move_rule = MOVE_PICKS},
    {&op_tile, .move_rule = MOVE_PICKS},
    {&op_space_to_depth, blocks_append_gradient, .gradient_op = &op_depth_to_space, KEEPS_RANGE,
     .move_rule = MOVE_PICKS},
    {&op_depth_to_space, blocks_append_gradient, .gradient_op = &op_space_to_depth, KEEPS_RANGE,
     .move_rule = MOVE_PICKS},
    {0},
};
