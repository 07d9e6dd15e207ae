/* Graph rewriting. */
#include "graph/edit.h"

#include "ops/infer.h"
#include "ops/op.h"

void graph_replace_uses(graph *network, graph_value *old, graph_value *replacement) {
    if (replacement == NULL || replacement == old) {
        return;
    }
    for (size_t i = 0; i < old->consumer_count; i++) {
        graph_node *reader = old->consumers[i];
        for (size_t k = 0; k < reader->input_count; k++) {
            if (reader->inputs[k] == old) {
                node_redirect_input(network, reader, k, replacement);
            }
        }
    }
    old->consumer_count = 0;
}

static void forget_consumer(graph_value *value, const graph_node *node) {
    size_t kept = 0;
    for (size_t i = 0; i < value->consumer_count; i++) {
        if (value->consumers[i] != node) {
            value->consumers[kept++] = value->consumers[i];
        }
    }
    value->consumer_count = kept;
}

void graph_bypass_node(graph *network, graph_node *node, graph_value *source) {
    graph_value *output = node->outputs[0];
    graph_node *producer = source->producer;
    if (output->is_output &&
        (producer == NULL || producer->outputs[0] != source || source->is_output)) {
        /* Both names must stay, so a copy has to. */
        node_become(node, &op_identity, source);
        return;
    }
    node->is_removed = true;
    forget_consumer(source, node);
    if (output->is_output) {
        graph_replace_uses(network, source, output);
        node_replace_output(producer, output);
    } else {
        graph_replace_uses(network, output, source);
    }
}

void node_replace_output(graph_node *node, graph_value *value) {
    if (node == NULL || value == NULL) {
        return;
    }
    if (node->outputs[0]->producer == node) {
        node->outputs[0]->producer = NULL;
    }
    node->outputs[0] = value;
    value->producer = node;
}

void node_become(graph_node *node, const op_def *op, graph_value *input) {
    if (node != NULL) {
        node->op = op;
        node->inputs[0] = input;
        node->input_count = 1;
        node->attribute_count = 0;
    }
}

void node_redirect_input(graph *network, graph_node *node, size_t index, graph_value *source) {
    node->inputs[index] = source;
    value_add_consumer(network, source, node);
}

graph_value *node_own_constant(graph *network, graph_node *node, size_t index) {
    graph_value *value = node->inputs[index];
    const tensor *content = &value->tensor;
    if (value_sole_consumer(value) != node) {
        value =
            graph_add_constant(network, value->name, content->type, content->shape, content->data);
        if (value == NULL) {
            return NULL;
        }
        node_redirect_input(network, node, index, value);
    } else if (!value->owns_data) {
        graph_set_constant(network, value, content->type, content->shape, content->data);
    }
    return value->owns_data ? value : NULL;
}

typedef enum visit_state {
    UNVISITED,
    ON_PATH,
    PLACED,
} visit_state;

/* A depth-first search from nodes to their producers, with a stack of its own: graphs can be
 * tens of thousands of nodes deep. */
typedef struct node_search {
    visit_state *states;
    size_t *next_inputs;
    graph_node **path;
    graph_node **order;
    size_t order_count;
} node_search;

static pare_status check_defined(const graph_value *value, pare_error *error) {
    if (value->kind == VALUE_COMPUTED && (value->producer == NULL || value->producer->is_removed)) {
        return error_set(error, PARE_BAD_FILE, "nothing defines the tensor '%s'", value->name);
    }
    return PARE_OK;
}

static pare_status place_after_producers(node_search *search, graph_node *root, pare_error *error) {
    if (root == NULL || search->states[root->index] == PLACED) {
        return PARE_OK;
    }
    size_t depth = 0;
    search->path[depth++] = root;
    while (depth > 0) {
        graph_node *node = search->path[depth - 1];
        search->states[node->index] = ON_PATH;
        if (search->next_inputs[node->index] == node->input_count) {
            search->states[node->index] = PLACED;
            search->order[search->order_count++] = node;
            depth--;
            continue;
        }
        const graph_value *input = node->inputs[search->next_inputs[node->index]++];
        if (input == NULL || input->kind != VALUE_COMPUTED) {
            continue;
        }
        TRY(check_defined(input, error));
        if (search->states[input->producer->index] == ON_PATH) {
            return error_set(error, PARE_BAD_FILE, "the tensor '%s' depends on itself",
                             input->name);
        }
        if (search->states[input->producer->index] == UNVISITED) {
            search->path[depth++] = input->producer;
        }
    }
    return PARE_OK;
}

static node_search search_start(arena *scratch, size_t node_count) {
    return (node_search){.states = arena_allocate(scratch, node_count, sizeof(visit_state)),
                         .next_inputs = arena_allocate(scratch, node_count, sizeof(size_t)),
                         .path = arena_allocate(scratch, node_count, sizeof(graph_node *)),
                         .order = arena_allocate(scratch, node_count, sizeof(graph_node *))};
}

static pare_status sort_needed_nodes(graph *network, arena *scratch, pare_error *error) {
    node_search needed = search_start(scratch, network->node_count);
    node_search sorted = search_start(scratch, network->node_count);
    if (scratch->failed) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < network->output_count; i++) {
        TRY(check_defined(network->outputs[i], error));
        TRY(place_after_producers(&needed, network->outputs[i]->producer, error));
    }
    for (size_t i = 0; i < network->node_count; i++) {
        if (needed.states[i] == PLACED) {
            TRY(place_after_producers(&sorted, network->nodes[i], error));
        }
    }
    network->node_count = sorted.order_count;
    for (size_t i = 0; i < network->node_count; i++) {
        network->nodes[i] = sorted.order[i];
        network->nodes[i]->index = i;
    }
    return PARE_OK;
}

static bool is_needed(const graph *network, const graph_value *value) {
    const graph_node *producer = value->producer;
    bool is_produced = producer != NULL && producer->index < network->node_count &&
                       network->nodes[producer->index] == producer;
    return is_produced || value->consumer_count > 0 || value->is_output ||
           value->kind == VALUE_INPUT;
}

pare_status graph_tidy(graph *network, pare_error *error) {
    TRY(graph_check(network, error));
    arena scratch = {0};
    pare_status status = sort_needed_nodes(network, &scratch, error);
    arena_release(&scratch);
    TRY(status);
    graph_link(network);
    TRY(graph_check(network, error));

    size_t kept = 0;
    for (size_t i = 0; i < network->value_count; i++) {
        graph_value *value = network->values[i];
        if (is_needed(network, value)) {
            value->index = kept;
            network->values[kept++] = value;
        } else {
            value_drop_data(value);
            name_map_put(&network->value_names, &network->memory, value->name, NULL);
        }
    }
    network->value_count = kept;
    return graph_check(network, error);
}

pare_status graph_refresh(graph *network, pare_error *error) {
    TRY(graph_tidy(network, error));
    return graph_infer(network, error);
}

pare_status node_fold_constant(graph_node *node, pare_error *error) {
    bool is_constant = node->op != &op_dequantize_linear && !node->op->has_varying_length;
    for (size_t i = 0; i < node->input_count; i++) {
        is_constant &= node->inputs[i] == NULL || value_is_constant(node->inputs[i]);
    }
    if (!is_constant) {
        return PARE_OK;
    }
    TRY(node_evaluate(node, error));
    for (size_t i = 0; i < node->output_count; i++) {
        node->outputs[i]->kind = VALUE_CONSTANT;
        node->outputs[i]->producer = NULL;
    }
    node->is_removed = true;
    return PARE_OK;
}
