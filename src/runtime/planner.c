/* Covers a graph with layers, last node first, and then plans them in order. */
#include "runtime/planner.h"

#include "ops/infer.h"
#include "ops/op.h"
#include "runtime/layers/layers.h"
#include "runtime/plan_memory.h"
#include "runtime/strips.h"

/* The first that matches is taken. A node that none matches runs on its reference code. An emitted
 * library has zeros in place of the types that it leaves out. */
static const layer_type *const layer_types[] = {
    &binary_layer, &levels_layer,     &convolution_layer,   &pool_layer,    &global_average_layer,
    &table_layer,  &arithmetic_layer, &shuffle_layer,       &view_layer,    &copy_layer,
    &matmul_layer, &softmax_layer,    &normalization_layer, &dynamic_layer,
};

const char *context_layer_name(size_t index) {
    return index < ARRAY_COUNT(layer_types) ? layer_types[index]->name : NULL;
}

static void plan_reference(plan *work, const graph_node *node) {
    for (size_t i = 0; i < node->input_count; i++) {
        if (node->inputs[i] != NULL && !node->op->reads_only_shapes) {
            plan_read(work, node->inputs[i], LAYOUT_PLAIN);
        }
    }
    for (size_t i = 0; i < node->output_count; i++) {
        plan_write(work, node->outputs[i], LAYOUT_PLAIN);
    }
    int64_t macs = node->op->count_macs == NULL ? 0 : node->op->count_macs(node);
    plan_add(work,
             (operation){.info = {.name = node->name, .method = "reference", .macs = macs},
                         .node = node},
             NULL, 0);
}

static size_t kept_output_count(const plan *work) {
    return work->tap_observer.see == NULL ? work->graph->output_count
                                          : work->tap_observer.first_output;
}

static void plan_observing(plan *work, graph_value *const *values, size_t count) {
    const size_t first = kept_output_count(work);
    for (size_t i = 0; i < count; i++) {
        const graph_value *value = values[i];
        for (size_t k = first; value->is_output && k < work->graph->output_count; k++) {
            if (work->graph->outputs[k] == value) {
                const layout at_hand = plan_layout_of(work, value);
                const observed_tensor shown = {
                    k - first, value->tensor,
                    at_hand != LAYOUT_PLAIN && value->tensor.shape.rank == 4, NULL};
                plan_add(work,
                         (operation){.info = {.name = value->name, .method = "watch"},
                                     .observed = plan_read(work, value, at_hand)},
                         &shown, sizeof shown);
            }
        }
    }
}

static bool is_live(const graph_node *node, const bool *is_needed) {
    for (size_t i = 0; i < node->output_count; i++) {
        if (is_needed[node->outputs[i]->index] && node->outputs[i]->tensor.data == NULL) {
            return true;
        }
    }
    return false;
}

static bool has_known_inputs(const graph_node *node) {
    bool is_known = !node->op->has_varying_length && op_output(node)->data == NULL;
    for (size_t i = 0; i < node->input_count; i++) {
        is_known &= node->inputs[i] == NULL || node->inputs[i]->tensor.data != NULL;
    }
    return is_known;
}

static bool has_empty_tensor(const graph_node *node) {
    const tensor *first = op_input(node, 0);
    return shape_count(&op_output(node)->shape) == 0 || first == NULL ||
           shape_count(&first->shape) == 0;
}

static layer_match match_node(plan *work, const graph_node *node) {
    if (has_empty_tensor(node) || has_known_inputs(node)) {
        return (layer_match){.last = node};
    }
    chain fused = chain_ending_at(node);
    for (size_t i = 0; i < ARRAY_COUNT(layer_types); i++) {
        layer_match found = {.type = layer_types[i], .last = node, .chain = fused};
        if (found.type->name != NULL && found.type->match(&found)) {
            work->parts.layers |= 1U << i;
            return found;
        }
    }
    return (layer_match){.last = node};
}

static void mark_inputs(const layer_match *found, bool *is_needed) {
    for (size_t i = 0; i < ARRAY_COUNT(found->inputs); i++) {
        if (found->inputs[i].value != NULL) {
            is_needed[found->inputs[i].value->index] = true;
        }
    }
    const graph_node *node = found->last;
    for (size_t i = 0; i < node->input_count && found->inputs[0].value == NULL; i++) {
        if (node->inputs[i] != NULL && !node->op->reads_only_shapes) {
            is_needed[node->inputs[i]->index] = true;
        }
    }
}

static bool dequantizes_for_layers(const graph_node *node) {
    const graph_value *output = node->outputs[0];
    bool is_for_layers = node->op == &op_dequantize_linear;
    for (size_t i = 0; i < output->consumer_count; i++) {
        is_for_layers &= output->consumers[i]->op->count_macs != NULL;
    }
    return is_for_layers;
}

/* Computes all that follows from the shapes, however large. Quantized weights stay as they are. */
static pare_status evaluate_constants(const graph *network, pare_error *error) {
    for (size_t i = 0; i < network->node_count; i++) {
        graph_node *node = network->nodes[i];
        if (has_known_inputs(node) && !dequantizes_for_layers(node)) {
            TRY(node_evaluate(node, error));
        }
    }
    return PARE_OK;
}

static pare_status cover_graph(plan *work, layer_match *layers, bool *is_needed,
                               pare_error *error) {
    const graph *network = work->graph;
    for (size_t i = 0; i < network->output_count; i++) {
        is_needed[network->outputs[i]->index] = true;
    }
    for (size_t i = network->node_count; i-- > 0;) {
        if (is_live(network->nodes[i], is_needed)) {
            layers[i] = match_node(work, network->nodes[i]);
            mark_inputs(&layers[i], is_needed);
        }
    }
    for (size_t i = 0; i < network->node_count && !work->memory.failed; i++, work->stage++) {
        const graph_node *last = layers[i].last;
        if (last == NULL) {
            continue;
        }
        if (has_known_inputs(last)) {
            TRY(node_evaluate(network->nodes[i], error));
            continue;
        }
        if (layers[i].type != NULL) {
            layers[i].type->plan(work, &layers[i]);
        } else {
            plan_reference(work, last);
        }
        plan_observing(work, last->outputs, last->output_count);
    }
    return PARE_OK;
}

static pare_status plan_layers(plan *work, pare_error *error) {
    arena scratch = {0};
    layer_match *layers = arena_allocate(&scratch, work->graph->node_count, sizeof *layers);
    bool *is_needed = arena_allocate(&scratch, work->graph->value_count, sizeof *is_needed);
    pare_status status = layers == NULL || is_needed == NULL
                             ? error_out_of_memory(error)
                             : cover_graph(work, layers, is_needed, error);
    arena_release(&scratch);
    return status;
}

pare_status plan_build(plan *work, pare_error *error) {
    const graph *network = work->graph;
    work->placements =
        arena_allocate(&work->memory, network->value_count, sizeof *work->placements);
    if (work->placements == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < network->input_count; i++) {
        plan_write(work, network->inputs[i], LAYOUT_PLAIN);
    }
    plan_observing(work, network->inputs, network->input_count);
    TRY(evaluate_constants(network, error));
    TRY(plan_layers(work, error));

    /* Reading them in the last stage keeps the inputs and outputs from being overwritten. */
    for (size_t i = 0; i < network->input_count; i++) {
        plan_read(work, network->inputs[i], LAYOUT_PLAIN);
    }
    for (size_t i = 0; i < kept_output_count(work); i++) {
        plan_read(work, network->outputs[i], LAYOUT_PLAIN);
    }
    if (!work->memory.failed) {
        plan_join_strips(work);
    }
    if (work->memory.failed) {
        return error_out_of_memory(error);
    }
    TRY(plan_allocate(work, error));
    for (size_t i = 0; i < network->value_count; i++) {
        if (work->placements[i][LAYOUT_PLAIN] != NULL) {
            value_drop_data(network->values[i]);
            network->values[i]->tensor.data = work->placements[i][LAYOUT_PLAIN]->data;
        }
    }
    return PARE_OK;
}
