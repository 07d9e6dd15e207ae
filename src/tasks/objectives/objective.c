/* What the objectives share. */
#include "tasks/objectives/objective.h"

#include "graph/gradient_ops.h"
#include "models/image_input.h"

#include <math.h>

void loss_add_term(graph *network, const loss_options *options, bool is_taught, graph_value *term,
                   graph_value **sum) {
    graph_node *node = value_producer(term);
    double weight = is_taught ? options->teacher_weight : 1 - options->teacher_weight;
    if (is_taught && node != NULL && node->op != &op_smooth_l1) {
        /* The squared temperature keeps the gradient's size (Hinton, Vinyals and Dean). */
        weight = weight * options->temperature * options->temperature;
        node_set_float(network, node, "temperature", (float)options->temperature);
        node_set_int(network, node, "is_relative", 1);
    }
    node_set_float(network, node, "weight", (float)weight);
    *sum = *sum == NULL ? term : graph_apply(network, &op_add, "loss", INPUTS(*sum, term));
}

float softmax_strided(const float *logits, size_t stride, size_t row_count, float temperature,
                      float *out, size_t out_stride) {
    float largest = logits[0];
    for (size_t i = 1; i < row_count; i++) {
        largest = MAX(largest, logits[i * stride]);
    }
    float sum = 0;
    for (size_t i = 0; i < row_count; i++) {
        sum += out[i * out_stride] = expf((logits[i * stride] - largest) / temperature);
    }
    for (size_t i = 0; i < row_count; i++) {
        out[i * out_stride] /= sum;
    }
    return out[0];
}

static bool has_classes_of(const model *subject, const dataset *data, arena *memory) {
    name_map names = {0};
    for (size_t i = 0; i < subject->class_count; i++) {
        name_map_put(&names, memory, subject->class_names[i], memory);
    }
    bool matches = subject->class_count == dataset_class_count(data);
    for (size_t i = 0; matches && i < subject->class_count; i++) {
        matches = name_map_get(&names, dataset_class_names(data)[i]) != NULL;
    }
    return matches;
}

static pare_status replace_and_check(model *subject, const decoder_def *decoder, size_t count,
                                     uint64_t seed, head_replacer *replace, pare_error *error) {
    size_t own_count;
    TRY(replace(subject, count, seed, error));
    TRY(model_infer(subject, 2, error));
    TRY(decoder_count_classes(decoder, subject, &own_count, error));
    return own_count == count
               ? PARE_OK
               : error_set(error, PARE_UNSUPPORTED, "a later node fixes it at %zu", own_count);
}

pare_status head_fit_classes(model *subject, const decoder_def *decoder,
                             const head_request *request, head_replacer *replace, bool *is_new,
                             pare_error *error) {
    const size_t count = dataset_class_count(request->data);
    const bool is_named = subject->class_count != 0;
    size_t own_count;
    TRY(decoder_count_classes(decoder, subject, &own_count, error));
    if (own_count != count ||
        (is_named && !has_classes_of(subject, request->data, &subject->graph->memory))) {
        const pare_status status =
            replace_and_check(subject, decoder, count, request->seed, replace, error);
        if (status != PARE_OK) {
            return error_prepend(error, status, "cannot give the output a head for %zu classes",
                                 count);
        }
        *is_new = true;
    } else if (is_named) {
        return PARE_OK; /* It keeps its own order. */
    }
    return model_set_classes(subject, dataset_class_names(request->data), count, error);
}
