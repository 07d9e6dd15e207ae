/* Classification: reading a model's scores, and the loss. */
#include "tasks/classify.h"

#include "graph/gradient.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

graph_value *classify_softmax_input(const graph *network) {
    const graph_node *node = network->outputs[0]->producer;
    while (node != NULL && (node->op->is_view || node->op == &op_cast ||
                            node->op == &op_quantize_linear || node->op == &op_dequantize_linear)) {
        node = node->inputs[0]->producer;
    }
    return node != NULL && node->op == &op_softmax ? node->inputs[0] : NULL;
}

pare_status classify_score_count(const tensor *scores, size_t *count, pare_error *error) {
    const shape *dims = &scores->shape;
    int64_t total = shape_product(dims, 1, dims->rank);
    if (scores->type != PARE_FLOAT32 || dims->rank < 2 || total < 1 ||
        (total != dims->dims[1] && total != dims->dims[dims->rank - 1])) {
        return error_set(error, PARE_UNSUPPORTED,
                         "the model is no classifier: its first output is %s %s, not one row of "
                         "float scores for each image",
                         type_name(scores->type), shape_text(dims).text);
    }
    *count = (size_t)total;
    return PARE_OK;
}

pare_status classify_check_outputs(const model *subject, const task_outputs *outputs, size_t *count,
                                   pare_error *error) {
    TRY(classify_score_count(&outputs->tensors[0], count, error));
    if (subject->class_count != 0 && subject->class_count != *count) {
        return error_set(error, PARE_BAD_FILE, "the model names %zu classes, but gives %zu scores",
                         subject->class_count, *count);
    }
    return PARE_OK;
}

bool classify_outranks(const float *scores, size_t a, size_t b) {
    float first = isnan(scores[a]) ? -INFINITY : scores[a];
    float second = isnan(scores[b]) ? -INFINITY : scores[b];
    return first > second || (first == second && a < b);
}

static json_t *describe_class(const model *subject, const float *probabilities, size_t index) {
    json_t *name = subject->class_count != 0 ? json_text(subject->class_names[index])
                                             : json_sprintf("%zu", index);
    return json_pack("{s:o, s:I, s:o}", "class", name, "index", (json_int_t)index, "score",
                     json_finite(probabilities[index]));
}

static int compare_ranks(const void *a, const void *b, void *scores) {
    return classify_outranks(scores, *(const size_t *)a, *(const size_t *)b) ? -1 : 1;
}

/* The probabilities that one row of a model's scores stands for. */
static void read_probabilities(const model *subject, const float *scores, size_t count,
                               double temperature, float *probabilities) {
    bool ends_in_softmax = classify_softmax_input(subject->graph) != NULL;
    for (size_t i = 0; i < count; i++) {
        probabilities[i] = ends_in_softmax ? logf(MAX(scores[i], FLT_MIN)) : scores[i];
    }
    softmax_with_temperature(probabilities, (int64_t)count, temperature, probabilities);
}

static pare_status classify_decode(const model *subject, const task_outputs *outputs, size_t row,
                                   size_t top_count, json_t **out, pare_error *error) {
    size_t count;
    *out = NULL;
    TRY(classify_check_outputs(subject, outputs, &count, error));
    float *scores = (float *)outputs->tensors[0].data + row * count;
    arena memory = {0};
    float *probabilities = arena_allocate(&memory, count, sizeof *probabilities);
    size_t *order = arena_allocate(&memory, count, sizeof *order);
    if (probabilities != NULL && order != NULL) {
        read_probabilities(subject, scores, count, 1, probabilities);
        for (size_t i = 0; i < count; i++) {
            order[i] = i;
        }
        qsort_r(order, count, sizeof *order, compare_ranks, scores);
        json_t *top = json_array();
        for (size_t i = 0; i < MIN(top_count, count); i++) {
            json_push(&top, describe_class(subject, probabilities, order[i]));
        }
        *out = describe_class(subject, probabilities, order[0]);
        if (json_object_set_new(*out, "top", top) != 0) {
            json_decref(*out);
            *out = NULL;
        }
    }
    arena_release(&memory);
    return *out == NULL ? error_out_of_memory(error) : PARE_OK;
}

static pare_status classify_judge(const model *subject, const task_outputs *outputs, size_t row,
                                  int32_t wanted, verdict *out, pare_error *error) {
    size_t count;
    TRY(classify_check_outputs(subject, outputs, &count, error));
    if (wanted >= (int64_t)count) {
        return error_set(error, PARE_FAILED, "the model gives only %zu scores, and has no class %d",
                         count, wanted);
    }
    const float *scores = (float *)outputs->tensors[0].data + row * count;
    size_t best = 0;
    for (size_t i = 1; i < count; i++) {
        best = classify_outranks(scores, i, best) ? i : best;
    }
    const size_t own = wanted == LABEL_NONE ? best : (size_t)wanted;
    const bool ends_in_softmax = classify_softmax_input(subject->graph) != NULL;
    float rival = -FLT_MAX;
    double total = 0;
    for (size_t i = 0; i < count; i++) {
        rival = i == own ? rival : fmaxf(rival, scores[i]);
        total += ends_in_softmax ? scores[i] / scores[best] : expf(scores[i] - scores[best]);
    }
    const float margin = ends_in_softmax
                             ? logf(fmaxf(scores[own], FLT_MIN)) - logf(fmaxf(rival, FLT_MIN))
                             : scores[own] - rival;
    *out = (verdict){true, (int32_t)own, (int32_t)best, (float)(1 / total),
                     isfinite(margin) ? margin : 0};
    return PARE_OK;
}

static graph_value *append_cross_entropy(graph *network, graph_value *logits, shape dims,
                                         const char *targets_name, double weight) {
    graph_value *targets = graph_add_input(network, targets_name, PARE_FLOAT32, dims);
    graph_value *loss = graph_apply(network, &op_cross_entropy, "loss", INPUTS(logits, targets));
    node_set_float(network, value_producer(loss), "weight", (float)weight);
    return loss;
}

static pare_status classify_append_loss(graph *network, const loss_options *options,
                                        graph_value **loss, pare_error *error) {
    graph_value *logits = classify_softmax_input(network);
    logits = logits == NULL ? network->outputs[0] : logits;
    size_t count;
    TRY(classify_score_count(&logits->tensor, &count, error));
    const shape dims = SHAPE(logits->tensor.shape.dims[0], (int64_t)count);
    if (logits->tensor.shape.rank != 2) {
        logits = graph_apply(network, &op_flatten, "logits", INPUTS(logits));
    }
    *loss = append_cross_entropy(network, logits, dims, "targets", 1 - options->teacher_weight);
    if (options->teacher_weight > 0) {
        /* The squared temperature keeps the gradient's size (Hinton, Vinyals and Dean). */
        double weight = options->teacher_weight * options->temperature * options->temperature;
        graph_value *soft = append_cross_entropy(network, logits, dims, "teacher_targets", weight);
        node_set_float(network, value_producer(soft), "temperature", (float)options->temperature);
        node_set_int(network, value_producer(soft), "is_relative", 1);
        *loss = graph_apply(network, &op_add, "loss", INPUTS(*loss, soft));
    }
    return graph_check(network, error);
}

static pare_status classify_check_teacher(const model *student, const model *teacher,
                                          const task_outputs *outputs, pare_error *error) {
    size_t count;
    size_t own_count;
    TRY(classify_check_outputs(teacher, outputs, &count, error));
    TRY(classify_score_count(&student->graph->outputs[0]->tensor, &own_count, error));
    if (count != own_count) {
        return error_set(error, PARE_FAILED,
                         "it has %zu classes and the data has %zu; train it on this data first",
                         count, own_count);
    }
    for (size_t i = 0; i < MIN(teacher->class_count, student->class_count); i++) {
        if (strcmp(teacher->class_names[i], student->class_names[i]) != 0) {
            return error_set(error, PARE_FAILED,
                             "its class %zu is '%s', not '%s'; train it on this data first", i,
                             teacher->class_names[i], student->class_names[i]);
        }
    }
    return PARE_OK;
}

static void classify_fill_targets(const loss_options *options, const batch *images,
                                  const model *teacher, const task_outputs *teacher_outputs,
                                  const tensor *targets) {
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
        if (teacher != NULL) {
            read_probabilities(teacher, (float *)teacher_outputs->tensors[0].data + row * count,
                               count, options->temperature, (float *)targets[1].data + row * count);
        }
    }
}

const task_def task_classify = {
    .name = "classify",
    .metrics_create = classify_metrics_create,
    .metrics_add = classify_metrics_add,
    .metrics_result = classify_metrics_result,
    .metrics_free = classify_metrics_free,
    .summary_keys = (const char *const[]){"top1", "top5", NULL},
    .decode = classify_decode,
    .judge = classify_judge,
    .attach_head = classify_attach_head,
    .head_features = classify_head_features,
    .fit_head = classify_fit_head,
    .append_loss = classify_append_loss,
    .check_teacher = classify_check_teacher,
    .fill_targets = classify_fill_targets,
};
