/* Classification: reading a model's scores, and the loss. */
#include "tasks/classify.h"

#include "graph/gradient.h"
#include "models/backbone.h"
#include "models/image_input.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* ImageNet's classes; TensorFlow's models put a background before them. */
#define IMAGENET_CLASS_COUNT 1000

/* The node that computes a value, behind those that only reshape or round it. */
static const graph_node *source_node(const graph_value *value) {
    const graph_node *node = value->producer;
    while (node != NULL && (node->op->is_view || node->op == &op_cast ||
                            node->op == &op_quantize_linear || node->op == &op_dequantize_linear)) {
        node = node->inputs[0]->producer;
    }
    return node;
}

static const graph_node *final_node(const graph *network) {
    return source_node(network->outputs[0]);
}

static bool comes_from(const graph_value *value, const op_def *op) {
    const graph_node *node = source_node(value);
    return node != NULL && node->op == op;
}

static bool is_one_number(const graph_value *value) {
    return value_is_constant(value) && shape_count(&value->tensor.shape) == 1;
}

/* If the node gives probabilities whenever it is given them, the input that has them; or NULL. */
static const graph_value *passed_scores(const graph_node *node) {
    const op_def *op = node->op;
    if (op == &op_clip || op == &op_transpose || op == &op_slice || op == &op_gather ||
        op == &op_reduce_mean || op == &op_global_average_pool) {
        return node->inputs[0];
    }
    /* An ensemble adds the probabilities of its members, and divides by their number. */
    if ((op == &op_add || op == &op_sum) && !value_is_constant(node->inputs[0]) &&
        !value_is_constant(node->inputs[node->input_count - 1])) {
        return node->inputs[0];
    }
    if ((op == &op_mul || op == &op_div) && is_one_number(node->inputs[1])) {
        return node->inputs[0];
    }
    return op == &op_mul && is_one_number(node->inputs[0]) ? node->inputs[1] : NULL;
}

static bool ends_a_softmax(const graph_node *node) {
    return node->op == &op_softmax ||
           (node->op == &op_exp && comes_from(node->inputs[0], &op_log_softmax)) ||
           (node->op == &op_div && comes_from(node->inputs[0], &op_exp) &&
            comes_from(node->inputs[1], &op_reduce_sum));
}

score_kind classify_score_kind(const graph *network) {
    bool is_part = false; /* Some of a softmax's shares no longer add up to a whole. */
    for (const graph_node *node = final_node(network); node != NULL;) {
        if (node->op == &op_sigmoid || node->op == &op_hard_sigmoid) {
            return SCORES_SEPARATE;
        }
        if (ends_a_softmax(node)) {
            return is_part ? SCORES_SEPARATE : SCORES_SHARES;
        }
        is_part |= node->op == &op_slice || node->op == &op_gather;
        const graph_value *scores = passed_scores(node);
        node = scores == NULL ? NULL : source_node(scores);
    }
    return SCORES_LOGITS;
}

graph_value *classify_softmax_input(const graph *network) {
    const graph_node *node = final_node(network);
    return node != NULL && node->op == &op_softmax ? node->inputs[0] : NULL;
}

graph_value *classify_sigmoid_input(const graph *network) {
    const graph_node *node = final_node(network);
    return node != NULL && node->op == &op_sigmoid ? node->inputs[0] : NULL;
}

/* A layer may be followed by its bias and, in a quantized model, by its scales; and SqueezeNet's by
 * a Relu and pooling. */
static bool ends_in_layer(const graph *network) {
    const graph_node *node = final_node(network);
    while (node != NULL && node->op->count_macs == NULL &&
           (node->op->is_view || node->op == &op_add || node->op == &op_mul ||
            node->op == &op_cast || node->op == &op_relu || node->op == &op_global_average_pool ||
            node->op == &op_quantize_linear || node->op == &op_dequantize_linear)) {
        node = node->inputs[node->input_count > 1 && value_is_constant(node->inputs[0])]->producer;
    }
    return node != NULL && node->op->count_macs != NULL;
}

pare_status classify_recognize(const model *subject, bool *is_classifier, pare_error *error) {
    const graph_node *last = final_node(subject->graph);
    const bool says_so = subject->class_count > 0 ||
                         (last != NULL && (last->op == &op_softmax || last->op == &op_log_softmax));
    size_t count = 0;
    if (says_so || ends_in_layer(subject->graph)) {
        TRY(model_score_count(subject, &count, error));
    }
    *is_classifier =
        says_so ? count > 1 : count == IMAGENET_CLASS_COUNT || count == IMAGENET_CLASS_COUNT + 1;
    return PARE_OK;
}

pare_status classify_score_count(const tensor *scores, size_t *count, pare_error *error) {
    *count = score_row_length(scores);
    if (*count == 0) {
        return error_set(error, PARE_UNSUPPORTED,
                         "the model is no classifier: its first output is %s %s, not one row of "
                         "float scores for each image",
                         type_name(scores->type), shape_text(&scores->shape).text);
    }
    return PARE_OK;
}

static pare_status classify_count_classes(const model *subject, const task_outputs *outputs,
                                          size_t *count, pare_error *error) {
    (void)subject;
    return classify_score_count(&outputs->tensors[0], count, error);
}

bool classify_outranks(const float *scores, size_t a, size_t b) {
    float first = isnan(scores[a]) ? -INFINITY : scores[a];
    float second = isnan(scores[b]) ? -INFINITY : scores[b];
    return first > second || (first == second && a < b);
}

static json_t *describe_class(const model *subject, const float *probabilities, size_t index) {
    return json_pack("{s:o, s:I, s:o}", "class", task_class_name(subject, index), "index",
                     (json_int_t)index, "score", json_finite(probabilities[index]));
}

static int compare_ranks(const void *a, const void *b, void *scores) {
    return classify_outranks(scores, *(const size_t *)a, *(const size_t *)b) ? -1 : 1;
}

/* Starts `order` with the best classes, sorted. Of many classes, most are passed over at a glance.
 */
static void rank_best(float *scores, size_t count, size_t top_count, size_t *order) {
    size_t kept = 0;
    bool has_sorted = false;
    for (size_t i = 0; i < count; i++) {
        if (!has_sorted || classify_outranks(scores, i, order[top_count - 1])) {
            order[kept++] = i;
        }
        if (kept == 2 * top_count || i + 1 == count) {
            qsort_r(order, kept, sizeof *order, compare_ranks, scores);
            kept = top_count;
            has_sorted = true;
        }
    }
}

/* The probabilities that one row of a model's scores stands for. */
static void read_probabilities(const model *subject, const float *scores, size_t count,
                               double temperature, float *probabilities) {
    const score_kind kind = classify_score_kind(subject->graph);
    if (kind == SCORES_SEPARATE) {
        memcpy(probabilities, scores, count * sizeof *scores);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        probabilities[i] = kind == SCORES_SHARES ? logf(MAX(scores[i], FLT_MIN)) : scores[i];
    }
    softmax_with_temperature(probabilities, (int64_t)count, temperature, probabilities);
}

static json_t *classify_describe(const model *subject, const task_outputs *outputs, size_t row,
                                 const sample *found, size_t top_count) {
    (void)found;
    const shape *dims = &outputs->tensors[0].shape;
    const size_t count = (size_t)shape_product(dims, 1, dims->rank);
    json_t *answer = NULL;
    float *scores = (float *)outputs->tensors[0].data + row * count;
    arena memory = {0};
    float *probabilities = arena_allocate(&memory, count, sizeof *probabilities);
    size_t *order = arena_allocate(&memory, count, sizeof *order);
    if (probabilities != NULL && order != NULL) {
        read_probabilities(subject, scores, count, 1, probabilities);
        rank_best(scores, count, MAX(MIN(top_count, count), 1), order);
        json_t *top = json_array();
        for (size_t i = 0; i < MIN(top_count, count); i++) {
            json_push(&top, describe_class(subject, probabilities, order[i]));
        }
        answer = describe_class(subject, probabilities, order[0]);
        json_merge(&answer, json_pack("{s:o}", "top", top));
    }
    arena_release(&memory);
    return answer;
}

static pare_status classify_resize(model *subject, int size, pare_error *error) {
    (void)error;
    model_set_image_size(subject, size, size);
    return PARE_OK;
}

static pare_status classify_append_loss(model *subject, const loss_options *options,
                                        graph_value **loss, pare_error *error) {
    graph *network = subject->graph;
    graph_value *logits = classify_softmax_input(network);
    logits = logits == NULL ? classify_sigmoid_input(network) : logits;
    /* The loss starts with a softmax of its own, which probabilities must not get. */
    if (logits == NULL && classify_score_kind(network) != SCORES_LOGITS) {
        return error_set(error, PARE_UNSUPPORTED,
                         "the loss needs the model's logits, and it gives probabilities; export "
                         "it so that it ends in the logits, or in one Softmax or Sigmoid of them");
    }
    logits = logits == NULL ? network->outputs[0] : logits;
    size_t count;
    TRY(classify_score_count(&logits->tensor, &count, error));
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
        task_add_loss(network, options, is_taught,
                      graph_apply(network, &op_cross_entropy, "loss", INPUTS(scores, targets)),
                      loss);
    }
    return graph_check(network, error);
}

/* The loss compares one class with the others, which would lose what each sigmoid says alone. */
static pare_status classify_check_teacher(const model *student, const model *teacher,
                                          pare_error *error) {
    if (classify_score_kind(student->graph) == SCORES_SEPARATE ||
        classify_score_kind(teacher->graph) == SCORES_SEPARATE) {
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
            read_probabilities(from->teacher,
                               (float *)from->teacher_outputs->tensors[0].data + row * count, count,
                               options->temperature, (float *)targets[1].data + row * count);
        }
    }
    return PARE_OK;
}

const task_def task_classify = {
    .name = TASK_CLASSIFY,
    .truth = TRUTH_LABEL,
    .summary_keys = (const char *const[]){"top1", "top5", NULL},
    .count_classes = classify_count_classes,
    .describe = classify_describe,
    .answer_keys = (const char *const[]){"top", "class", "score", NULL},
    .metrics_start = classify_metrics_start,
    .metrics_add = classify_metrics_add,
    .metrics_share = classify_metrics_share,
    .metrics_result = classify_metrics_result,
    .metrics_compare = classify_metrics_compare,
    .defaults = {.batch_size = 32, .label_smoothing = 0.1, .min_crop_area = 0.35, .can_mix = true},
    .attach_head = classify_attach_head,
    .resize = classify_resize,
    .head_features = classify_head_features,
    .fit_head = classify_fit_head,
    .append_loss = classify_append_loss,
    .check_teacher = classify_check_teacher,
    .fill_targets = classify_fill_targets,
};
