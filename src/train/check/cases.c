/* Makes a training step of a case. */
#include "train/check/cases.h"
#include "graph/edit.h"
#include "ops/infer.h"

#define GRADIENT_LIMIT 0.01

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

static pare_status append_loss(model *subject, const loss_options *options, graph_value **loss,
                               pare_error *error) {
    *loss = subject->graph->outputs[0];
    return (*loss)->tensor.shape.rank == 0
               ? PARE_OK
               : task_classify.append_loss(subject, options, loss, error);
}

static pare_status keep_gradient(void *user, graph *step, graph_value *parameter,
                                 graph_value **gradient, pare_error *error) {
    case_step *prepared = user;
    if (prepared->parameter_count == CASE_PARAMETER_LIMIT) {
        return error_set(error, PARE_FAILED, "a case has too many parameters");
    }
    prepared->parameters[prepared->parameter_count] = parameter;
    prepared->gradients[prepared->parameter_count++] = *gradient;
    if (!(*gradient)->is_output) {
        graph_add_output(step, *gradient);
    }
    return PARE_OK;
}

static pare_status fill_inputs(const train_case *source, case_step *out, pare_error *error) {
    static const update_rates rates = {0.1F,
                                       0.05F,
                                       0.01F,
                                       0.9F,
                                       10,
                                       31.6F,
                                       .step = 5,
                                       .squares_share = 0.001F,
                                       .epsilon = ADAM_EPSILON,
                                       .l2 = 0.02F};
    graph *network = out->step.clone.graph;
    random_stream random = random_open(2, source->name, 0, 0);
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
    const graph_value *mask = step_graph_find_state(&out->step, "masked", "pruned");
    for (int64_t i = 0; mask != NULL && i < shape_count(&mask->tensor.shape); i++) {
        tensor_set(&mask->tensor, i, (double)random_below(&random, 2));
    }
    return graph_check(network, error);
}

pare_status case_step_init(const train_case *source, optimizer_kind optimizer, case_step *out,
                           pare_error *error) {
    *out = (case_step){0};
    TRY(case_model_init(source, &out->subject, error));
    const train_hooks hooks = {.user = out, .gradient_ready = keep_gradient};
    train_step_options options = {
        .batch_size = CASE_BATCH_SIZE,
        .optimizer = optimizer,
        .loss = {.teacher_weight = source->has_teacher ? 0.6 : 0, .temperature = 2},
        .gradient_limit = source->is_restrained ? GRADIENT_LIMIT : 0,
        .frozen = &source->frozen,
        .frozen_count = source->frozen != NULL,
        .freezes_statistics = source->freezes_statistics,
        .hooks = &hooks,
        .hook_count = 1,
    };
    if (source->is_restrained &&
        !name_map_put(&options.masked, &out->subject.graph->memory, "masked", out)) {
        return error_out_of_memory(error);
    }
    TRY(step_graph_init(&out->step, &out->subject, &(task_def){.append_loss = append_loss},
                        &options, error));
    graph *network = out->step.clone.graph;
    if (source->add_outputs != NULL) {
        source->add_outputs(
            &(case_builder){&out->step.clone, network, random_open(3, source->name, 0, 0)},
            network->inputs[0]);
        TRY(graph_infer(network, error));
    }
    return fill_inputs(source, out, error);
}

void case_step_release(case_step *prepared) {
    step_graph_release(&prepared->step);
    model_release(&prepared->subject);
}
