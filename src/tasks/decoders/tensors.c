/* Passes on outputs whose meaning is not known, as they are. */
#include "models/image_input.h"
#include "tasks/decoders/scores.h"

static pare_status tensors_check(const model *subject, const task_outputs *outputs,
                                 pare_error *error) {
    if (subject->graph->output_count > outputs->count) {
        return error_set(error, PARE_UNSUPPORTED,
                         "the model has %zu outputs, and an answer holds at most %d; run it on "
                         "tensors instead",
                         subject->graph->output_count, TASK_OUTPUT_LIMIT);
    }
    return PARE_OK;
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
static json_t *tensors_describe(const model *subject, const task_outputs *outputs, size_t row,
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
    if (scores_sigmoid_input(subject->graph) != NULL && score_row_length(&first) > 0) {
        json_merge(&answer, describe_best_score(&first));
    }
    return answer;
}

const decoder_def decoder_tensors = {
    .describe = tensors_describe,
    .answer_keys = (const char *const[]){"outputs", "name", "file", NULL},
    .usual_top_count = SIZE_MAX,
    .check = tensors_check,
    .gives_tensors = true,
};
