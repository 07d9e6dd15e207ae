/* Recovers PyTorch's names, which an export with folded batch norm keeps only in its nodes. */
#include "graph/names.h"

#include "graph/rules.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#define WEIGHT_SUFFIX ".weight"

/* A child of a container repeats the container's name: "layer1/layer1.0". */
static void join_scopes(const char *path, module_name *name) {
    size_t last_start = 0;
    for (const char *end; (end = strchr(path, '/')) != NULL; path = end + 1) {
        const size_t length = strlen(name->text);
        const size_t last_length = length - last_start;
        const bool repeats = last_length > 0 &&
                             strncmp(path, name->text + last_start, last_length) == 0 &&
                             path[last_length] == '.';
        if (!repeats && length > 0 && length + 1 < sizeof name->text) {
            name->text[length] = '.';
            last_start = length + 1;
        }
        snprintf(name->text + last_start, sizeof name->text - last_start, "%.*s", (int)(end - path),
                 path);
    }
}

module_name node_module_name(const graph_node *node) {
    module_name name = {""};
    const char *weights = layer_weights(node) == NULL ? "" : layer_weights(node)->name;
    const char *suffix = strrchr(weights, '.');
    if (suffix != NULL && strcmp(suffix, WEIGHT_SUFFIX) == 0) {
        snprintf(name.text, sizeof name.text, "%.*s", (int)(suffix - weights), weights);
    } else if (node->name[0] == '/') {
        join_scopes(node->name + 1, &name);
    }
    if (name.text[0] == '\0') {
        snprintf(name.text, sizeof name.text, "%s", node->name);
    }
    return name;
}

const char *node_module_type(const graph_node *node) {
    static const struct {
        const op_def *op;
        const char *type;
    } types[] = {
        {&op_conv, "Conv2d"},
        {&op_conv_transpose, "ConvTranspose2d"},
        {&op_gemm, "Linear"},
        {&op_matmul, "Linear"},
        {&op_batch_normalization, "BatchNorm2d"},
        {&op_layer_normalization, "LayerNorm"},
        {&op_relu, "ReLU"},
        {&op_clip, "ReLU6"},
        {&op_leaky_relu, "LeakyReLU"},
        {&op_hard_swish, "Hardswish"},
        {&op_hard_sigmoid, "Hardsigmoid"},
        {&op_max_pool, "MaxPool2d"},
        {&op_average_pool, "AvgPool2d"},
        {&op_global_average_pool, "AdaptiveAvgPool2d"},
        {&op_reduce_mean, "AdaptiveAvgPool2d"},
    };
    for (size_t i = 0; i < ARRAY_COUNT(types); i++) {
        if (types[i].op == node->op) {
            return types[i].type;
        }
    }
    return node->op->name;
}

bool layer_is_called(const graph_node *layer, const char *name) {
    return strcmp(layer->name, name) == 0 || strcmp(node_module_name(layer).text, name) == 0;
}

bool layer_matches(const graph_node *layer, const char *const *patterns, size_t count) {
    bool matches = false;
    for (size_t i = 0; i < count; i++) {
        matches |= strcmp(patterns[i], layer->name) == 0 ||
                   fnmatch(patterns[i], layer->name, 0) == 0 ||
                   fnmatch(patterns[i], node_module_name(layer).text, 0) == 0;
    }
    return matches;
}

pare_status layers_check_patterns(const graph *network, const char *const *patterns, size_t count,
                                  pare_error *error) {
    for (size_t i = 0; i < count; i++) {
        name_guess guess = {.typed = patterns[i]};
        bool has_matched = false;
        for (size_t k = 0; k < network->node_count; k++) {
            if (layer_weights(network->nodes[k]) != NULL) {
                name_guess_offer(&guess, network->nodes[k]->name);
                has_matched |= layer_matches(network->nodes[k], &patterns[i], 1);
            }
        }
        if (!has_matched) {
            return error_set(error, PARE_INVALID_ARGUMENT,
                             "there is no float layer '%s' to exclude; did you mean '%s'?",
                             patterns[i], guess.nearest == NULL ? "" : guess.nearest);
        }
    }
    return PARE_OK;
}
