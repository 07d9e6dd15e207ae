/* Reads an embedding, a regression's numbers, or each label's probability. */
#include "runtime/image/values.h"

#include "ops/op.h"
#include "runtime/context.h"
#include "runtime/image/answers.h"

#include <math.h>
#include <string.h>

const graph_node *value_source_node(const graph_value *value) {
    const graph_node *node = value->producer;
    while (node != NULL && (node->op->is_view || node->op == &op_cast ||
                            node->op == &op_quantize_linear || node->op == &op_dequantize_linear)) {
        node = node->inputs[0]->producer;
    }
    return node;
}

static bool score_comes_from(const graph_value *value, const op_def *op) {
    const graph_node *node = value_source_node(value);
    return node != NULL && node->op == op;
}

static bool is_one_constant(const graph_value *value) {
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
    if ((op == &op_mul || op == &op_div) && is_one_constant(node->inputs[1])) {
        return node->inputs[0];
    }
    return op == &op_mul && is_one_constant(node->inputs[0]) ? node->inputs[1] : NULL;
}

static bool ends_a_softmax(const graph_node *node) {
    return node->op == &op_softmax ||
           (node->op == &op_exp && score_comes_from(node->inputs[0], &op_log_softmax)) ||
           (node->op == &op_div && score_comes_from(node->inputs[0], &op_exp) &&
            score_comes_from(node->inputs[1], &op_reduce_sum));
}

score_kind scores_kind(const graph *network) {
    bool is_part = false; /* Some of a softmax's shares no longer add up to a whole. */
    for (const graph_node *node = value_source_node(network->outputs[0]); node != NULL;) {
        if (node->op == &op_sigmoid || node->op == &op_hard_sigmoid) {
            return SCORES_SEPARATE;
        }
        if (ends_a_softmax(node)) {
            return is_part ? SCORES_SEPARATE : SCORES_SHARES;
        }
        is_part |= node->op == &op_slice || node->op == &op_gather;
        const graph_value *scores = passed_scores(node);
        node = scores == NULL ? NULL : value_source_node(scores);
    }
    return SCORES_LOGITS;
}

pare_status answer_source_of(const pare_context *context, int batch_index,
                             tensor outputs[ANSWER_OUTPUT_LIMIT], answer_source *out,
                             pare_error *error) {
    const model *subject = engine_model(context_engine(context));
    *out = (answer_source){subject, outputs, MIN(subject->graph->output_count, ANSWER_OUTPUT_LIMIT),
                           (size_t)batch_index};
    for (size_t i = 0; i < out->output_count; i++) {
        outputs[i] = tensor_of_public(pare_context_output(context, i));
    }
    return batch_index >= 0
               ? PARE_OK
               : error_set(error, PARE_INVALID_ARGUMENT, "the batch has no index %d", batch_index);
}

/* One image's floats of an output. *data is NULL unless it `reads`. */
static pare_status output_row(const answer_source *source, size_t index, bool reads,
                              const float **data, size_t *count, pare_error *error) {
    const tensor *output = &source->outputs[index];
    if (output->type != PARE_FLOAT32 || output->shape.rank == 0 ||
        shape_count(&output->shape) == 0 ||
        output->shape.dims[0] != source->outputs[0].shape.dims[0]) {
        return error_set(error, PARE_UNSUPPORTED,
                         "the task %s needs floats for each image, and the output '%s' is %s %s",
                         source->subject->task, source->subject->graph->outputs[index]->name,
                         type_name(output->type), shape_text(&output->shape).text);
    }
    if (source->row >= (size_t)output->shape.dims[0]) {
        return error_set(error, PARE_INVALID_ARGUMENT, "the batch has no index %zu", source->row);
    }
    *count = (size_t)shape_product(&output->shape, 1, output->shape.rank);
    *data = reads ? (const float *)output->data + source->row * *count : NULL;
    return reads ? answer_check_numbers(output, output->shape.dims[0], (int64_t)source->row, error)
                 : PARE_OK;
}

/* Transformers' encoders give every token first, and the vector that is meant for use after it. */
static size_t embedding_output(const answer_source *source) {
    for (const char *const *name = NAMES("image_embeds", "pooler_output"); *name != NULL; name++) {
        for (size_t i = 0; i < source->output_count; i++) {
            if (strcmp(source->subject->graph->outputs[i]->name, *name) == 0) {
                return i;
            }
        }
    }
    return 0;
}

/* Whether square patches of some size give exactly so many tokens, which leaves no class token. */
static bool tokens_are_patches(const preprocess_spec *spec, int64_t count) {
    for (int side = 1; side <= MIN(spec->width, spec->height); side++) {
        if (divide_up(spec->width, side) * divide_up(spec->height, side) == count &&
            spec->width % side == 0) {
            return true;
        }
    }
    return false;
}

/* [N, D] is taken as it is. Of tokens [N, T, D] the first is the class token, if there is one.
 * Otherwise the embedding is the mean over the tokens, or over the pixels of feature maps. */
static pare_status read_embedding(const answer_source *source, float *values, size_t *count,
                                  pare_error *error) {
    const preprocess_spec *spec = &source->subject->preprocess;
    const size_t index = embedding_output(source);
    const shape *dims = &source->outputs[index].shape;
    const float *data;
    size_t total;
    TRY(output_row(source, index, values != NULL, &data, &total, error));
    const bool is_vector = dims->rank < 3 || (size_t)dims->dims[1] == total;
    const bool has_planes = is_vector || (dims->rank == 4 && !spec->is_channels_last);
    *count = is_vector ? total : (size_t)dims->dims[has_planes ? 1 : dims->rank - 1];
    const bool has_class_token =
        !is_vector && dims->rank == 3 && !tokens_are_patches(spec, dims->dims[1]);
    const size_t places = has_class_token ? 1 : total / *count;
    for (size_t i = 0; i < *count && values != NULL; i++) {
        double sum = 0;
        for (size_t k = 0; k < places; k++) {
            sum += data[has_planes ? i * places + k : k * *count + i];
        }
        values[i] = (float)(sum / (double)places);
    }
    return PARE_OK;
}

pare_status answer_values(const answer_source *source, float *values, size_t *count,
                          pare_error *error) {
    const model *subject = source->subject;
    *count = 0;
    if (model_has_task(subject, TASK_EMBED)) {
        return read_embedding(source, values, count, error);
    }

    /* A regressor may have an output for each of its quantities. */
    const size_t output_count = model_has_task(subject, TASK_REGRESS) ? source->output_count : 1;
    for (size_t i = 0; i < output_count; i++) {
        const float *data;
        size_t own;
        TRY(output_row(source, i, values != NULL, &data, &own, error));
        if (values != NULL) {
            memcpy(values + *count, data, own * sizeof *data);
        }
        *count += own;
    }
    if (values != NULL && model_has_task(subject, TASK_MULTILABEL) &&
        scores_kind(subject->graph) == SCORES_LOGITS) {
        for (size_t i = 0; i < *count; i++) {
            values[i] = 1 / (1 + expf(-values[i]));
        }
    }
    return PARE_OK;
}

pare_status pare_context_values(const pare_context *context, int batch_index, float *values,
                                size_t capacity, size_t *count, pare_error *error) {
    tensor outputs[ANSWER_OUTPUT_LIMIT] = {0};
    answer_source source;
    *count = 0;
    TRY(answer_source_of(context, batch_index, outputs, &source, error));
    if (!model_has_values(source.subject)) {
        return error_set(error, PARE_UNSUPPORTED,
                         "only the tasks embed, multilabel and regress have values");
    }
    TRY(answer_values(&source, NULL, count, error));
    if (values != NULL && *count > capacity) {
        return error_set(error, PARE_INVALID_ARGUMENT, "there are %zu values, and room for %zu",
                         *count, capacity);
    }
    return answer_values(&source, values, count, error);
}
