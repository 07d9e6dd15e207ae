/* Rewrites a graph for a back end, and for training. */
#include "device/rewrites.h"

#include "graph/activations.h"
#include "graph/binarize.h"
#include "graph/edit.h"
#include "graph/gradient.h"
#include "ops/infer.h"

/* Inference works out only short lists of integers. At one batch size, long ones are known too. */
static pare_status fold_indices(graph *network, pare_error *error) {
    for (size_t i = 0; i < network->node_count; i++) {
        graph_node *node = network->nodes[i];
        const tensor *output = op_output(node);
        bool folds = output->type == PARE_INT64 && output->data == NULL && node->output_count == 1;
        for (size_t k = 0; k < node->input_count; k++) {
            const tensor *input = op_input(node, k);
            folds &= input == NULL || (input->type == PARE_INT64 && input->data != NULL);
        }
        if (folds) {
            TRY(node_evaluate(node, error));
            graph_set_constant(network, node->outputs[0], PARE_INT64, output->shape, output->data);
            node->is_removed = true;
        }
    }
    return graph_check(network, error);
}

pare_status graph_suit_device(graph *network, pare_error *error) {
    TRY(fold_indices(network, error));
    graph_join_activations(network);
    TRY(graph_tidy(network, error));
    return graph_infer(network, error);
}

void graph_activate_dropouts(graph *network, graph_value *rates, int64_t seed) {
    for (size_t i = 0, count = network->node_count; i < count; i++) {
        graph_node *node = network->nodes[i];
        const tensor *given = op_input(node, 1);
        if (node->op != &op_dropout || node->output_count > 1 ||
            (given != NULL && given->data == NULL)) {
            continue;
        }
        const double ratio = given == NULL ? 0.5 : tensor_get(given, 0);
        const shape *dims = &op_output(node)->shape;
        if (ratio > 0 && ratio < 1) {
            graph_value *mask =
                graph_apply(network, &op_dropout_mask,
                            suffixed_name(network, node->outputs[0], "mask"), INPUTS(rates));
            node_set_ints(network, value_producer(mask), "shape", dims->dims, (size_t)dims->rank);
            node_set_float(network, value_producer(mask), "ratio", (float)ratio);
            node_set_int(network, value_producer(mask), "seed", seed);
            node->op = &op_mul;
            node->input_count = 1;
            node_set_input(network, node, 1, mask);
        }
    }
}

/* One number for each channel has no spread to normalize by. */
bool node_can_use_batch_statistics(const graph_node *node) {
    return node->op == &op_batch_normalization && value_is_constant(node->inputs[3]) &&
           value_is_constant(node->inputs[4]) &&
           shape_count(&op_input(node, 0)->shape) > op_input(node, 0)->shape.dims[1];
}

static void append_average(graph *network, graph_value *average, graph_value *latest, double keep,
                           double take) {
    graph_value *next =
        graph_apply(network, &op_moving_average, suffixed_name(network, average, "next"),
                    INPUTS(average, latest));
    node_set_float(network, value_producer(next), "keep", (float)keep);
    node_set_float(network, value_producer(next), "take", (float)take);
    graph_add_output(network, next);
}

void node_use_batch_statistics(graph *network, graph_node *node, bool tracks) {
    graph_value *x = node->inputs[0];
    graph_value *running_mean = node->inputs[3];
    graph_value *running_variance = node->inputs[4];
    graph_value *mean =
        graph_apply(network, &op_batch_statistics, suffixed_name(network, x, "mean"), INPUTS(x));
    graph_value *variance = graph_add_value(network, suffixed_name(network, x, "variance"));
    node_add_output(network, value_producer(mean), variance);
    node_set_input(network, node, 3, mean);
    node_set_input(network, node, 4, variance);
    if (tracks) {
        /* As in PyTorch, the running variance is the unbiased one. */
        const double keep = node_float(node, "momentum", 0.9F);
        const double size = (double)shape_count(&x->tensor.shape) / (double)x->tensor.shape.dims[1];
        append_average(network, running_mean, mean, keep, 1 - keep);
        append_average(network, running_variance, variance, keep, (1 - keep) * size / (size - 1));
    }
}

static bool holds_filters(const graph_value *parameter) {
    const graph_node *reader = parameter->consumers[0];
    return reader->op == &op_fake_quantize_filters || reader->op == &op_binarize ||
           (rules_of(reader)->filter_axis != NULL && reader->inputs[1] == parameter);
}

void graph_append_update(graph *network, parameter_update update) {
    if (update.gradient_limit > 0) {
        const float limit = update.gradient_limit;
        graph_value *low =
            graph_add_constant(network, "limit", PARE_FLOAT32, (shape){0}, &(float){-limit});
        graph_value *high = graph_add_constant(network, "limit", PARE_FLOAT32, (shape){0}, &limit);
        update.gradient =
            graph_apply(network, &op_clip, suffixed_name(network, update.weights, "clipped"),
                        INPUTS(update.gradient, low, high));
    }
    if (network->memory.failed) {
        return;
    }
    const size_t changed_count = update.squares == NULL ? 2 : 3;
    graph_value *inputs[6] = {update.weights, update.momentum, update.squares};
    inputs[changed_count] = update.gradient;
    inputs[changed_count + 1] = update.rates;
    inputs[changed_count + 2] = update.pruned;
    graph_node *node =
        graph_add_node(network, update.squares == NULL ? &op_sgd_update : &op_adamw_update,
                       update.weights->name, inputs, changed_count + 2 + (update.pruned != NULL));
    for (size_t i = 0; i < changed_count; i++) {
        graph_value *next = graph_add_value(network, suffixed_name(network, inputs[i], "next"));
        node_add_output(network, node, next);
        graph_add_output(network, next);
    }
    node_set_int(network, node, "is_regularized",
                 holds_filters(update.weights) && !update.is_unregularized);
    node_set_float(network, node, "rate_factor", update.rate_factor);
}
