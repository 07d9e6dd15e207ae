/* Makes a training step of a case. */
#include "device/check/cases.h"

#include "device/rewrites.h"
#include "graph/edit.h"
#include "graph/gradient.h"
#include "graph/update_math.h"
#include "ops/infer.h"

#include <fnmatch.h>

#define GRADIENT_LIMIT 0.01F

typedef struct step_maker {
    const train_case *source;
    bool takes_adamw;
    graph_value *rates;
    graph_value *mask;
    case_step *out;
} step_maker;

pare_status case_model_init(const train_case *source, model *subject, pare_error *error) {
    *subject = (model){.graph = graph_create()};
    if (subject->graph == NULL) {
        return error_out_of_memory(error);
    }
    case_builder builder = {subject, subject->graph, random_open(1, source->name, 0, 0)};
    graph_value *images =
        graph_add_input(builder.network, "images", PARE_FLOAT32,
                        SHAPE(DIM_DYNAMIC, source->channels, source->height, source->width));
    graph_add_output(builder.network, source->build(&builder, images));
    return graph_tidy(builder.network, error);
}

static graph_value *append_cross_entropy(graph *network, graph_value *logits, const char *input,
                                         float weight) {
    graph_value *targets =
        graph_add_input(network, input, PARE_FLOAT32, SHAPE(CASE_BATCH_SIZE, CASE_CLASS_COUNT));
    graph_value *loss = graph_apply(network, &op_cross_entropy, "loss", INPUTS(logits, targets));
    node_set_float(network, value_producer(loss), "weight", weight);
    return loss;
}

/* The loss starts with a softmax of its own, so it reads what comes before the model's. */
static graph_value *append_loss(graph *network, graph_value *scores, bool has_teacher) {
    graph_value *logits =
        scores->producer->op == &op_softmax ? scores->producer->inputs[0] : scores;
    if (logits->tensor.shape.rank != 2) {
        logits = graph_apply(network, &op_flatten, "logits", INPUTS(logits));
    }
    graph_value *loss = append_cross_entropy(network, logits, "targets", has_teacher ? 0.4F : 1);
    if (!has_teacher) {
        return loss;
    }
    graph_value *taught = append_cross_entropy(network, logits, "teacher_targets", 2.4F);
    node_set_float(network, value_producer(taught), "temperature", 2);
    node_set_int(network, value_producer(taught), "is_relative", 1);
    return graph_apply(network, &op_add, "loss", INPUTS(loss, taught));
}

static bool is_frozen(const train_case *source, const graph_value *parameter) {
    return source->frozen != NULL && fnmatch(source->frozen, parameter->name, 0) == 0;
}

/* Leaves the graph inferred, with the loss as its first output. */
static pare_status make_forward_pass(step_maker *self, pare_error *error) {
    case_step *out = self->out;
    graph *network = out->subject.graph;
    TRY(model_infer(&out->subject, CASE_BATCH_SIZE, error));
    TRY(graph_suit_device(network, error));
    graph_value *end = network->outputs[0];
    out->loss =
        end->tensor.shape.rank == 0 ? end : append_loss(network, end, self->source->has_teacher);
    self->rates = graph_add_input(network, "rates", PARE_FLOAT32, SHAPE(UPDATE_RATE_COUNT));
    graph_activate_dropouts(network, self->rates, 0);
    end->is_output = false;
    network->output_count = 0;
    graph_add_output(network, out->loss);
    for (size_t i = 0, count = network->node_count; i < count; i++) {
        graph_node *node = network->nodes[i];
        if (!self->source->freezes_statistics && node_can_use_batch_statistics(node) &&
            !is_frozen(self->source, node->inputs[1])) {
            node_use_batch_statistics(network, node, true);
        }
    }
    TRY(graph_tidy(network, error));
    return model_infer(&out->subject, CASE_BATCH_SIZE, error);
}

static graph_value *add_state(graph *network, const graph_value *parameter, const char *role) {
    return graph_add_constant(network, suffixed_name(network, parameter, role), PARE_FLOAT32,
                              parameter->tensor.shape, NULL);
}

static pare_status append_update(void *user, graph_value *parameter, graph_value *gradient,
                                 pare_error *error) {
    step_maker *self = user;
    case_step *out = self->out;
    graph *network = out->subject.graph;
    if (out->parameter_count == CASE_PARAMETER_LIMIT) {
        return error_set(error, PARE_FAILED, "a case has too many parameters");
    }
    out->parameters[out->parameter_count] = parameter;
    out->gradients[out->parameter_count++] = gradient;
    if (!gradient->is_output) {
        graph_add_output(network, gradient);
    }
    parameter_update update = {.weights = parameter,
                               .momentum = add_state(network, parameter, "momentum"),
                               .gradient = gradient,
                               .rates = self->rates,
                               .gradient_limit = self->source->is_restrained ? GRADIENT_LIMIT : 0,
                               .rate_factor = 1};
    update.squares = self->takes_adamw ? add_state(network, parameter, "squares") : NULL;
    if (self->source->is_restrained && strcmp(parameter->name, "masked") == 0) {
        update.pruned = self->mask = add_state(network, parameter, "pruned");
    }
    graph_append_update(network, update);
    return graph_check(network, error);
}

static pare_status append_backward_pass(step_maker *self, pare_error *error) {
    graph *network = self->out->subject.graph;
    size_t count = 0;
    graph_value **parameters = graph_parameters(network, &network->memory, &count);
    TRY(graph_check(network, error));
    size_t trained = 0;
    for (size_t i = 0; i < count; i++) {
        if (!is_frozen(self->source, parameters[i])) {
            parameters[trained++] = parameters[i];
        }
    }
    TRY(graph_differentiate(network, self->out->loss, parameters, trained, append_update, self,
                            error));
    return graph_tidy(network, error);
}

static pare_status fill_inputs(const step_maker *self, pare_error *error) {
    static const update_rates rates = {.learning_rate = 0.1F,
                                       .weight_decay = 0.05F,
                                       .l1 = 0.01F,
                                       .momentum = 0.9F,
                                       .momentum_correction = 10,
                                       .squares_correction = 31.6F,
                                       .step = 5,
                                       .squares_share = 0.001F,
                                       .epsilon = ADAM_EPSILON,
                                       .l2 = 0.02F};
    case_step *out = self->out;
    graph *network = out->subject.graph;
    random_stream random = random_open(2, self->source->name, 0, 0);
    for (size_t i = 0; i + 1 < network->input_count; i++) {
        const int64_t count = shape_count(&network->inputs[i]->tensor.shape);
        float *data = arena_allocate(&network->memory, (size_t)count, sizeof *data);
        for (int64_t k = 0; k < count && data != NULL; k++) {
            const bool is_label =
                (k / CASE_CLASS_COUNT + (int64_t)i) % CASE_CLASS_COUNT == k % CASE_CLASS_COUNT;
            data[k] = i == 0 ? (float)random_normal(&random) : (is_label ? 0.9F : 0.05F);
        }
        out->inputs[i] = data;
    }
    out->inputs[network->input_count - 1] = &rates;
    const graph_value *mask = self->mask;
    for (int64_t i = 0; mask != NULL && i < shape_count(&mask->tensor.shape); i++) {
        tensor_set(&mask->tensor, i, (double)random_below(&random, 2));
    }
    return graph_check(network, error);
}

pare_status case_step_init(const train_case *source, bool takes_adamw, case_step *out,
                           pare_error *error) {
    *out = (case_step){0};
    step_maker self = {.source = source, .takes_adamw = takes_adamw, .out = out};
    TRY(case_model_init(source, &out->subject, error));
    TRY(make_forward_pass(&self, error));
    TRY(append_backward_pass(&self, error));
    graph *network = out->subject.graph;
    TRY(graph_infer(network, error));
    if (source->add_outputs != NULL) {
        source->add_outputs(
            &(case_builder){&out->subject, network, random_open(3, source->name, 0, 0)},
            network->inputs[0]);
        TRY(graph_infer(network, error));
    }
    return fill_inputs(&self, error);
}
