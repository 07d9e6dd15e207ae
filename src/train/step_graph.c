/* Rewrites a model into one training step. */
#include "train/step_graph.h"

#include "base/name_map.h"
#include "device/rewrites.h"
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
            (outputs[i]->producer != NULL && outputs[i]->producer->op->is_update)) {
            graph_add_output(network, outputs[i]);
        }
    }
    graph_add_output(network, output);
    TRY(graph_tidy(network, error));
    const size_t node_count = options->freezes_statistics ? 0 : network->node_count;
    for (size_t i = 0; i < node_count; i++) {
        graph_node *node = network->nodes[i];
        if (node_can_use_batch_statistics(node) && !step_options_freeze(options, node->inputs[1])) {
            node_use_batch_statistics(network, node, tracks);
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
    const train_step_options *options = builder->options;
    const bool is_adamw = options->optimizer == OPTIMIZER_ADAMW;
    const bool is_multiplied = name_map_get(&options->rate_multiplied, parameter->name) != NULL;
    parameter_update update = {
        .weights = parameter,
        .gradient = gradient,
        .rates = builder->rates,
        .pruned = step_graph_find_state(builder->step, parameter->name, "pruned"),
        .gradient_limit = (float)options->gradient_limit,
        .rate_factor = is_adamw && is_multiplied ? RATE_MULTIPLIER : 1,
        .is_unregularized = name_map_get(&options->unregularized, parameter->name) != NULL};
    update.momentum = add_state(builder, parameter, "momentum");
    update.squares = is_adamw ? add_state(builder, parameter, "squares") : NULL;
    graph_append_update(network, update);
    return graph_check(network, error);
}

static pare_status send_gradient(void *user, graph_value *parameter, graph_value *gradient,
                                 pare_error *error) {
    step_builder *builder = user;
    graph *network = builder->network;
    graph_value *ticket = graph_apply(network, &op_send_gradient,
                                      suffixed_name(network, parameter, "sent"), INPUTS(gradient));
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
        graph_value *mean = graph_apply(network, &op_receive_gradient,
                                        suffixed_name(network, parameter, "received"),
                                        INPUTS(builder->sent[i].ticket));
        TRY(graph_check(network, error));
        TRY(append_update(builder, parameter, mean, error));
    }
    return PARE_OK;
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
    return graph_suit_device(copy->graph, error);
}

pare_status step_graph_init(step_graph *step, const model *subject, const task_def *task,
                            const train_step_options *options, pare_error *error) {
    *step = (step_graph){0};
    TRY(model_clone(subject, CLONE_SHARE_CONSTANTS, &step->clone, error));
    TRY(step_graph_adapt(&step->clone, options, step, error));
    graph *network = step->clone.graph;
    TRY(task->objective->append_loss(&step->clone, &options->loss, &step->loss, error));
    step_builder builder = {
        .step = step,
        .network = network,
        .options = options,
        .rates = graph_add_input(network, "rates", PARE_FLOAT32, SHAPE(UPDATE_RATE_COUNT)),
    };
    graph_activate_dropouts(network, builder.rates, options->seed);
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
