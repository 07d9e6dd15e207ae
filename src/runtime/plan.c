/* Covers a graph with layers, last node first, and then plans them in order. */
#include "runtime/plan.h"

#include "ops/op.h"
#include "runtime/layers/layers.h"
#include "runtime/plan_memory.h"

/* The first that matches is taken. A node that none matches runs on its reference code. */
static const layer_type *const layer_types[] = {
    &convolution_layer, &max_pool_layer,   &global_average_layer,
    &sum_layer,         &conversion_layer, &view_layer,
};

void plan_add(plan *work, operation next) {
    operation *all =
        arena_grow(&work->memory, work->operations, work->operation_count, sizeof *all);
    if (all != NULL) {
        all[work->operation_count++] = next;
        work->operations = all;
    }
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
    plan_add(work, (operation){.info = {.name = node->name, .method = "reference", .macs = macs},
                               .node = node});
}

static bool is_live(const graph_node *node, const bool *is_needed) {
    for (size_t i = 0; i < node->output_count; i++) {
        if (is_needed[node->outputs[i]->index] && node->outputs[i]->tensor.data == NULL) {
            return true;
        }
    }
    return false;
}

static void match_node(const graph_node *node, layer_match *found, bool *is_needed) {
    for (size_t i = 0; i < ARRAY_COUNT(layer_types); i++) {
        *found =
            (layer_match){.type = layer_types[i], .last = node, .chain = chain_ending_at(node)};
        if (shape_count(&op_output(node)->shape) > 0 && found->type->match(found)) {
            for (size_t k = 0; k < ARRAY_COUNT(found->inputs); k++) {
                if (found->inputs[k].value != NULL) {
                    is_needed[found->inputs[k].value->index] = true;
                }
            }
            return;
        }
    }
    *found = (layer_match){.last = node};
    for (size_t i = 0; i < node->input_count && !node->op->reads_only_shapes; i++) {
        if (node->inputs[i] != NULL) {
            is_needed[node->inputs[i]->index] = true;
        }
    }
}

static pare_status plan_layers(plan *work, pare_error *error) {
    const graph *network = work->graph;
    layer_match *layers = arena_allocate(&work->memory, network->node_count, sizeof *layers);
    bool *is_needed = arena_allocate(&work->memory, network->value_count, sizeof *is_needed);
    if (layers == NULL || is_needed == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < network->output_count; i++) {
        is_needed[network->outputs[i]->index] = true;
    }
    for (size_t i = network->node_count; i-- > 0;) {
        if (is_live(network->nodes[i], is_needed)) {
            match_node(network->nodes[i], &layers[i], is_needed);
        }
    }
    for (size_t i = 0; i < network->node_count && !work->memory.failed; i++, work->stage++) {
        if (layers[i].type != NULL) {
            layers[i].type->plan(work, &layers[i]);
        } else if (layers[i].last != NULL) {
            plan_reference(work, layers[i].last);
        }
    }
    return PARE_OK;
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
    TRY(plan_layers(work, error));

    /* Reading them in the last stage keeps the inputs and outputs from being overwritten. */
    for (size_t i = 0; i < network->input_count; i++) {
        plan_read(work, network->inputs[i], LAYOUT_PLAIN);
    }
    for (size_t i = 0; i < network->output_count; i++) {
        plan_read(work, network->outputs[i], LAYOUT_PLAIN);
    }
    if (work->memory.failed) {
        return error_out_of_memory(error);
    }
    TRY(plan_allocate(work, error));
    for (size_t i = 0; i < network->value_count; i++) {
        if (work->placements[i][LAYOUT_PLAIN] != NULL) {
            network->values[i]->tensor.data = work->placements[i][LAYOUT_PLAIN]->data;
        }
    }
    return PARE_OK;
}
