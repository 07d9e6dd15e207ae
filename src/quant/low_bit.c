/* Makes a model's layers binary, and rounds their inputs to a few levels. An activation that feeds
 * only binary layers is replaced by the rounding. Any other input of such a layer is rounded on a
 * branch of its own, so that shortcuts stay in float. */
#include "quant/low_bit.h"

#include "fuse/curve.h"
#include "graph/activation_math.h"
#include "graph/binarize.h"
#include "graph/edit.h"
#include "graph/names.h"
#include "graph/rules.h"

#include <stdlib.h>
#include <strings.h>

/* A rectifier still grows here, where a sigmoid or tanh has come to rest at 1. */
#define LARGE_INPUT 100

typedef struct value_role {
    bool follows_layer;
    bool precedes_layer;
    bool feeds_only_binary; /* Itself, or after being moved about. */
    graph_value *rounded;
} value_role;

typedef struct low_bit_job {
    graph *network;
    const low_bit_options *options;
    value_role *roles;
    bool *reads_levels; /* By node: a binary layer, or one that moves things for those alone. */
} low_bit_job;

pare_status low_bit_parse(const char *text, int *activation_bits, pare_error *error) {
    char *end = NULL;
    const long bits = strncasecmp(text, "w1a", 3) == 0 ? strtol(text + 3, &end, 10) : 0;
    if (((bits < 1 || bits > 8) && bits != FLOAT_BITS) || *end != '\0') {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "--bits is w1a1 to w1a8, or w1a32 for float activations, and not '%s'; "
                         "for INT8, use --qat",
                         text);
    }
    *activation_bits = (int)bits;
    return PARE_OK;
}

static bool is_layer(const graph_node *node) {
    return layer_weights(node) != NULL ||
           (node->input_count > 1 && value_unbinarized(node->inputs[1]) != node->inputs[1]);
}

static void find_ends(const low_bit_job *job) {
    const graph *network = job->network;
    for (size_t i = 0; i < 2 * network->node_count; i++) {
        const bool is_forward = i < network->node_count;
        const graph_node *node = network->nodes[is_forward ? i : 2 * network->node_count - 1 - i];
        for (size_t k = 0; k < node->input_count * node->output_count; k++) {
            const graph_value *input = node->inputs[k % node->input_count];
            if (input == NULL || node->op->reads_only_shapes) {
                continue;
            }
            value_role *before = &job->roles[input->index];
            value_role *after = &job->roles[node->outputs[k / node->input_count]->index];
            after->follows_layer |= is_forward && (is_layer(node) || before->follows_layer);
            before->precedes_layer |= !is_forward && (is_layer(node) || after->precedes_layer);
        }
    }
}

static bool is_chosen(const low_bit_job *job, const graph_node *node) {
    const low_bit_options *options = job->options;
    return layer_weights(node) != NULL &&
           (options->takes_first || job->roles[node->inputs[0]->index].follows_layer) &&
           (options->takes_last || job->roles[node->outputs[0]->index].precedes_layer) &&
           !layer_matches(node, options->float_layers, options->float_layer_count);
}

static bool feeds_only_binary(const low_bit_job *job, const graph_value *value) {
    bool feeds = !value->is_output && value->consumer_count > 0;
    for (size_t i = 0; i < value->consumer_count; i++) {
        const graph_node *reader = value->consumers[i];
        feeds &= job->reads_levels[reader->index] || reader->op->reads_only_shapes;
    }
    return feeds;
}

static bool is_rectifier(const graph_node *node, graph_value **input) {
    curve part;
    activation rule;
    float low;
    float high;
    *input = node->inputs[0];
    if (clamp_bounds(node, &low, &high)) {
        return low == 0;
    }
    if (!curve_of_activation(node, &part, &rule)) {
        return false;
    }
    *input = (graph_value *)part.source;
    return activation_at(rule, LARGE_INPUT).value > 1;
}

static void make_levels(const low_bit_job *job, graph_node *node, graph_value *input) {
    node_become(node, &op_levels, input);
    node_set_float(job->network, node, "top", job->options->activation_top);
    node_set_int(job->network, node, "steps", (1 << job->options->activation_bits) - 1);
}

/* Nothing says that a tensor on a shortcut suits the levels, so a new batch norm puts it there:
 * over all of them, or for a rectified one with its zeros on the lowest. */
static graph_value *normalized(const low_bit_job *job, graph_value *value) {
    static const char *const roles[] = {"weight", "bias", "running_mean", "running_var"};
    graph *network = job->network;
    const shape *dims = &value->tensor.shape;
    if (dims->rank != 2 && dims->rank != 4) {
        return value;
    }
    const graph_node *maker = value->producer;
    while (maker->op->pooling != POOLING_NONE && node_only_moves(maker) &&
           maker->inputs[0]->producer != NULL) {
        maker = maker->inputs[0]->producer;
    }
    const float top = job->options->activation_top;
    const float starts[] = {top / 3, is_rectifier(maker, &(graph_value *){0}) ? top / 4 : top / 2,
                            0, 1};
    const char *name = arena_format(&network->memory, "%s.norm", value->name);
    graph_value *inputs[5] = {value};
    for (size_t i = 0; i < ARRAY_COUNT(roles); i++) {
        inputs[i + 1] =
            graph_add_constant(network, arena_format(&network->memory, "%s.%s", name, roles[i]),
                               PARE_FLOAT32, SHAPE(dims->dims[1]), NULL);
        for (int64_t k = 0; k < dims->dims[1] && !network->memory.failed; k++) {
            tensor_set(&inputs[i + 1]->tensor, k, starts[i]);
        }
    }
    return graph_apply(network, &op_batch_normalization, name, inputs, ARRAY_COUNT(inputs));
}

/* The views include Dropout, which is gone when the model runs. */
static bool passes_levels(const graph_node *node) {
    return node_keeps_levels(node) || node->op->is_view;
}

static bool holds_levels(const graph_value *value) {
    const graph_node *maker = value->producer;
    while (maker != NULL && passes_levels(maker)) {
        maker = maker->inputs[0]->producer;
    }
    return maker != NULL && maker->op == &op_levels;
}

/* What a node that reads levels takes in the value's place. The image itself is not rounded. */
static graph_value *rounded_input(const low_bit_job *job, graph_value *value) {
    value_role *role = &job->roles[value->index];
    graph_node *maker = value->producer;
    graph_value *source;
    if (!role->follows_layer || holds_levels(value) ||
        (role->feeds_only_binary && job->reads_levels[maker->index] && !is_layer(maker))) {
        return value;
    }
    if (role->feeds_only_binary && is_rectifier(maker, &source)) {
        make_levels(job, maker, source);
        return value;
    }
    if (role->rounded == NULL) {
        source = normalized(job, value);
        role->rounded = graph_apply(job->network, &op_levels,
                                    arena_format(&job->network->memory, "%s.levels", value->name),
                                    INPUTS(source));
        make_levels(job, value_producer(role->rounded), source);
    }
    return role->rounded;
}

/* Any other source gets a batch norm, which must find the channels on its second axis. */
static bool comes_from_rectifier(const graph_value *value) {
    while (value->consumer_count == 1 && value->producer != NULL &&
           passes_levels(value->producer)) {
        value = value->producer->inputs[0];
    }
    return value->consumer_count == 1 && value->producer != NULL &&
           is_rectifier(value->producer, &(graph_value *){0});
}

static void choose_readers(const low_bit_job *job) {
    for (size_t i = job->network->node_count; i-- > 0;) {
        const graph_node *node = job->network->nodes[i];
        bool carries = node->op == &op_transpose
                           ? comes_from_rectifier(node->inputs[0])
                           : node_moved_input_count(node) > 0 || passes_levels(node);
        for (size_t k = 0; k < node->output_count; k++) {
            const graph_value *output = node->outputs[k];
            carries &= job->roles[output->index].feeds_only_binary =
                output->tensor.type == PARE_FLOAT32 && feeds_only_binary(job, output);
        }
        job->reads_levels[i] = carries || is_chosen(job, node);
    }
}

pare_status low_bit_apply(model *subject, const low_bit_options *options, size_t *count,
                          pare_error *error) {
    graph *network = subject->graph;
    TRY(model_infer_typical(subject, error));
    TRY(layers_check_patterns(network, options->float_layers, options->float_layer_count, error));
    const size_t node_count = network->node_count;
    const low_bit_job job = {
        network, options,
        arena_allocate(&network->memory, network->value_count, sizeof(value_role)),
        arena_allocate(&network->memory, node_count, sizeof(bool))};
    TRY(graph_check(network, error));
    find_ends(&job);
    choose_readers(&job);
    for (size_t i = 0; i < node_count && options->activation_bits != FLOAT_BITS; i++) {
        graph_node *node = network->nodes[i];
        for (size_t k = 0; k < MAX(node_moved_input_count(node), 1) && job.reads_levels[i]; k++) {
            node->inputs[k] = rounded_input(&job, node->inputs[k]);
        }
        TRY(graph_check(network, error));
    }
    *count = 0;
    for (size_t i = 0; i < node_count; i++) {
        if (job.reads_levels[i] && layer_weights(network->nodes[i]) != NULL) {
            layer_binarize(network, network->nodes[i], options->scales_channels);
            ++*count;
        }
    }
    TRY(graph_tidy(network, error));
    return model_infer_typical(subject, error);
}
