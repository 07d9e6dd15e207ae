/* Puts together the spec's architecture and its pretrained file. */
#include "compat/tao/network.h"

#include "base/log.h"
#include "compat/tao/spec.h"
#include "fuse/curve.h"
#include "graph/edit.h"
#include "graph/measure.h"
#include "graph/rules.h"
#include "models/families/architecture.h"
#include "models/families/layers.h"
#include "models/image_input.h"
#include "models/model_file.h"
#include "ops/op.h"
#include "tasks/decoders/scores.h"
#include "tasks/task.h"
#include "train/trainable.h"
#include "workflow/step.h"

#include <string.h>
#include <strings.h>

int64_t node_parameter_count(const graph_node *node) {
    return node->op == &op_batch_normalization ? 4 * shape_count(&op_input(node, 1)->shape)
                                               : node_measure(node).parameters;
}

int64_t network_parameter_count(const graph *network) {
    int64_t count = 0;
    for (size_t i = 0; i < network->node_count; i++) {
        count += node_parameter_count(network->nodes[i]);
    }
    return count;
}

static bool knows_classes(const model *subject, const dataset *data) {
    size_t count = 0;
    bool knows =
        task_count_classes(subject, &count, NULL) == PARE_OK && count == dataset_class_count(data);
    for (size_t i = 0; i < subject->class_count && knows; i++) {
        knows = strcmp(subject->class_names[i], dataset_class_names(data)[i]) == 0;
    }
    return knows;
}

static uint64_t spec_seed(const json_t *spec) {
    return (uint64_t)json_integer_at(spec, "train_config.random_seed");
}

static bool is_architecture(const json_t *spec, const char *name) {
    return strcasecmp(json_text_at(spec, "model_config.arch"), name) == 0;
}

/* Unless asked to retain them, TAO's VGG has global pooling in place of its hidden dense layers,
 * which hold most of the weights and take images of only one size. */
static pare_status give_vgg_common_head(const json_t *spec, model *subject, pare_error *error) {
    if (!is_architecture(spec, "vgg") || spec_flag(spec, "model_config.retain_head")) {
        return PARE_OK;
    }
    graph *network = subject->graph;
    size_t class_count;
    TRY(model_infer(subject, 2, error));
    TRY(task_count_classes(subject, &class_count, error));
    graph_node *flatten = NULL;
    for (size_t i = 0; i < network->node_count; i++) {
        graph_node *node = network->nodes[i];
        if (node->op == &op_flatten && node->inputs[0]->producer != NULL &&
            node->inputs[0]->producer->op == &op_max_pool) {
            flatten = node;
        }
    }
    if (flatten == NULL) {
        return PARE_OK;
    }
    layer_builder layers = {.network = network, .seed = spec_seed(spec), .scope = ""};
    flatten->outputs[0]->declared.dims[1] = flatten->inputs[0]->tensor.shape.dims[1];
    graph_value *pooled = layer_global_pool(&layers, "avg_pool", flatten->inputs[0]);
    graph_value *logits = layer_linear(&layers, HEAD_NAME, flatten->outputs[0], (int)class_count);
    TRY(graph_check(network, error));
    node_set_input(network, flatten, 0, pooled);
    network->outputs[0]->is_output = false;
    logits->is_output = true;
    network->outputs[0] = logits;
    return graph_tidy(network, error);
}

/* A file that stores no preprocessing, as from TAO's own export, is taken to have the spec's. */
static pare_status fit_to_spec(const json_t *spec, const dataset *data, model *subject,
                               pare_error *error) {
    const preprocess_spec wanted = spec_preprocessing(spec, "train_config");
    subject->task = subject->task == NULL ? TASK_CLASSIFY : subject->task;
    if (!model_has_task(subject, TASK_CLASSIFY)) {
        return error_set(error, PARE_UNSUPPORTED, "it is no classifier");
    }
    if (subject->preprocess.channels == 0) {
        preprocess_spec guess;
        TRY(model_image_input(subject, wanted.width, wanted.height, &guess, error));
        subject->preprocess = wanted;
        subject->preprocess.is_channels_last = guess.is_channels_last;
    }
    TRY(model_make_trainable(subject, 0, error));
    if (!knows_classes(subject, data)) {
        TRY(give_vgg_common_head(spec, subject, error));
    }
    return network_change_input(subject, &wanted, error);
}

static pare_status open_pretrained(const char *path, const json_t *spec, const dataset *data,
                                   model *out, byte_writer *attachment, pare_error *error) {
    TRY(model_load_attached(path, out, attachment, error));
    const pare_status status = fit_to_spec(spec, data, out, error);
    return status == PARE_OK ? PARE_OK
                             : error_prepend(error, status, "cannot start from '%s'", path);
}

static pare_status build_other(const json_t *spec, int class_count, model *out, pare_error *error) {
    const char *name = json_text_at(spec, "model_config.arch");
    const long long depth = json_integer_at(spec, "model_config.n_layers");
    const bool is_built = strcasecmp(name, "mobilenet_v1") == 0 ||
                          strcasecmp(name, "mobilenet_v2") == 0 ||
                          strcasecmp(name, "efficientnet_b0") == 0;
    const bool is_vgg16 = strcasecmp(name, "vgg") == 0 && depth == 16;
    if (!is_built && !is_vgg16) {
        return error_set(error, PARE_UNSUPPORTED,
                         "pare builds resnet, vgg 16, mobilenet_v1, mobilenet_v2 and "
                         "efficientnet_b0, but not this '%s'; export one to ONNX, with TAO 5 or "
                         "PyTorch, and give that file as pretrained_model_path",
                         name);
    }
    const preprocess_spec input = spec_preprocessing(spec, "train_config");
    const architecture_options options = {class_count, input.channels, input.width, input.height,
                                          .seed = spec_seed(spec)};
    TRY(architecture_build(is_vgg16 ? "vgg16" : name, &options, out, error));
    if (is_vgg16) {
        /* It has no batch norm to take up inputs as large as those of the mode "caffe". */
        TRY(give_vgg_common_head(spec, out, error));
        return network_change_input(out, &input, error);
    }
    out->preprocess = input;
    return model_infer(out, 2, error);
}

/* TAO's users ask for a model's ends by these names. */
static pare_status name_ends(model *subject, pare_error *error) {
    graph *network = subject->graph;
    graph_value *input = network->inputs[0];
    if (graph_find_value(network, INPUT_NAME) == NULL) {
        graph_value *named = graph_add_input(network, INPUT_NAME, PARE_FLOAT32, input->declared);
        TRY(graph_check(network, error));
        memcpy(named->dim_names, input->dim_names, sizeof named->dim_names);
        graph_replace_uses(network, input, named);
        input->kind = VALUE_COMPUTED;
        network->inputs[0] = named;
        network->input_count = 1;
    }
    if (scores_softmax_input(network) == NULL && network->outputs[0]->tensor.shape.rank == 2) {
        graph_value *logits = network->outputs[0];
        graph_value *scores = graph_apply(network, &op_softmax, OUTPUT_NAME, INPUTS(logits));
        TRY(graph_check(network, error));
        logits->is_output = false;
        scores->is_output = true;
        network->outputs[0] = scores;
    }
    TRY(graph_tidy(network, error));
    return model_infer(subject, 2, error);
}

/* As in TAO, a file that does not fit the spec's architecture takes its place, as a pruned one
 * does. */
static pare_status assemble(const json_t *spec, const dataset *data, model *source,
                            spec_network *out, pare_error *error) {
    const char *path = json_text_at(spec, "train_config.pretrained_model_path");
    const int class_count = (int)dataset_class_count(data);
    const bool is_resnet = is_architecture(spec, "resnet");
    if (!is_resnet) {
        spec_warn_unused(spec, NAMES("model_config.use_bias", "model_config.use_pooling",
                                     "model_config.all_projections",
                                     is_architecture(spec, "vgg") ? "model_config.use_batch_norm"
                                                                  : "model_config.retain_head",
                                     "model_config.use_imagenet_head", "model_config.dropout",
                                     "model_config.activation"));
    }
    if (*path == '\0') {
        return is_resnet ? resnet_from_spec(spec, class_count, false, &out->subject, error)
                         : build_other(spec, class_count, &out->subject, error);
    }
    TRY(open_pretrained(path, spec, data, source, &out->attachment, error));
    bool fits = false;
    if (is_resnet) {
        const bool strides_as_timm = resnet_strides_as_timm(source);
        TRY(resnet_from_spec(spec, class_count, strides_as_timm, &out->subject, error));
        resnet_take_weights(out, source, knows_classes(source, data), &fits);
        if (fits && strides_as_timm) {
            log_note("the weights of '%s' need max pooling, and strides on the 3x3 convolutions, "
                     "so the network has those",
                     path);
        }
    }
    out->has_new_head = fits && !knows_classes(source, data);
    if (!fits) {
        log_note("the layers are those of '%s', not of model_config", path);
        model_release(&out->subject);
        out->subject = *source;
        *source = (model){0};
    }
    return PARE_OK;
}

/* Two fields that TAO follows for networks which pare builds in only one way. */
static pare_status check_variant(const json_t *spec, const graph *network, pare_error *error) {
    bool has_swish = false;
    bool has_dropout = false;
    for (size_t i = 0; i < network->node_count; i++) {
        curve part;
        activation rule;
        has_swish |=
            curve_of_activation(network->nodes[i], &part, &rule) && rule.kind == ACTIVATION_SWISH;
        has_dropout |= network->nodes[i]->op == &op_dropout;
    }
    const char *wanted = json_text_at(spec, "model_config.activation.activation_type");
    if (is_architecture(spec, "efficientnet_b0") && has_swish && *wanted != '\0' &&
        strcasecmp(wanted, "swish") != 0) {
        return error_set(error, PARE_UNSUPPORTED,
                         "this EfficientNet has swish, not the spec's '%s'; take the activation "
                         "out, or give such a network in ONNX as pretrained_model_path",
                         wanted);
    }
    if (is_architecture(spec, "vgg") && spec_flag(spec, "model_config.retain_head") &&
        json_number_at(spec, "model_config.dropout") > 0 && !has_dropout) {
        return error_set(error, PARE_UNSUPPORTED,
                         "this VGG's head has no dropout; take dropout or retain_head out of the "
                         "spec");
    }
    return PARE_OK;
}

static void set_batch_norms(const json_t *config, graph *network) {
    for (size_t i = 0; i < network->node_count && config != NULL; i++) {
        graph_node *node = network->nodes[i];
        if (node->op == &op_batch_normalization) {
            node_set_float(network, node, "momentum", (float)json_number_at(config, "momentum"));
        }
        if (node->op == &op_batch_normalization && json_number_at(config, "epsilon") > 0) {
            node_set_float(network, node, "epsilon", (float)json_number_at(config, "epsilon"));
        }
    }
}

pare_status network_from_spec(const json_t *spec, const dataset *data, spec_network *out,
                              pare_error *error) {
    model source = {0};
    const pare_status status = assemble(spec, data, &source, out, error);
    model_release(&source);
    TRY(status);
    model *subject = &out->subject;
    TRY(name_ends(subject, error));
    TRY(check_variant(spec, subject->graph, error));
    set_batch_norms(json_at(spec, "model_config.batch_norm_config"), subject->graph);
    bool is_replaced;
    TRY(task_classify.objective->attach_head(
        subject, &(head_request){data, .seed = spec_seed(spec)}, &is_replaced, error));
    out->has_new_head |= is_replaced;
    TRY(model_infer(subject, 2, error));
    return knows_classes(subject, data)
               ? PARE_OK
               : error_set(error, PARE_FAILED,
                           "the pretrained model has these classes in another order; give that "
                           "order with --classmap");
}
