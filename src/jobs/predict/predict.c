/* Runs a model on images, and decodes each one's answer. */
#include "jobs/predict/predict.h"

#include "jobs/predict/files.h"
#include "tasks/task.h"

/* The most that a result lists, over all images. */
#define RAW_VALUE_LIMIT 2e7

/* Answers go to the files as they come, or else into `answers`. */
typedef struct prediction {
    image_pass pass;
    const char *model_path;
    size_t top_count;
    sample found;
    json_t *answers;
    double raw_value_count; /* Of those in `answers`. */
    prediction_files files;
} prediction;

/* As JSON, each value takes some fifty bytes until the last image is done. */
static pare_status count_raw_values(prediction *state, const task_outputs *outputs,
                                    size_t image_count, pare_error *error) {
    for (size_t i = 0; i < outputs->count && state->pass.task->decoder->gives_tensors &&
                       state->files.folder == NULL;
         i++) {
        const tensor part = task_output_row(outputs, i, 0);
        state->raw_value_count +=
            (double)image_count * (double)MIN((size_t)shape_count(&part.shape), state->top_count);
    }
    if (model_has_values(state->pass.subject) && state->files.folder == NULL) {
        const answer_source source = task_source(state->pass.subject, outputs, 0);
        size_t count;
        TRY(answer_values(&source, NULL, &count, error));
        state->raw_value_count += state->top_count > 0 ? 0 : (double)(image_count * count);
    }
    if (state->raw_value_count > RAW_VALUE_LIMIT) {
        return error_set(error, PARE_FAILED,
                         "the outputs are over %.0f numbers; -o writes them to files",
                         RAW_VALUE_LIMIT);
    }
    return PARE_OK;
}

static pare_status answer_batch(void *user, const task_outputs *outputs, const batch *images,
                                pare_error *error) {
    prediction *state = user;
    const image_pass *pass = &state->pass;
    TRY(count_raw_values(state, outputs, images->count, error));
    for (size_t row = 0; row < images->count; row++) {
        json_t *decoded;
        state->found.picture = images->truths[row].picture;
        pare_status status = task_answer(pass->subject, outputs, row, state->top_count,
                                         &state->found, &decoded, error);
        if (status != PARE_OK) {
            return error_prepend(error, status, "cannot predict with '%s'", state->model_path);
        }
        state->found.box_count = MIN(state->found.box_count, state->top_count);
        char name[PATH_MAX];
        dataset_sample_name(pass->data, images->indices[row], name, sizeof name);
        int32_t label = images->labels[row];
        json_t *truth =
            label == LABEL_NONE ? NULL : json_text(dataset_class_names(pass->data)[label]);
        json_t *answer = json_pack("{s:o, s:o*}", "image", json_text(name), "label", truth);
        json_merge(&answer, decoded);
        if (answer != NULL && state->files.folder != NULL) {
            const prediction_source from = {images->indices[row], &state->found, outputs, row};
            status = prediction_files_add(&state->files, &from, answer, error);
        } else if (json_array_append(state->answers, answer) != 0) {
            status = error_out_of_memory(error);
        }
        json_decref(answer);
        TRY(status);
    }
    return PARE_OK;
}

/* A detector's classes are matched to the data's, for the ids of COCO's results. */
static pare_status open_images(const predict_request *request, image_pass *pass,
                               pare_error *error) {
    dataset_options wanted = {.split = request->split, .is_strict = request->is_strict};
    if (request->pass.model.data_path == NULL) {
        return dataset_open_images(request->images.items, request->images.count, wanted.is_strict,
                                   &pass->data, error);
    }
    if (pass->task->decoder->locate != NULL && pass->task->truth != TRUTH_NONE) {
        wanted.truth = pass->task->truth;
        wanted.class_names = pass->subject->class_names;
        wanted.class_count = pass->subject->class_count;
    }
    return dataset_open(request->pass.model.data_path, &wanted, &pass->data, error);
}

static pare_status predict_images(prediction *state, const predict_request *request,
                                  json_t **result, pare_error *error) {
    image_pass *pass = &state->pass;
    const char *folder = request->output_folder;
    TRY(image_pass_open(pass, &request->pass, error));
    if (model_has_task(pass->subject, TASK_IMAGE) && folder == NULL) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "the model gives pictures; name a folder for them with -o");
    }
    TRY(refuse_if_set(request->top_count > 0 && pass->task->decoder->usual_top_count == 0, "top",
                      "classes, boxes or raw outputs", error));
    if (pass->task->truth == TRUTH_NONE || pass->task->decoder->locate == NULL || folder == NULL) {
        TRY(refuse_if_set(request->draws.is_set, "pictures", "-o, and a detector or segmenter",
                          error));
    }
    state->top_count =
        request->top_count > 0 ? request->top_count : pass->task->decoder->usual_top_count;
    if (pass->task->decoder->gives_tensors && folder != NULL) {
        TRY(refuse_if_set(request->top_count > 0, "top",
                          "classes or boxes, as -o gets raw outputs whole", error));
        state->top_count = LISTED_RAW_VALUES;
    }
    const double shown_score = request->pass.model.description.score_threshold.is_set
                                   ? 0
                                   : boxes_shown_score(pass->subject);
    state->files = (prediction_files){
        pass, folder, VALUE_OR(request->draws, true),
        .drawing = {pass->subject->class_count == 0 ? NULL : pass->subject->class_names,
                    (float)shown_score, true}};
    TRY(open_images(request, pass, error));
    TRY(folder == NULL ? PARE_OK : prediction_files_open(&state->files, request->inputs, error));
    TRY(image_pass_run(pass, "predict", answer_batch, state, error));
    json_t *counts = json_pack("{s:I, s:I, s:O*, s:o*}", "images", (json_int_t)pass->image_count,
                               "skipped", (json_int_t)dataset_broken_count(pass->data),
                               "predictions", folder == NULL ? state->answers : NULL, "shown_score",
                               pass->task->truth == TRUTH_BOXES ? json_real(shown_score) : NULL);
    const pare_status status =
        folder == NULL ? PARE_OK : prediction_files_commit(&state->files, &counts, error);
    *result = status == PARE_OK ? json_incref(counts) : NULL;
    json_decref(counts);
    return status;
}

pare_status job_predict(const predict_request *request, json_t **result, pare_error *error) {
    prediction state = {.model_path = request->pass.model.path, .answers = json_array()};
    pare_status status = predict_images(&state, request, result, error);
    prediction_files_release(&state.files);
    sample_release(&state.found);
    json_decref(state.answers);
    image_pass_release(&state.pass);
    return status;
}
