/* Rewrites a model into one training step. */
#include "train/step_graph.h"

#include "base/name_map.h"
#include "graph/edit.h"
#include "graph/gradient.h"
#include "ops/infer.h"

#include <fnmatch.h>
#include <string.h>

typedef struct step_builder {
    step_graph *step;
    graph *network;
    const step_options *options;
    graph_value *rates;
} step_builder;

static bool name_matches(const char *pattern, const char *name) {
    char start[512];
    name += *name == '/' && *pattern != '/';
    for (size_t length = 1; length < sizeof start && name[length - 1] != '\0'; length++) {
        if (name[length] == '.' || name[length] == '/') {
            memcpy(start, name, length);
            start[length] = '\0';
            if (fnmatch(pattern, start, 0) == 0) {
                return true;
            }
        }
    }
    return fnmatch(pattern, name, 0) == 0;
}

static bool parameter_matches(const char *pattern, const graph_value *parameter) {
    return name_matches(pattern, parameter->name) ||
           name_matches(pattern, parameter->consumers[0]->name);
}

static bool is_frozen(const step_options *options, const graph_value *parameter) {
    bool matches = false;
    for (size_t i = 0; i < options->frozen_count && !matches; i++) {
        matches = parameter_matches(options->frozen[i], parameter);
    }
    return matches;
}

static pare_status check_pattern(const char *pattern, graph_value *const *parameters, size_t count,
                                 pare_error *error) {
    name_guess guess = {.typed = pattern};
    for (size_t i = 0; i < count; i++) {
        if (parameter_matches(pattern, parameters[i])) {
            return PARE_OK;
        }
        name_guess_offer(&guess, parameters[i]->name);
    }
    return error_set(error, PARE_INVALID_ARGUMENT,
                     "--freeze '%s' matches no parameter; the nearest name is '%s'", pattern,
                     guess.nearest);
}

static pare_status choose_parameters(const step_builder *builder, graph_value ***out,
                                     size_t *trained, pare_error *error) {
    size_t count;
    graph_value **parameters =
        graph_parameters(builder->network, &builder->network->memory, &count);
    TRY(graph_check(builder->network, error));
    if (parameters == NULL) {
        return error_set(error, PARE_UNSUPPORTED,
                         "the model has no float32 weights to train; if it is quantized or in half "
                         "precision, train the model that it was made from");
    }
    for (size_t i = 0; i < builder->options->frozen_count; i++) {
        TRY(check_pattern(builder->options->frozen[i], parameters, count, error));
    }
    *out = parameters;
    *trained = 0;
    for (size_t i = 0; i < count; i++) {
        const int64_t size = shape_count(&parameters[i]->tensor.shape);
        if (is_frozen(builder->options, parameters[i])) {
            builder->step->frozen_count += size;
        } else {
            builder->step->trained_count += size;
            parameters[(*trained)++] = parameters[i];
        }
    }
    return *trained > 0
               ? PARE_OK
               : error_set(error, PARE_INVALID_ARGUMENT, "--freeze leaves nothing to train");
}

static const char *suffixed(graph *network, const graph_value *value, const char *suffix) {
    return arena_format(&network->memory, "%s.%s", value->name, suffix);
}

static void append_average(graph *network, graph_value *average, graph_value *latest, double keep,
                           double take) {
    graph_value *next = graph_apply(network, &op_moving_average, suffixed(network, average, "next"),
                                    INPUTS(average, latest));
    node_set_float(network, value_producer(next), "keep", (float)keep);
    node_set_float(network, value_producer(next), "take", (float)take);
    graph_add_output(network, next);
}

static void use_batch_statistics(graph *network, graph_node *node, bool tracks) {
    graph_value *x = node->inputs[0];
    graph_value *running_mean = node->inputs[3];
    graph_value *running_variance = node->inputs[4];
    graph_value *mean =
        graph_apply(network, &op_batch_statistics, suffixed(network, x, "mean"), INPUTS(x));
    graph_value *variance = graph_add_value(network, suffixed(network, x, "variance"));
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

/* Makes `output` the only output, and puts batch norm in training mode. */
static pare_status end_at(graph *network, graph_value *output, const step_options *options,
                          bool tracks, pare_error *error) {
    for (size_t i = 0; i < network->output_count; i++) {
        network->outputs[i]->is_output = false;
    }
    network->output_count = 0;
    graph_add_output(network, output);
    TRY(graph_tidy(network, error));
    const size_t node_count = options->freezes_statistics ? 0 : network->node_count;
    for (size_t i = 0; i < node_count; i++) {
        graph_node *node = network->nodes[i];
        if (node->op != &op_batch_normalization || !value_is_constant(node->inputs[3]) ||
            !value_is_constant(node->inputs[4]) || is_frozen(options, node->inputs[1])) {
            continue;
        }
        /* One number for each channel has no spread to normalize by. */
        const shape *dims = &node->inputs[0]->tensor.shape;
        if (shape_count(dims) > dims->dims[1]) {
            use_batch_statistics(network, node, tracks);
        }
    }
    return graph_tidy(network, error);
}

pare_status step_graph_forward_only(graph *network, graph_value *output,
                                    const step_options *options, pare_error *error) {
    return end_at(network, output, options, false, error);
}

static graph_value *add_state(const step_builder *builder, const graph_value *parameter,
                              const char *role) {
    graph *network = builder->network;
    step_graph *step = builder->step;
    graph_value *value = graph_add_constant(network, suffixed(network, parameter, role),
                                            PARE_FLOAT32, parameter->tensor.shape, NULL);
    graph_value **state =
        arena_grow(&network->memory, step->state, step->state_count, sizeof(graph_value *));
    if (state != NULL && value != NULL) {
        step->state = state;
        state[step->state_count++] = value;
    }
    return value;
}

static pare_status append_update(void *user, graph_value *parameter, graph_value *gradient,
                                 pare_error *error) {
    const step_builder *builder = user;
    graph *network = builder->network;
    for (size_t i = 0; i < builder->options->hook_count; i++) {
        const train_hooks *hooks = &builder->options->hooks[i];
        if (hooks->gradient_ready != NULL) {
            TRY(hooks->gradient_ready(hooks->user, network, parameter, &gradient, error));
        }
    }
    const bool is_adamw = builder->options->optimizer == OPTIMIZER_ADAMW;
    graph_value *inputs[5] = {parameter, add_state(builder, parameter, "momentum")};
    size_t count = 2;
    if (is_adamw) {
        inputs[count++] = add_state(builder, parameter, "squares");
    }
    inputs[count] = gradient;
    inputs[count + 1] = builder->rates;
    TRY(graph_check(network, error));

    graph_node *update = graph_add_node(network, is_adamw ? &op_adamw_update : &op_sgd_update,
                                        parameter->name, inputs, count + 2);
    for (size_t i = 0; i < count; i++) {
        graph_value *next = graph_add_value(network, suffixed(network, inputs[i], "next"));
        node_add_output(network, update, next);
        graph_add_output(network, next);
    }
    node_set_int(network, update, "is_regularized",
                 layer_weights(parameter->consumers[0]) == parameter);
    return graph_check(network, error);
}

pare_status step_graph_init(step_graph *step, const model *subject, const task_def *task,
                            const step_options *options, pare_error *error) {
    *step = (step_graph){0};
    TRY(model_clone(subject, CLONE_SHARE_CONSTANTS, &step->clone, error));
    TRY(model_infer(&step->clone, options->batch_size, error));
    graph *network = step->clone.graph;
    TRY(task->append_loss(network, &options->loss, &step->loss, error));
    step_builder builder = {
        .step = step,
        .network = network,
        .options = options,
        .rates = graph_add_input(network, "rates", PARE_FLOAT32, SHAPE(UPDATE_RATE_COUNT)),
    };
    TRY(end_at(network, step->loss, options, true, error));
    TRY(model_infer(&step->clone, options->batch_size, error));

    graph_value **parameters;
    size_t count;
    TRY(choose_parameters(&builder, &parameters, &count, error));
    TRY(graph_differentiate(network, step->loss, parameters, count, append_update, &builder,
                            error));
    TRY(graph_tidy(network, error));
    return graph_infer(network, error);
}

void step_graph_release(step_graph *step) {
    model_release(&step->clone);
    *step = (step_graph){0};
}
