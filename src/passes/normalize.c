/* One walk over an imported graph, which rewrites each node and then infers it, so that the next
 * one's rewrite knows its inputs.
 *
 * The inference is at typical sizes, and may fail: the model may need other sizes, or the node may
 * lie in a branch that is not taken. A rewrite may fail for those reasons too. So a failure counts
 * only at the end, if a node is left that needed rewriting and that an output depends on. */
#include "passes/normalize.h"

#include "graph/edit.h"
#include "ops/infer.h"
#include "passes/half.h"
#include "passes/import/expansion.h"
#include "passes/line_windows.h"
#include "passes/low_bit_onnx.h"
#include "passes/node_forms.h"

#include <string.h>

/* For a dynamic axis that is neither the batch nor an image's. */
#define TYPICAL_LENGTH 64

/* For a length that depends on the data. Unlike 0 and 1, it is special to no operator. */
#define TYPICAL_FOUND_COUNT 2

typedef struct import_walk {
    graph *network;
    int opset;
    bool has_dynamic_sizes;
    bool has_lines; /* A one-dimensional window has been met. */
    size_t listed_count;
} import_walk;

/* Optimum declares even the channels of an image as dynamic. The first layer's filters fix them. */
static void fix_channels(graph_value *input) {
    const graph_value *image = input;
    while (image->consumer_count == 1 && image->consumers[0]->op == &op_cast &&
           image->consumers[0]->output_count == 1) {
        image = image->consumers[0]->outputs[0];
    }
    for (size_t i = 0; i < image->consumer_count && input->declared.rank == 4; i++) {
        const graph_node *layer = image->consumers[i];
        const graph_value *filters = node_input(layer, 1);
        if ((layer->op == &op_conv || strcmp(layer->op->name, "FusedConv") == 0) &&
            layer->inputs[0] == image && value_is_constant(filters) &&
            filters->tensor.shape.rank == 4 && conv_groups(layer) == 1 &&
            input->declared.dims[1] == DIM_DYNAMIC) {
            input->declared.dims[1] = filters->tensor.shape.dims[1];
            input->dim_names[1] = NULL;
        }
    }
}

static void forget_inference(graph *network) {
    for (size_t i = 0; i < network->value_count; i++) {
        graph_value *value = network->values[i];
        value->is_fixed = false;
        if (value->kind == VALUE_COMPUTED) {
            value_drop_data(value);
            value->tensor = (tensor){0};
        } else if (value->kind == VALUE_INPUT) {
            value->tensor.shape = value->declared;
        }
    }
}

static pare_status bind_typical_sizes(import_walk *walk, int64_t height, int64_t width,
                                      pare_error *error) {
    graph *network = walk->network;
    forget_inference(network);
    for (size_t i = 0; i < network->input_count; i++) {
        shape *dims = &network->inputs[i]->tensor.shape;
        const bool is_channels_last = dims->rank == 4 && dims->dims[3] != DIM_DYNAMIC;
        walk->has_dynamic_sizes |= shape_check(dims, NULL) != PARE_OK;
        if (network->inputs[i] == graph_pixel_mask(network)) {
            *dims = pixel_mask_shape(network->inputs[i], &network->inputs[0]->tensor.shape);
        }
        for (int axis = 0; axis < dims->rank; axis++) {
            if (dims->dims[axis] != DIM_DYNAMIC) {
                continue;
            }
            const int64_t side = axis == (is_channels_last ? 1 : 2) ? height : width;
            dims->dims[axis] = axis == 0 ? 1 : dims->rank == 4 ? side : TYPICAL_LENGTH;
        }
        const pare_status status = shape_check(dims, error);
        if (status != PARE_OK) {
            return error_prepend(error, status, "input '%s'", network->inputs[i]->name);
        }
    }
    return PARE_OK;
}

/* Leaves the outputs without types if it fails. Marks as fixed what no dynamic size can change. */
static pare_status infer_if_possible(import_walk *walk, graph_node *node) {
    const pare_status status = node_infer(node, NULL);
    if (status == PARE_OK && node->op->has_varying_length) {
        shape *dims = &op_output(node)->shape;
        const int axis = node->op == &op_non_zero ? 1 : op_axis(node, 0, dims->rank);
        int64_t *bound = &dims->dims[CLAMP(axis, 0, RANK_LIMIT - 1)];
        *bound = MIN(*bound, TYPICAL_FOUND_COUNT);
        walk->has_dynamic_sizes = true;
    }
    bool is_fixed = true;
    for (size_t i = 0; i < node->input_count && walk->has_dynamic_sizes; i++) {
        is_fixed &= node->inputs[i] == NULL || value_is_settled(node->inputs[i]);
    }
    for (size_t i = 0; i < node->output_count; i++) {
        graph_value *output = node->outputs[i];
        output->is_fixed = is_fixed;
        if (status != PARE_OK) {
            value_drop_data(output);
            output->tensor = (tensor){0};
        }
    }
    return status;
}

static pare_status expand(import_walk *walk, graph_node *node, pare_error *error) {
    expansion work = {.network = walk->network,
                      .node = node,
                      .listed_count = &walk->listed_count,
                      .error = error};
    return expansion_run(&work);
}

/* Rewrites the node in place, or removes it and appends others. */
static pare_status rewrite(import_walk *walk, graph_node *node, pare_error *error) {
    graph *network = walk->network;
    if (walk->opset < 13) {
        node_upgrade_softmax(network, node);
    }
    if (node->is_removed) {
        return PARE_OK;
    }
    if (op_is_import_only(node->op)) {
        const pare_status status = expand(walk, node, error);
        return status == PARE_OUT_OF_MEMORY ? status : PARE_OK;
    }
    TRY(node_upgrade(network, node, walk->opset, error));
    if (node_is_line_window(node) || (walk->has_lines && node_follows_line_windows(node))) {
        walk->has_lines = true;
        node_widen_line(network, node);
    } else {
        node_flatten_volume_pool(network, node);
    }
    return PARE_OK;
}

static pare_status visit(import_walk *walk, graph_node *node, pare_error *error);

static pare_status visit_range(import_walk *walk, size_t first, size_t end, pare_error *error) {
    for (size_t i = first; i < end; i++) {
        TRY(visit(walk, walk->network->nodes[i], error));
    }
    return PARE_OK;
}

/* The nodes that replace it are visited at once, as later ones read them. */
static pare_status visit(import_walk *walk, graph_node *node, pare_error *error) {
    graph *network = walk->network;
    const size_t first_new = network->node_count;
    TRY(rewrite(walk, node, error));
    TRY(graph_check(network, error));
    TRY(graph_check_node_count(network->node_count, error));
    if (node->is_removed) {
        return visit_range(walk, first_new, network->node_count, error);
    }
    const bool is_out_of_memory =
        !op_is_import_only(node->op) && infer_if_possible(walk, node) == PARE_OUT_OF_MEMORY;
    return is_out_of_memory ? error_out_of_memory(error) : PARE_OK;
}

/* Fails for the first node that could not be expanded. If that was for lack of its inputs' shapes,
 * the cause is the first node that could not be inferred. */
static pare_status report_leftover(import_walk *walk, pare_error *error) {
    const graph *network = walk->network;
    graph_node *uninferred = NULL;
    graph_node *leftover = NULL;
    for (size_t i = 0; i < network->node_count; i++) {
        graph_node *node = network->nodes[i];
        if (op_is_import_only(node->op)) {
            leftover = node;
            /* A sequence is left over because of what reads it. */
            if (strcmp(node->op->name, "SequenceConstruct") != 0) {
                break;
            }
        } else if (uninferred == NULL && !value_is_inferred(node->outputs[0])) {
            uninferred = node;
        }
    }
    if (leftover == NULL) {
        return PARE_OK;
    }
    if (uninferred != NULL && expansion_require_shapes(&(expansion){.node = leftover}) != PARE_OK) {
        TRY(node_infer(uninferred, error));
    }
    TRY(expand(walk, leftover, error));
    return error_set(error, PARE_UNSUPPORTED, "%s node '%s' is not in a supported form",
                     leftover->op->name, leftover->name);
}

static pare_status walk_graph(graph *network, int opset, int64_t height, int64_t width,
                              pare_error *error) {
    import_walk walk = {.network = network, .opset = opset};
    TRY(bind_typical_sizes(&walk, height, width, error));
    TRY(visit_range(&walk, 0, network->node_count, error));
    TRY(graph_tidy(network, error));
    TRY(report_leftover(&walk, error));
    forget_inference(network);
    return PARE_OK;
}

static bool may_need_other_sides(const graph *network) {
    bool has_dynamic_side = false;
    for (size_t i = 0; i < network->input_count; i++) {
        const shape *dims = &network->inputs[i]->declared;
        has_dynamic_side |= dims->rank == 4 && dims->dims[2] == DIM_DYNAMIC;
    }
    for (size_t i = 0; i < network->node_count && has_dynamic_side; i++) {
        if (op_is_import_only(network->nodes[i]->op)) {
            return true;
        }
    }
    return false;
}

/* A transformer's file often declares dynamic sides, though its position embeddings fit only one
 * size. This tries the usual ones on copies, and leaves the sides as they are if none works. */
static pare_status choose_sides(const graph *network, int opset, int64_t *height, int64_t *width,
                                pare_error *error) {
    static const int64_t sides[] = {0, 224, 256, 384, 512, 640, 336, 448, 518, 768, 1024, 64, 32};
    for (size_t i = 0; i < ARRAY_COUNT(sides); i++) {
        const int64_t tried[] = {i == 0 ? *height : sides[i], i == 0 ? *width : sides[i]};
        graph *copy;
        TRY(graph_clone(network, CLONE_SHARE_CONSTANTS, &copy, error));
        const pare_status status = walk_graph(copy, opset, tried[0], tried[1], NULL);
        graph_free(copy);
        if (status == PARE_OUT_OF_MEMORY) {
            return error_out_of_memory(error);
        }
        if (status == PARE_OK) {
            *height = tried[0];
            *width = tried[1];
            break;
        }
    }
    return PARE_OK;
}

pare_status pass_normalize(model *subject, int opset, pare_error *error) {
    graph *network = subject->graph;
    if (opset < OLDEST_OPSET || opset > NEWEST_OPSET) {
        return error_set(error, PARE_UNSUPPORTED, "it uses opset %d; pare reads %d to %d", opset,
                         OLDEST_OPSET, NEWEST_OPSET);
    }
    TRY(graph_tidy(network, error));
    pass_widen_halves(network);
    TRY(graph_tidy(network, error));
    for (size_t i = 0; i < network->input_count; i++) {
        fix_channels(network->inputs[i]);
    }
    int64_t height = model_typical_side(subject->preprocess.height);
    int64_t width = model_typical_side(subject->preprocess.width);
    if (may_need_other_sides(network)) {
        TRY(choose_sides(network, opset, &height, &width, error));
    }
    TRY(walk_graph(network, opset, height, width, error));
    pass_recognize_low_bit(network);
    return graph_tidy(network, error);
}
