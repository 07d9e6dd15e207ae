/* Trains a classifier: a new last layer with a good start, and cross entropy over the classes. */
#include "base/log.h"
#include "graph/edit.h"
#include "graph/gradient_ops.h"
#include "graph/rules.h"
#include "models/families/backbone.h"
#include "ops/infer.h"
#include "tasks/decoders/scores.h"
#include "tasks/objectives/objective.h"
#include "tasks/ridge.h"

#include <assert.h>
#include <math.h>

/* Fitting costs the cube of the width. */
#define FIT_WIDTH_LIMIT 2560

typedef struct head {
    graph_node *layer; /* NULL when there is none. */
    graph_value *weights;
    int filter_axis;
    graph_node *bias_node; /* The layer or an Add after it; NULL without a bias. */
    size_t bias_input;
} head;

/* The last layer on the way to the first output. */
static head find_head(const graph *network) {
    head found = {0};
    graph_node *node = network->outputs[0]->producer;
    while (node != NULL && node->input_count > 0 && layer_weights(node) == NULL) {
        size_t data_input = node->op == &op_add && value_is_constant(node->inputs[0]) ? 1 : 0;
        if (node->op == &op_add && value_is_constant(node->inputs[1 - data_input])) {
            found.bias_node = node;
            found.bias_input = 1 - data_input;
        }
        node = node->inputs[data_input]->producer;
    }
    if (node != NULL && layer_weights(node) != NULL) {
        found.layer = node;
        found.weights = layer_weights(node);
        found.filter_axis = rules_of(node)->filter_axis(node);
        if (value_is_constant(node_input(node, 2))) {
            found.bias_node = node;
            found.bias_input = 2;
        }
    }
    return found;
}

/* Gives a constant input zeros, with its axis over the classes at a new length. */
static graph_value *resize_input(graph *network, graph_node *node, size_t index, int axis,
                                 int64_t length) {
    graph_value *value = node_own_constant(network, node, index);
    if (value != NULL) {
        shape dims = value->tensor.shape;
        dims.dims[axis] = length;
        graph_set_constant(network, value, PARE_FLOAT32, dims, NULL);
    }
    return value;
}

/* A Reshape after the head may spell out the number of classes. */
static void free_class_axis(graph *network, const head *last) {
    const int64_t old_count = last->weights->tensor.shape.dims[last->filter_axis];
    for (size_t i = last->layer->index; i < network->node_count; i++) {
        graph_node *node = network->nodes[i];
        if (node->op != &op_reshape || op_output(node)->data != NULL ||
            shape_count(&op_output(node)->shape) != shape_count(&op_output(last->layer)->shape)) {
            continue;
        }
        shape target = op_output(node)->shape;
        for (int axis = 0; axis < target.rank; axis++) {
            const bool is_class_axis = target.dims[axis] == old_count;
            target.dims[axis] = axis == 0 ? 0 : is_class_axis ? -1 : target.dims[axis];
        }
        node_set_input(network, node, 1,
                       graph_add_constant(network, "scores.shape", PARE_INT64, SHAPE(target.rank),
                                          target.dims));
        node_remove_attribute(node, "allowzero");
    }
}

static pare_status replace_head(model *subject, size_t class_count, uint64_t seed,
                                pare_error *error) {
    graph *network = subject->graph;
    const head last = find_head(network);
    if (last.layer == NULL) {
        return error_set(error, PARE_UNSUPPORTED, "no convolution or dense layer leads to it");
    }
    free_class_axis(network, &last);

    /* The new weights are chosen for a layer that takes them as they are. */
    node_remove_attribute(last.layer, "alpha");
    node_remove_attribute(last.layer, "beta");
    if (last.bias_node != NULL) {
        const shape *dims = &last.bias_node->inputs[last.bias_input]->tensor.shape;
        int axis = MAX(dims->rank - 1, 0);
        while (axis > 0 && dims->dims[axis] == 1) {
            axis--;
        }
        resize_input(network, last.bias_node, last.bias_input, axis, (int64_t)class_count);
    }
    graph_value *weights =
        resize_input(network, last.layer, 1, last.filter_axis, (int64_t)class_count);
    TRY(graph_check(network, error));

    /* Small weights, so that the first gradients do little harm to the layers beneath. */
    const int64_t count = shape_count(&weights->tensor.shape);
    const double bound = 0.1 / sqrt((double)count / (double)class_count);
    random_stream random = random_open(seed, "head", 0, 0);
    for (int64_t i = 0; i < count; i++) {
        tensor_set(&weights->tensor, i, random_uniform(&random, -bound, bound));
    }
    size_t score_count;
    TRY(graph_tidy(network, error));
    TRY(graph_infer(network, error));
    TRY(scores_count(&network->outputs[0]->tensor, &score_count, error));
    if (score_count != class_count) {
        return error_set(error, PARE_UNSUPPORTED, "node '%s' does not set the number of scores",
                         last.layer->name);
    }
    return PARE_OK;
}

/* Each image of the data has one class, and the loss is that of a softmax. A sigmoid of logits that
 * were trained so would mean nothing. */
static pare_status replace_final_sigmoid(graph *network, pare_error *error) {
    graph_value *logits = scores_sigmoid_input(network);
    if (logits == NULL) {
        return PARE_OK;
    }
    const shape *dims = &logits->tensor.shape;
    for (size_t i = 0; i < logits->consumer_count; i++) {
        graph_node *node = logits->consumers[i];
        if (node->op == &op_sigmoid) {
            node->op = &op_softmax;
            node_set_int(network, node, "axis", dims->dims[dims->rank - 1] > 1 ? -1 : 1);
        }
    }
    log_note("each image has one class, so a Softmax takes the place of the final Sigmoid");
    return graph_check(network, error);
}

static pare_status classify_attach_head(model *subject, const head_request *request, bool *is_new,
                                        pare_error *error) {
    if (dataset_class_count(request->data) < 2) {
        return error_set(error, PARE_FAILED, "the data has one class; a classifier needs two");
    }
    subject->task = TASK_CLASSIFY;
    *is_new = false;
    TRY(head_fit_classes(subject, &decoder_scores, request, replace_head, is_new, error));
    return replace_final_sigmoid(subject->graph, error);
}

static graph_value *classify_head_features(const graph *network) {
    const head last = find_head(network);
    if (last.layer == NULL || last.bias_node == NULL) {
        return NULL;
    }
    graph_value *features = last.layer->inputs[0];
    const shape *dims = &features->tensor.shape;
    const int64_t width = shape_product(dims, 1, dims->rank);
    const int64_t class_count = last.weights->tensor.shape.dims[last.filter_axis];
    bool is_dense =
        width * class_count == shape_count(&last.weights->tensor.shape) &&
        class_count == shape_count(&last.bias_node->inputs[last.bias_input]->tensor.shape);
    return is_dense && width <= FIT_WIDTH_LIMIT ? features : NULL;
}

/* A random head sends noise down the network until it has learnt, which undoes part of the
 * pretraining. So it starts as the least-squares fit of logits that give the right class odds of
 * about fifty to one. */
static pare_status classify_fit_head(graph *network, const tensor *features, const int32_t *labels,
                                     pare_error *error) {
    const head last = find_head(network);
    assert(last.layer != NULL && last.bias_node != NULL);
    const int64_t class_count = last.weights->tensor.shape.dims[last.filter_axis];
    const int64_t width = shape_product(&features->shape, 1, features->shape.rank);
    const ridge_problem problem = {
        .features = features->data,
        .labels = labels,
        .row_count = features->shape.dims[0],
        .width = width,
        .class_count = class_count,
        .target = log(50 * (double)(class_count - 1)),
        .weights = last.weights->tensor.data,
        .class_stride = last.filter_axis == 0 ? width : 1,
        .feature_stride = last.filter_axis == 0 ? 1 : class_count,
        .bias = last.bias_node->inputs[last.bias_input]->tensor.data,
    };
    return ridge_solve(&problem, error);
}

static pare_status classify_resize(model *subject, int size, pare_error *error) {
    (void)error;
    model_set_image_size(subject, size, size);
    return PARE_OK;
}

static pare_status classify_append_loss(model *subject, const loss_options *options,
                                        graph_value **loss, pare_error *error) {
    graph *network = subject->graph;
    graph_value *logits = scores_softmax_input(network);
    logits = logits == NULL ? scores_sigmoid_input(network) : logits;
    /* The loss starts with a softmax of its own, which probabilities must not get. */
    if (logits == NULL && scores_kind(network) != SCORES_LOGITS) {
        return error_set(error, PARE_UNSUPPORTED,
                         "the loss needs the model's logits, and it gives probabilities; export "
                         "it so that it ends in the logits, or in one Softmax or Sigmoid of them");
    }
    logits = logits == NULL ? network->outputs[0] : logits;
    size_t count;
    TRY(scores_count(&logits->tensor, &count, error));
    const shape dims = SHAPE(logits->tensor.shape.dims[0], (int64_t)count);
    if (logits->tensor.shape.rank != 2) {
        logits = graph_apply(network, &op_flatten, "logits", INPUTS(logits));
    }
    *loss = NULL;
    for (int is_taught = 0; is_taught <= (options->teacher_weight > 0); is_taught++) {
        graph_value *targets =
            graph_add_input(network, is_taught ? "teacher_targets" : "targets", PARE_FLOAT32, dims);
        graph_value *scores = logits;
        if (!is_taught && options->margins != NULL) {
            graph_value *margins = graph_add_constant(network, "margins", PARE_FLOAT32,
                                                      SHAPE(1, (int64_t)count), options->margins);
            scores = graph_apply(network, &op_sub, "adjusted_logits", INPUTS(logits, margins));
        }
        loss_add_term(network, options, is_taught,
                      graph_apply(network, &op_cross_entropy, "loss", INPUTS(scores, targets)),
                      loss);
    }
    return graph_check(network, error);
}

/* The loss compares one class with the others, which would lose what each sigmoid says alone. */
static pare_status classify_check_teacher(const model *student, const model *teacher,
                                          pare_error *error) {
    if (scores_kind(student->graph) == SCORES_SEPARATE ||
        scores_kind(teacher->graph) == SCORES_SEPARATE) {
        return error_set(
            error, PARE_UNSUPPORTED,
            "pare cannot yet distil scores that do not add up to 1, as those of a Sigmoid");
    }
    return PARE_OK;
}

static pare_status classify_fill_targets(const target_sources *from, const tensor *targets,
                                         pare_error *error) {
    (void)error;
    const loss_options *options = from->options;
    const batch *images = from->images;
    const size_t count = (size_t)targets[0].shape.dims[1];
    const float certainty = (float)(1 - options->label_smoothing);
    for (size_t row = 0; row < images->count; row++) {
        float *wanted = (float *)targets[0].data + row * count;
        for (size_t i = 0; i < count; i++) {
            wanted[i] = (float)(options->label_smoothing / (double)count);
        }
        if (options->teacher_weight < 1) {
            wanted[images->labels[row]] += certainty * images->mix_weight;
            wanted[images->mixed_labels[row]] += certainty * (1 - images->mix_weight);
        }
        if (from->teacher != NULL) {
            scores_probabilities(
                from->teacher, (float *)from->teacher_outputs->tensors[0].data + row * count, count,
                options->temperature, (float *)targets[1].data + row * count);
        }
    }
    return PARE_OK;
}

const objective_def objective_classification = {
    .defaults = {.batch_size = 32, .label_smoothing = 0.1, .min_crop_area = 0.35, .can_mix = true},
    .attach_head = classify_attach_head,
    .resize = classify_resize,
    .append_loss = classify_append_loss,
    .fill_targets = classify_fill_targets,
    .check_teacher = classify_check_teacher,
    .head_features = classify_head_features,
    .fit_head = classify_fit_head,
};
