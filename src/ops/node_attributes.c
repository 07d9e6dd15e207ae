/* Reading and setting a node's attributes. */
#include "ops/graph.h"

#include <string.h>

static attribute *find(const graph_node *node, const char *name) {
    for (size_t i = 0; node != NULL && i < node->attribute_count; i++) {
        if (strcmp(node->attributes[i].name, name) == 0) {
            return &node->attributes[i];
        }
    }
    return NULL;
}

const attribute *node_attribute(const graph_node *node, const char *name) {
    return find(node, name);
}

static const void *find_data(const graph_node *node, const char *name, attribute_kind kind) {
    const attribute *found = find(node, name);
    return found != NULL && found->kind == kind ? found->value.data : NULL;
}

int64_t node_int(const graph_node *node, const char *name, int64_t fallback) {
    const int64_t *value = find_data(node, name, ATTRIBUTE_INT);
    return value == NULL ? fallback : *value;
}

float node_float(const graph_node *node, const char *name, float fallback) {
    const float *value = find_data(node, name, ATTRIBUTE_FLOAT);
    return value == NULL ? fallback : *value;
}

const char *node_text(const graph_node *node, const char *name, const char *fallback) {
    const char *value = find_data(node, name, ATTRIBUTE_TEXT);
    return value == NULL ? fallback : value;
}

size_t node_ints(const graph_node *node, const char *name, const int64_t **values) {
    const attribute *found = find(node, name);
    *values = found != NULL && found->kind == ATTRIBUTE_INTS ? found->value.data : NULL;
    return *values == NULL ? 0 : (size_t)found->value.shape.dims[0];
}

void node_set_attribute(graph *network, graph_node *node, const attribute *source) {
    if (node == NULL) {
        return;
    }
    arena *memory = &network->memory;
    attribute copy = *source;
    copy.name = arena_text(memory, source->name);
    copy.value.data = arena_copy(memory, source->value.data, tensor_bytes(&source->value), 1);
    if (copy.name == NULL || copy.value.data == NULL) {
        return;
    }
    node_remove_attribute(node, copy.name);
    attribute *grown = arena_grow(memory, node->attributes, node->attribute_count, sizeof *grown);
    if (grown != NULL) {
        grown[node->attribute_count++] = copy;
        node->attributes = grown;
    }
}

void node_set_int(graph *network, graph_node *node, const char *name, int64_t value) {
    attribute setting = {name, ATTRIBUTE_INT, {.type = PARE_INT64, .data = &value}};
    node_set_attribute(network, node, &setting);
}

void node_set_float(graph *network, graph_node *node, const char *name, float value) {
    attribute setting = {name, ATTRIBUTE_FLOAT, {.type = PARE_FLOAT32, .data = &value}};
    node_set_attribute(network, node, &setting);
}

void node_set_text(graph *network, graph_node *node, const char *name, const char *value) {
    attribute setting = {
        name, ATTRIBUTE_TEXT, {PARE_UINT8, SHAPE((int64_t)strlen(value) + 1), (void *)value}};
    node_set_attribute(network, node, &setting);
}

void node_set_ints(graph *network, graph_node *node, const char *name, const int64_t *values,
                   size_t count) {
    attribute setting = {name, ATTRIBUTE_INTS, {PARE_INT64, SHAPE((int64_t)count), (void *)values}};
    node_set_attribute(network, node, &setting);
}

void node_copy_attributes(graph *network, graph_node *node, const graph_node *source) {
    for (size_t i = 0; i < source->attribute_count; i++) {
        node_set_attribute(network, node, &source->attributes[i]);
    }
}

void node_remove_attribute(graph_node *node, const char *name) {
    attribute *found = find(node, name);
    if (found != NULL) {
        node->attribute_count--;
        memmove(found, found + 1,
                (node->attributes + node->attribute_count - found) * sizeof *found);
    }
}
