/* Building, copying and linking graphs. */
#include "ops/graph.h"

#include <stdlib.h>
#include <string.h>

graph *graph_create(void) {
    return calloc(1, sizeof(graph));
}

void value_drop_data(graph_value *value) {
    if (value->owns_data) {
        free(value->tensor.data);
    }
    value->tensor.data = NULL;
    value->owns_data = false;
}

void graph_free(graph *network) {
    if (network == NULL) {
        return;
    }
    for (size_t i = 0; i < network->value_count; i++) {
        value_drop_data(network->values[i]);
    }
    arena_release(&network->memory);
    free(network);
}

static bool has_failed(const graph *network) {
    return network == NULL || network->memory.failed;
}

pare_status graph_check(const graph *network, pare_error *error) {
    return has_failed(network) ? error_out_of_memory(error) : PARE_OK;
}

static bool append_value(graph *network, graph_value ***list, size_t *count, graph_value *value) {
    graph_value **grown = arena_grow(&network->memory, *list, *count, sizeof(graph_value *));
    if (grown == NULL) {
        return false;
    }
    grown[(*count)++] = value;
    *list = grown;
    return true;
}

graph_value *graph_find_value(const graph *network, const char *name) {
    return network == NULL ? NULL : name_map_get(&network->value_names, name);
}

graph_value *graph_add_value(graph *network, const char *name) {
    if (has_failed(network)) {
        return NULL;
    }
    arena *memory = &network->memory;
    const char *unique = arena_text(memory, name);
    /* Counting from the number of values finds a free suffix at once, however many clash. */
    for (size_t suffix = network->value_count;
         unique != NULL && graph_find_value(network, unique) != NULL; suffix++) {
        unique = arena_format(memory, "%s_%zu", name, suffix);
    }
    graph_value *value = arena_allocate(memory, 1, sizeof *value);
    if (unique == NULL || value == NULL ||
        !name_map_put(&network->value_names, memory, unique, value)) {
        return NULL;
    }
    value->name = unique;
    value->index = network->value_count;
    return append_value(network, &network->values, &network->value_count, value) ? value : NULL;
}

static void mark_input(graph *network, graph_value *value) {
    if (value != NULL) {
        value->kind = VALUE_INPUT;
        append_value(network, &network->inputs, &network->input_count, value);
    }
}

graph_value *graph_add_input(graph *network, const char *name, pare_type type, shape declared) {
    graph_value *value = graph_add_value(network, name);
    if (value != NULL) {
        value->tensor = (tensor){.type = type, .shape = declared};
        value->declared = declared;
        mark_input(network, value);
    }
    return value;
}

void graph_add_output(graph *network, graph_value *value) {
    if (value != NULL) {
        value->is_output = true;
        append_value(network, &network->outputs, &network->output_count, value);
    }
}

void graph_set_constant(graph *network, graph_value *value, pare_type type, shape dims,
                        const void *data) {
    if (value == NULL) {
        return;
    }
    tensor content = {.type = type, .shape = dims};
    content.data = memory_allocate_aligned(tensor_bytes(&content), 1);
    if (content.data == NULL) {
        network->memory.failed = true;
        return;
    }
    if (data != NULL) {
        memcpy(content.data, data, tensor_bytes(&content));
    }
    value_drop_data(value);
    value->kind = VALUE_CONSTANT;
    value->producer = NULL;
    value->tensor = content;
    value->owns_data = true;
}

graph_value *graph_add_constant(graph *network, const char *name, pare_type type, shape dims,
                                const void *data) {
    graph_value *value = graph_add_value(network, name);
    graph_set_constant(network, value, type, dims, data);
    return has_failed(network) ? NULL : value;
}

graph_node *graph_add_node(graph *network, const op_def *op, const char *name,
                           graph_value *const *inputs, size_t input_count) {
    if (has_failed(network)) {
        return NULL;
    }
    arena *memory = &network->memory;
    graph_node *node = arena_allocate(memory, 1, sizeof *node);
    graph_node **nodes =
        arena_grow(memory, network->nodes, network->node_count, sizeof(graph_node *));
    if (node == NULL || nodes == NULL) {
        return NULL;
    }
    *node = (graph_node){.op = op, .name = arena_text(memory, name), .index = network->node_count};
    for (size_t i = 0; i < input_count; i++) {
        node_set_input(network, node, i, inputs[i]);
    }
    if (has_failed(network)) {
        return NULL;
    }
    nodes[network->node_count++] = node;
    network->nodes = nodes;
    return node;
}

void node_set_input(graph *network, graph_node *node, size_t index, graph_value *value) {
    if (node == NULL) {
        return;
    }
    while (node->input_count <= index) {
        if (!append_value(network, &node->inputs, &node->input_count, NULL)) {
            return;
        }
    }
    node->inputs[index] = value;
}

void node_add_output(graph *network, graph_node *node, graph_value *value) {
    if (node != NULL && value != NULL &&
        append_value(network, &node->outputs, &node->output_count, value)) {
        value->producer = node;
    }
}

graph_value *graph_apply(graph *network, const op_def *op, const char *name,
                         graph_value *const *inputs, size_t input_count) {
    graph_value *output = graph_add_value(network, name);
    if (output == NULL) {
        return NULL;
    }
    node_add_output(network, graph_add_node(network, op, output->name, inputs, input_count),
                    output);
    return has_failed(network) ? NULL : output;
}

void graph_link(graph *network) {
    if (has_failed(network)) {
        return;
    }
    for (size_t i = 0; i < network->value_count; i++) {
        network->values[i]->consumer_count = 0;
    }
    for (size_t i = 0; i < network->node_count; i++) {
        graph_node *node = network->nodes[i];
        for (size_t k = 0; k < node->input_count && !node->is_removed; k++) {
            if (node->inputs[k] != NULL) {
                value_add_consumer(network, node->inputs[k], node);
            }
        }
    }
}

void value_add_consumer(graph *network, graph_value *value, graph_node *node) {
    /* The list outlives a link, so that linking again and again takes no more memory. */
    if (value->consumer_count == value->consumer_capacity) {
        graph_node **grown = arena_grow(&network->memory, value->consumers,
                                        value->consumer_capacity, sizeof(graph_node *));
        if (grown == NULL) {
            return;
        }
        value->consumers = grown;
        value->consumer_capacity++;
    }
    value->consumers[value->consumer_count++] = node;
}

static void clone_value(graph *clone, const graph_value *source, clone_mode mode) {
    graph_value *value = graph_add_value(clone, source->name);
    if (value == NULL) {
        return;
    }
    value->kind = source->kind;
    value->declared = source->declared;
    value->usual = source->usual;
    for (int axis = 0; axis < source->declared.rank; axis++) {
        value->dim_names[axis] = arena_text(&clone->memory, source->dim_names[axis]);
    }
    const tensor *content = &source->tensor;
    if (source->kind == VALUE_INPUT) {
        value->tensor = (tensor){.type = content->type, .shape = source->declared};
    } else if (source->kind == VALUE_CONSTANT && mode == CLONE_SHARE_CONSTANTS) {
        value->tensor = *content;
    } else if (source->kind == VALUE_CONSTANT) {
        graph_set_constant(clone, value, content->type, content->shape, content->data);
    }
}

/* NULL for NULL, and for a value that could not be cloned. */
static graph_value *twin_of(const graph *clone, const graph_value *source) {
    return source != NULL && clone != NULL && source->index < clone->value_count
               ? clone->values[source->index]
               : NULL;
}

static void clone_node(graph *clone, const graph_node *source) {
    graph_node *node = graph_add_node(clone, source->op, source->name, NULL, 0);
    if (node == NULL) {
        return;
    }
    node->is_removed = source->is_removed;
    if (node->is_removed) {
        return;
    }
    for (size_t i = 0; i < source->input_count; i++) {
        node_set_input(clone, node, i, twin_of(clone, source->inputs[i]));
    }
    for (size_t i = 0; i < source->output_count; i++) {
        node_add_output(clone, node, twin_of(clone, source->outputs[i]));
    }
    node_copy_attributes(clone, node, source);
}

pare_status graph_clone(const graph *source, clone_mode mode, graph **out, pare_error *error) {
    *out = NULL;
    TRY(graph_check(source, error));
    graph *clone = graph_create();
    for (size_t i = 0; i < source->value_count; i++) {
        clone_value(clone, source->values[i], mode);
    }
    for (size_t i = 0; i < source->node_count; i++) {
        clone_node(clone, source->nodes[i]);
    }
    for (size_t i = 0; i < source->input_count; i++) {
        mark_input(clone, twin_of(clone, source->inputs[i]));
    }
    for (size_t i = 0; i < source->output_count; i++) {
        graph_add_output(clone, twin_of(clone, source->outputs[i]));
    }
    graph_link(clone);
    if (has_failed(clone)) {
        graph_free(clone);
        return error_out_of_memory(error);
    }
    *out = clone;
    return PARE_OK;
}
