/* Decodes the scores of a classifier into its best classes, and of a multi-label model into its
 * labels. */
#include "tasks/decoders/scores.h"

#include "graph/gradient.h"
#include "models/image_input.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* ImageNet's classes; TensorFlow's models put a background before them. */
#define IMAGENET_CLASS_COUNT 1000

static const graph_node *final_node(const graph *network) {
    return value_source_node(network->outputs[0]);
}

graph_value *scores_softmax_input(const graph *network) {
    const graph_node *node = final_node(network);
    return node != NULL && node->op == &op_softmax ? node->inputs[0] : NULL;
}

graph_value *scores_sigmoid_input(const graph *network) {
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

/* The evidence is one row of scores for each image that has class names, comes from a Softmax, or
 * has ImageNet's length. */
static pare_status scores_recognize(const model *subject, bool *is_classifier, pare_error *error) {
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

pare_status scores_count(const tensor *scores, size_t *count, pare_error *error) {
    *count = score_row_length(scores);
    if (*count == 0) {
        return error_set(error, PARE_UNSUPPORTED,
                         "the model is no classifier: its first output is %s %s, not one row of "
                         "float scores for each image",
                         type_name(scores->type), shape_text(&scores->shape).text);
    }
    return PARE_OK;
}

static pare_status scores_count_classes(const model *subject, const task_outputs *outputs,
                                        size_t *count, pare_error *error) {
    (void)subject;
    return scores_count(&outputs->tensors[0], count, error);
}

static pare_status scores_check(const model *subject, const task_outputs *outputs,
                                pare_error *error) {
    (void)subject;
    if (score_row_length(&outputs->tensors[0]) == 1) {
        return error_set(error, PARE_UNSUPPORTED,
                         "the model gives one score, and a classifier chooses among several; "
                         "give --task multilabel for a yes or no, or --task regress for a number");
    }
    return PARE_OK;
}

bool scores_outrank(const float *scores, size_t a, size_t b) {
    float first = isnan(scores[a]) ? -INFINITY : scores[a];
    float second = isnan(scores[b]) ? -INFINITY : scores[b];
    return first > second || (first == second && a < b);
}

static json_t *describe_class(const model *subject, const float *probabilities, size_t index) {
    return json_pack("{s:o, s:I, s:o}", "class", task_class_name(subject, index), "index",
                     (json_int_t)index, "score", json_finite(probabilities[index]));
}

static int compare_ranks(const void *a, const void *b, void *scores) {
    return scores_outrank(scores, *(const size_t *)a, *(const size_t *)b) ? -1 : 1;
}

/* Starts `order` with the best classes, sorted. Of many classes, most are passed over at a glance.
 */
static void rank_best(float *scores, size_t count, size_t top_count, size_t *order) {
    size_t kept = 0;
    bool has_sorted = false;
    for (size_t i = 0; i < count; i++) {
        if (!has_sorted || scores_outrank(scores, i, order[top_count - 1])) {
            order[kept++] = i;
        }
        if (kept == 2 * top_count || i + 1 == count) {
            qsort_r(order, kept, sizeof *order, compare_ranks, scores);
            kept = top_count;
            has_sorted = true;
        }
    }
}

void scores_probabilities(const model *subject, const float *scores, size_t count,
                          double temperature, float *probabilities) {
    const score_kind kind = scores_kind(subject->graph);
    if (kind == SCORES_SEPARATE) {
        memcpy(probabilities, scores, count * sizeof *scores);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        probabilities[i] = kind == SCORES_SHARES ? logf(MAX(scores[i], FLT_MIN)) : scores[i];
    }
    softmax_with_temperature(probabilities, (int64_t)count, temperature, probabilities);
}

static json_t *scores_describe(const model *subject, const task_outputs *outputs, size_t row,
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
        scores_probabilities(subject, scores, count, 1, probabilities);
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

const decoder_def decoder_scores = {
    .describe = scores_describe,
    .answer_keys = (const char *const[]){"top", "class", "score", NULL},
    .usual_top_count = 5,
    .recognize = scores_recognize,
    .check = scores_check,
    .count_classes = scores_count_classes,
};

static json_t *labels_describe(const model *subject, const task_outputs *outputs, size_t row,
                               const sample *found, size_t top_count) {
    (void)found;
    const answer_source source = task_source(subject, outputs, row);
    arena memory = {0};
    float *probabilities;
    size_t count = 0;
    json_t *answer = NULL;
    const pare_status status = task_read_values(&source, &memory, &probabilities, &count, NULL);
    size_t *order = arena_allocate(&memory, count, sizeof *order);
    if (status == PARE_OK && order != NULL) {
        size_t present_count = 0;
        for (size_t i = 0; i < count; i++) {
            present_count += probabilities[i] >= LABEL_THRESHOLD;
        }
        top_count = MIN(top_count == SIZE_MAX ? MAX(present_count, decoder_scores.usual_top_count)
                                              : top_count,
                        count);
        rank_best(probabilities, count, MAX(MAX(top_count, present_count), 1), order);
        json_t *labels = json_array();
        json_t *top = json_array();
        for (size_t i = 0; i < present_count; i++) {
            json_push(&labels, task_class_name(subject, order[i]));
        }
        for (size_t i = 0; i < top_count; i++) {
            json_push(&top, describe_class(subject, probabilities, order[i]));
        }
        answer = json_pack("{s:o, s:o}", "labels", labels, "top", top);
    }
    arena_release(&memory);
    return answer;
}

/* By default "top" has all the labels that are present, and at least as many as a classifier's. */
const decoder_def decoder_labels = {
    .describe = labels_describe,
    .usual_top_count = SIZE_MAX,
    .count_classes = scores_count_classes,
};
