/* Finds how large each tensor of bytes can be. A narrow one, which a Clip keeps below 255, stays so
 * through all that only moves or picks its elements, and lets the kernels take shorter ways. */
#include "compiler/lower.h"

#include "fuse/chain.h"
#include "graph/edit.h"
#include "graph/rules.h"
#include "ops/op.h"

/* `tops` has, by value index, the largest byte of the node's inputs. */
static int32_t top_of_outputs(const graph_node *node, const uint8_t *tops) {
    int32_t least;
    int32_t most;
    if (byte_clip_bounds(node, &least, &most)) {
        return CLAMP((int32_t)tops[node->inputs[0]->index], least, most);
    }
    const size_t count = node->op == &op_concat ? node->input_count : node_only_moves(node);
    int32_t top = count == 0 ? UINT8_MAX : 0;
    for (size_t i = 0; i < count; i++) {
        top = MAX(top, tops[node->inputs[i]->index]);
    }
    if (rules_of(node)->move_rule == MOVE_PADS) {
        const graph_value *filling = node_input(node, 2);
        top = tops[node->inputs[0]->index];
        if (filling != NULL) {
            top = MAX(top, tops[filling->index]);
        }
    }
    return top;
}

static uint8_t top_of_source(const graph_value *value) {
    const bool is_one_byte = value_is_constant(value) && value->tensor.type == PARE_UINT8 &&
                             shape_count(&value->tensor.shape) == 1;
    return is_one_byte ? (uint8_t)tensor_get_byte(&value->tensor, 0) : UINT8_MAX;
}

static bool is_idle_clip(const graph_node *node, const uint8_t *tops) {
    int32_t least;
    int32_t most;
    return byte_clip_bounds(node, &least, &most) && least == 0 &&
           tops[node->inputs[0]->index] <= most && !node->outputs[0]->is_output;
}

pare_status lower_byte_tops(graph *network, pare_error *error) {
    uint8_t *tops = arena_allocate(&network->memory, network->value_count + 1, 1);
    TRY(graph_check(network, error));
    for (size_t i = 0; i < network->value_count; i++) {
        tops[i] = top_of_source(network->values[i]);
    }
    for (size_t i = 0; i < network->node_count; i++) {
        graph_node *node = network->nodes[i];
        if (node->op == &op_dequantize_linear) {
            /* A file's own attribute of this name would be taken at its word. */
            node_remove_attribute(node, TOP_ATTRIBUTE);
            if (node->inputs[0]->producer != NULL && tops[node->inputs[0]->index] < UINT8_MAX) {
                node_set_int(network, node, TOP_ATTRIBUTE, tops[node->inputs[0]->index]);
            }
        } else if (is_idle_clip(node, tops)) {
            graph_bypass_node(network, node, node->inputs[0]);
        } else if (op_output(node)->type == PARE_UINT8) {
            for (size_t k = 0; k < node->output_count; k++) {
                tops[node->outputs[k]->index] = (uint8_t)top_of_outputs(node, tops);
            }
        }
    }
    return graph_refresh(network, error);
}
