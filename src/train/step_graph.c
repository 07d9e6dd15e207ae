/* Rewrites a model into one training step. */
#include "train/step_graph.h"

#include "base/name_map.h"
#include "graph/activations.h"
#include "graph/binarize.h"
#include "graph/edit.h"
#include "graph/gradient.h"
#include "ops/infer.h"

#include <fnmatch.h>
#include <string.h>

typedef struct sent_gradient {
    graph_value *parameter;
    graph_value *ticket;
} sent_gradient;

typedef struct step_builder {
    step_graph *step;
    graph *network;
    const train_step_options *options;
    graph_value *rates;
    sent_gradient *sent;
    size_t sent_count;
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

bool step_options_freeze(const train_step_options *options, const graph_value *parameter) {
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
        if (step_options_freeze(builder->options, parameters[i]) ||
            name_map_get(&builder->options->held, parameters[i]->name) != NULL) {
            builder->step->frozen_count += size;
        } else {
            builder->step->trained_count += size;
            parameters[(*trained)++] = parameters[i];
        }
    }
    return *trained > 0
               ? PARE_OK
               : error_set(error, PARE_INVALID_ARGUMENT, "freezing leaves nothing to train");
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

/* Leaves as outputs only `output`, `also` if it is one, and the updates; and puts batch norm in
 * training mode. */
static pare_status end_at(graph *network, graph_value *output, graph_value *also,
                          const train_step_options *options, bool tracks, pare_error *error) {
    const size_t output_count = network->output_count;
    graph_value **outputs =
        arena_copy(&network->memory, network->outputs, output_count, sizeof(graph_value *));
    TRY(graph_check(network, error));
    network->output_count = 0;
    for (size_t i = 0; i < output_count; i++) {
        outputs[i]->is_output = false;
        if (outputs[i] == also ||
            (outputs[i]->producer != NULL && op_is_update(outputs[i]->producer->op))) {
            graph_add_output(network, outputs[i]);
        }
    }
    graph_add_output(network, output);
    TRY(graph_tidy(network, error));
    const size_t node_count = options->freezes_statistics ? 0 : network->node_count;
    for (size_t i = 0; i < node_count; i++) {
        graph_node *node = network->nodes[i];
        if (node->op != &op_batch_normalization || !value_is_constant(node->inputs[3]) ||
            !value_is_constant(node->inputs[4]) || step_options_freeze(options, node->inputs[1])) {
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
                                    const train_step_options *options, pare_error *error) {
    return end_at(network, output, NULL, options, false, error);
}

typedef struct owned_state {
    const char *role;
    graph_value *value;
    const struct owned_state *earlier; /* Of the same owner. */
} owned_state;

graph_value *step_graph_add_state(step_graph *step, const char *name, const char *role,
                                  shape dims) {
    graph *network = step->clone.graph;
    arena *memory = &network->memory;
    graph_value *value = graph_add_constant(network, arena_format(memory, "%s.%s", name, role),
                                            PARE_FLOAT32, dims, NULL);
    graph_value **state = arena_grow(memory, step->state, step->state_count, sizeof(graph_value *));
    owned_state *entry = arena_allocate(memory, 1, sizeof *entry);
    const char *owner = arena_text(memory, name);
    if (state != NULL && value != NULL && entry != NULL && owner != NULL) {
        step->state = state;
        state[step->state_count++] = value;
        *entry = (owned_state){role, value, name_map_get(&step->states_by_owner, owner)};
        name_map_put(&step->states_by_owner, memory, owner, entry);
    }
    return value;
}

graph_value *step_graph_find_state(const step_graph *step, const char *name, const char *role) {
    const owned_state *entry = name_map_get(&step->states_by_owner, name);
    while (entry != NULL && strcmp(entry->role, role) != 0) {
        entry = entry->earlier;
    }
    return entry == NULL ? NULL : entry->value;
}

static graph_value *add_state(const step_builder *builder, const graph_value *parameter,
                              const char *role) {
    return step_graph_add_state(builder->step, parameter->name, role, parameter->tensor.shape);
}

/* As outputs, masks last while their parameters are frozen too. */
static void add_masks(const step_builder *builder) {
    graph *network = builder->network;
    for (size_t i = 0, count = network->value_count; i < count; i++) {
        if (name_map_get(&builder->options->masked, network->values[i]->name) != NULL) {
            graph_add_output(network, add_state(builder, network->values[i], "pruned"));
        }
    }
}

static bool holds_filters(const graph_value *parameter) {
    const graph_node *reader = parameter->consumers[0];
    return reader->op == &op_fake_quantize_filters || reader->op == &op_binarize ||
           (rules_of(reader)->filter_axis != NULL && reader->inputs[1] == parameter);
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
    if (builder->options->gradient_limit > 0) {
        const float limit = (float)builder->options->gradient_limit;
        graph_value *low =
            graph_add_constant(network, "limit", PARE_FLOAT32, (shape){0}, &(float){-limit});
        graph_value *high = graph_add_constant(network, "limit", PARE_FLOAT32, (shape){0}, &limit);
        gradient = graph_apply(network, &op_clip, suffixed(network, parameter, "clipped"),
                               INPUTS(gradient, low, high));
    }
    const bool is_adamw = builder->options->optimizer == OPTIMIZER_ADAMW;
    graph_value *inputs[6] = {parameter, add_state(builder, parameter, "momentum")};
    size_t count = 2;
    if (is_adamw) {
        inputs[count++] = add_state(builder, parameter, "squares");
    }
    inputs[count] = gradient;
    inputs[count + 1] = builder->rates;
    inputs[count + 2] = step_graph_find_state(builder->step, parameter->name, "pruned");
    TRY(graph_check(network, error));

    graph_node *update =
        graph_add_node(network, is_adamw ? &op_adamw_update : &op_sgd_update, parameter->name,
                       inputs, count + 2 + (inputs[count + 2] != NULL));
    for (size_t i = 0; i < count; i++) {
        graph_value *next = graph_add_value(network, suffixed(network, inputs[i], "next"));
        node_add_output(network, update, next);
        graph_add_output(network, next);
    }
    node_set_int(network, update, "is_regularized",
                 holds_filters(parameter) &&
                     name_map_get(&builder->options->unregularized, parameter->name) == NULL);
    if (is_adamw && name_map_get(&builder->options->rate_multiplied, parameter->name) != NULL) {
        node_set_float(network, update, "rate_factor", RATE_MULTIPLIER);
    }
    return graph_check(network, error);
}

static pare_status send_gradient(void *user, graph_value *parameter, graph_value *gradient,
                                 pare_error *error) {
    step_builder *builder = user;
    graph *network = builder->network;
    graph_value *ticket = graph_apply(network, &op_send_gradient,
                                      suffixed(network, parameter, "sent"), INPUTS(gradient));
    builder->sent =
        arena_grow(&network->memory, builder->sent, builder->sent_count, sizeof *builder->sent);
    if (builder->sent != NULL) {
        builder->sent[builder->sent_count++] = (sent_gradient){parameter, ticket};
    }
    return graph_check(network, error);
}

/* Alone, an update follows its gradient at once. Among ranks it waits for the end of the backward
 * pass, by when most gradients have come back. */
static pare_status append_backward(step_builder *builder, graph_value *const *parameters,
                                   size_t count, pare_error *error) {
    graph *network = builder->network;
    TRY(graph_differentiate(network, builder->step->loss, parameters, count,
                            builder->options->shares_gradients ? send_gradient : append_update,
                            builder, error));
    for (size_t i = 0; i < builder->sent_count; i++) {
        graph_value *parameter = builder->sent[i].parameter;
        graph_value *mean =
            graph_apply(network, &op_receive_gradient, suffixed(network, parameter, "received"),
                        INPUTS(builder->sent[i].ticket));
        TRY(graph_check(network, error));
        TRY(append_update(builder, parameter, mean, error));
    }
    return PARE_OK;
}

/* In an inferred graph, each Dropout becomes a product with a random mask. */
static void activate_dropouts(const step_builder *builder) {
    graph *network = builder->network;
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
                graph_apply(network, &op_dropout_mask, suffixed(network, node->outputs[0], "mask"),
                            INPUTS(builder->rates));
            node_set_ints(network, value_producer(mask), "shape", dims->dims, (size_t)dims->rank);
            node_set_float(network, value_producer(mask), "ratio", (float)ratio);
            node_set_int(network, value_producer(mask), "seed", builder->options->seed);
            node->op = &op_mul;
            node->input_count = 1;
            node_set_input(network, node, 1, mask);
        }
    }
}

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

pare_status graph_suit_kernels(graph *network, pare_error *error) {
    TRY(fold_indices(network, error));
    graph_join_activations(network);
    TRY(graph_tidy(network, error));
    return graph_infer(network, error);
}

pare_status step_graph_adapt(model *copy, const train_step_options *options, step_graph *step,
                             pare_error *error) {
    TRY(model_infer(copy, options->batch_size, error));
    for (size_t i = 0; i < options->hook_count; i++) {
        const train_hooks *hooks = &options->hooks[i];
        if (hooks->edit_copy != NULL) {
            TRY(hooks->edit_copy(hooks->user, copy, step, error));
            TRY(graph_tidy(copy->graph, error));
            TRY(graph_infer(copy->graph, error));
        }
    }
    return graph_suit_kernels(copy->graph, error);
}

pare_status step_graph_init(step_graph *step, const model *subject, const task_def *task,
                            const train_step_options *options, pare_error *error) {
    *step = (step_graph){0};
    TRY(model_clone(subject, CLONE_SHARE_CONSTANTS, &step->clone, error));
    TRY(step_graph_adapt(&step->clone, options, step, error));
    graph *network = step->clone.graph;
    TRY((task->objective == NULL ? task->append_loss : task->objective->append_loss)(
        &step->clone, &options->loss, &step->loss, error));
    step_builder builder = {
        .step = step,
        .network = network,
        .options = options,
        .rates = graph_add_input(network, "rates", PARE_FLOAT32, SHAPE(UPDATE_RATE_COUNT)),
    };
    activate_dropouts(&builder);
    step->scores = options->keeps_scores ? network->outputs[0] : NULL;
    TRY(end_at(network, step->loss, step->scores, options, true, error));
    TRY(model_infer(&step->clone, options->batch_size, error));

    graph_value **parameters;
    size_t count;
    TRY(choose_parameters(&builder, &parameters, &count, error));
    add_masks(&builder);
    TRY(append_backward(&builder, parameters, count, error));
    TRY(graph_tidy(network, error));
    return graph_infer(network, error);
}

void step_graph_release(step_graph *step) {
    model_release(&step->clone);
    *step = (step_graph){0};
}
