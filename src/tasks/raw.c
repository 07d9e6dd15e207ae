/* The task of a model whose outputs pare cannot interpret: they are passed on as they are. */
#include "models/image_input.h"
#include "tasks/classify.h"

static pare_status raw_count_classes(const model *subject, const task_outputs *outputs,
                                     size_t *count, pare_error *error) {
    *count = 0;
    if (subject->graph->output_count > outputs->count) {
        return error_set(error, PARE_UNSUPPORTED,
                         "the model has %zu outputs, and an answer holds at most %d; run it on "
                         "tensors instead",
                         subject->graph->output_count, TASK_OUTPUT_LIMIT);
    }
    return PARE_OK;
}

tensor task_output_row(const task_outputs *outputs, size_t index, size_t row) {
    tensor part = outputs->tensors[index];
    if (part.shape.rank > 0 && part.shape.dims[0] == outputs->batch_size) {
        part.shape.dims[0] = 1;
        part.data = (char *)part.data + row * tensor_bytes(&part);
    }
    return part;
}

static json_t *describe_values(const tensor *part, size_t limit) {
    json_t *values = json_array();
    for (size_t i = 0; i < MIN((size_t)shape_count(&part->shape), limit); i++) {
        json_push(&values, type_is_float(part->type)
                               ? json_finite(tensor_get(part, (int64_t)i))
                               : json_integer(tensor_get_integer(part, (int64_t)i)));
    }
    return values;
}

/* A row from a Sigmoid holds scores, whatever they are scores of. */
static json_t *describe_best_score(const tensor *row) {
    const float *scores = row->data;
    size_t best = 0;
    for (size_t i = 1; i < score_row_length(row); i++) {
        best = scores[i] > scores[best] ? i : best;
    }
    return json_pack("{s:I, s:o}", "index", (json_int_t)best, "score", json_finite(scores[best]));
}

/* top_count limits the values that are listed. */
static json_t *raw_describe(const model *subject, const task_outputs *outputs, size_t row,
                            const sample *found, size_t top_count) {
    (void)found;
    json_t *list = json_array();
    for (size_t i = 0; i < outputs->count; i++) {
        const tensor part = task_output_row(outputs, i, row);
        json_push(&list,
                  json_pack("{s:o, s:o, s:o}", "name", json_text(subject->graph->outputs[i]->name),
                            "shape", json_integers(part.shape.dims, (size_t)part.shape.rank),
                            "values", describe_values(&part, top_count)));
    }
    json_t *answer = json_pack("{s:o}", "outputs", list);
    const tensor first = task_output_row(outputs, 0, row);
    if (classify_sigmoid_input(subject->graph) != NULL && score_row_length(&first) > 0) {
        json_merge(&answer, describe_best_score(&first));
    }
    return answer;
}

const task_def task_raw = {
    .name = TASK_RAW,
    .truth = TRUTH_NONE,
    .summary_keys = (const char *const[]){"relative_error", NULL},
    .count_classes = raw_count_classes,
    .describe = raw_describe,
    .answer_keys = (const char *const[]){"outputs", "name", "file", NULL},
};
