/* Rewrites the forms that operators have in other opsets, by ONNX's change log of each. */
#include "passes/node_forms.h"

#include "graph/edit.h"
#include "ops/infer.h"
#include "ops/op.h"

#include <string.h>

/* Attributes that became inputs. So did the axes of every reduction. */
static const struct {
    const op_def *op;
    const char *name;
    size_t input;
} moved_attributes[] = {
    {&op_clip, "min", 1},     {&op_clip, "max", 2},       {&op_dropout, "ratio", 1},
    {&op_squeeze, "axes", 1}, {&op_unsqueeze, "axes", 1}, {&op_pad, "pads", 1},
    {&op_pad, "value", 2},    {&op_resize, "scales", 1},  {&op_slice, "starts", 1},
    {&op_slice, "ends", 2},   {&op_slice, "axes", 3},     {&op_split, "split", 1},
    {&op_top_k, "k", 1},
};

/* Attributes that the canonical opset lacks. Those that matter only to 8-bit floats go whatever
 * their value; the others go when they have the value that means nothing. */
static const struct {
    const op_def *op;
    const char *name;
    bool always_idle;
    int64_t idle_value;
} foreign_attributes[] = {
    {&op_batch_normalization, "spatial", false, 1},
    {&op_cast, "round_mode", true, 0},
    {&op_cast, "saturate", true, 0},
    {&op_dequantize_linear, "block_size", false, 0},
    {&op_dequantize_linear, "output_dtype", false, 0},
    {&op_quantize_linear, "block_size", false, 0},
    {&op_quantize_linear, "output_dtype", false, 0},
    {&op_quantize_linear, "precision", false, 0},
    {&op_quantize_linear, "saturate", true, 0},
};

static void move_attribute(graph *network, graph_node *node, const char *name, size_t input) {
    const attribute *old = node_attribute(node, name);
    if (old == NULL) {
        return;
    }
    if (shape_count(&old->value.shape) > 0) {
        const char *full_name = arena_format(&network->memory, "%s.%s", node->name, name);
        node_set_input(network, node, input,
                       graph_add_constant(network, full_name, old->value.type,
                                          node->op == &op_top_k ? SHAPE(1) : old->value.shape,
                                          old->value.data));
    }
    node_remove_attribute(node, name);
}

static void move_attributes(graph *network, graph_node *node) {
    for (size_t i = 0; i < ARRAY_COUNT(moved_attributes); i++) {
        if (node->op == moved_attributes[i].op) {
            move_attribute(network, node, moved_attributes[i].name, moved_attributes[i].input);
        }
    }
    if (node->op->is_reduction) {
        move_attribute(network, node, "axes", 1);
    }
}

/* From opset 21 on, an attribute may name the integers' type in place of a zero point. Floats are
 * float32 here, whichever type the attributes ask for. */
static void spell_out_types(graph *network, graph_node *node) {
    const char *float_setting = node->op == &op_quantize_linear ? "precision" : "output_dtype";
    const int64_t float_type = node_int(node, float_setting, 0);
    if (float_type == PARE_FLOAT32 || float_type == PARE_FLOAT16) {
        node_remove_attribute(node, float_setting);
    }
    const int64_t type = node->op == &op_quantize_linear ? node_int(node, "output_dtype", 0) : 0;
    const tensor *scale = op_input(node, 1);
    if (type < PARE_UINT8 || type > PARE_INT16 || scale == NULL ||
        (scale->data == NULL &&
         (scale->type == PARE_UNDEFINED || shape_count(&scale->shape) != 1))) {
        return;
    }
    if (node_input(node, 2) == NULL) {
        const char *name = arena_format(&network->memory, "%s.zero_point", node->name);
        node_set_input(network, node, 2,
                       graph_add_constant(network, name, (pare_type)type, scale->shape, NULL));
    }
    node_remove_attribute(node, "output_dtype");
}

/* Until opset 10, Resize and Upsample had the scales as their second input, and one way to sample.
 */
static void upgrade_resize(graph *network, graph_node *node) {
    graph_value *scales = node_input(node, 1);
    bool shrinks = false;
    for (int64_t i = 0; value_is_constant(scales) && i < shape_count(&scales->tensor.shape); i++) {
        shrinks |= tensor_get(&scales->tensor, i) < 1;
    }
    node_set_input(network, node, 2, scales);
    node_set_input(network, node, 1, NULL);
    node_set_text(network, node, "coordinate_transformation_mode", "asymmetric");
    node_set_text(network, node, "nearest_mode", shrinks ? "ceil" : "floor");
}

/* NFNet and BiT standardize their filters with a BatchNormalization in training mode, on a batch of
 * one whose channels are the filters. That is an InstanceNormalization. Before opset 14, further
 * outputs were what marked training mode. */
static void recognize_weight_standardization(graph_node *node) {
    const graph_value *filters = node_input(node, 0);
    const graph_node *view = value_producer(filters);
    const graph_value *stored = view != NULL && view->op->is_view ? node_input(view, 0) : filters;
    const bool trains = node_int(node, "training_mode", node->output_count > 1) != 0;
    if (trains && value_is_constant(stored) && node->input_count == 5 &&
        filters->tensor.shape.rank == 3 && filters->tensor.shape.dims[0] == 1) {
        node->op = &op_instance_normalization;
        node->input_count = 3;
        node_remove_attribute(node, "training_mode");
        node_remove_attribute(node, "momentum");
    }
}

static pare_status drop_foreign_attributes(graph_node *node, pare_error *error) {
    for (size_t i = 0; i < ARRAY_COUNT(foreign_attributes); i++) {
        const char *name = foreign_attributes[i].name;
        int64_t idle = foreign_attributes[i].idle_value;
        if (node->op != foreign_attributes[i].op) {
            continue;
        }
        if (!foreign_attributes[i].always_idle && node_int(node, name, idle) != idle) {
            return error_set(error, PARE_UNSUPPORTED, "%s node '%s': '%s' is not supported",
                             node->op->name, node->name, name);
        }
        node_remove_attribute(node, name);
    }
    return PARE_OK;
}

/* Exporters name optional outputs, such as a dropout mask, that nothing reads. */
static void drop_unread_outputs(graph_node *node) {
    size_t needed = node->op == &op_dropout ? 1 : MAX(node->op->output_limit, 1);
    while (node->output_count > needed) {
        graph_value *last = node->outputs[node->output_count - 1];
        if (last->consumer_count > 0 || last->is_output) {
            return;
        }
        last->producer = NULL;
        node->output_count--;
    }
}

/* PyTorch stores equal weights once and copies them with Identity; each must train by itself. */
static pare_status make_constant(graph *network, graph_node *node, pare_error *error) {
    bool copies_constant = node->op == &op_identity && value_is_constant(node_input(node, 0));
    if (node->op != &op_constant && !copies_constant) {
        return PARE_OK;
    }
    TRY(node_infer(node, error));
    const tensor *content = copies_constant ? &node->inputs[0]->tensor : &node->attributes[0].value;
    graph_set_constant(network, node->outputs[0], content->type, content->shape, content->data);
    node->is_removed = true;
    return graph_check(network, error);
}

pare_status node_upgrade(graph *network, graph_node *node, int opset, pare_error *error) {
    move_attributes(network, node);
    if (node->op == &op_resize && opset <= 10) {
        upgrade_resize(network, node);
    }
    if (node->op == &op_split && node_input(node, 1) == NULL) {
        node_set_int(network, node, "num_outputs", (int64_t)node->output_count);
    }
    if (node->op == &op_quantize_linear || node->op == &op_dequantize_linear) {
        spell_out_types(network, node);
    }
    if (opset < 16 && node->op == &op_roi_align) {
        node_set_text(network, node, "coordinate_transformation_mode", "output_half_pixel");
    }
    if (node->op == &op_batch_normalization) {
        recognize_weight_standardization(node);
    }
    drop_unread_outputs(node);
    if (node->op == &op_max_pool && node->output_count == 2) {
        node->op = &op_max_pool_with_indices;
    }
    TRY(drop_foreign_attributes(node, error));
    return make_constant(network, node, error);
}

void node_upgrade_softmax(graph *network, graph_node *node) {
    const char *name = node->op->name;
    graph_value *input = node_input(node, 0);
    if ((node->op != &op_softmax && node->op != &op_log_softmax && strcmp(name, "Hardmax") != 0) ||
        input == NULL || node->output_count != 1) {
        return;
    }
    const int64_t axis = node_int(node, "axis", 1);
    if (axis == -1 || axis == input->tensor.shape.rank - 1) {
        node_set_int(network, node, "axis", -1);
        return;
    }
    graph_value *flat = graph_apply(network, &op_flatten, node->name, INPUTS(input));
    node_set_int(network, value_producer(flat), "axis", axis);
    graph_value *result = graph_apply(network, node->op, node->name, INPUTS(flat));
    node_set_int(network, value_producer(result), "axis", -1);
    graph_value *dims = graph_apply(network, &op_shape, node->name, INPUTS(input));
    node_add_output(network, graph_add_node(network, &op_reshape, node->name, INPUTS(result, dims)),
                    node->outputs[0]);
    node->is_removed = true;
}
