/* The table of tasks, and what is done alike for all of them. */
#include "tasks/task.h"

#include <string.h>

#define NOT_TRAINED(what) "a classifier, a detector or a segmenter, and this model " what

const task_def task_classify = {TASK_CLASSIFY, TRUTH_LABEL, &decoder_scores, &metric_accuracy,
                                .objective = &objective_classification};

static const task_def *const task_table[] = {
    &task_classify,
    &(const task_def){TASK_DETECT, TRUTH_BOXES, &decoder_boxes, &metric_average_precision,
                      .objective = &objective_detection},
    &(const task_def){TASK_SEGMENT, TRUTH_MASK, &decoder_mask, &metric_overlap,
                      .objective = &objective_segmentation},
    &(const task_def){TASK_EMBED, TRUTH_NONE, &decoder_embedding, &metric_cosine,
                      .missing_objective = NOT_TRAINED("embeds")},
    &(const task_def){TASK_MULTILABEL, TRUTH_NONE, &decoder_labels, &metric_labels_kept,
                      .missing_objective = NOT_TRAINED("gives several labels")},
    &(const task_def){TASK_REGRESS, TRUTH_NONE, &decoder_numbers, &metric_number_error,
                      .missing_objective = NOT_TRAINED("gives numbers")},
    &(const task_def){TASK_IMAGE, TRUTH_NONE, &decoder_picture, &metric_psnr,
                      .missing_objective = NOT_TRAINED("gives a picture")},
    &(const task_def){TASK_RAW, TRUTH_NONE, &decoder_tensors, &metric_relative_error,
                      .missing_objective =
                          "to know what the model's outputs mean, and nothing says so (its task is "
                          "raw); if it is a classifier or a segmenter, give --task or --labels"},
};

/* A detector with a foreign head, for which there is no loss. */
static const task_def task_detect_foreign = {
    TASK_DETECT, TRUTH_BOXES, &decoder_boxes, &metric_average_precision,
    .missing_objective = "a loss, and pare has none for a YOLO's or a DETR's head; train the model "
                         "with its own tools, and shrink it with `pare quantize --max-drop`"};

pare_status task_named(const char *name, const task_def **out, pare_error *error) {
    for (size_t i = 0; i < ARRAY_COUNT(task_table); i++) {
        if (strcmp(task_table[i]->name, name) == 0) {
            *out = task_table[i];
            return PARE_OK;
        }
    }
    return error_set(error, PARE_UNSUPPORTED,
                     "the model's task is '%s', which this release of pare does not know", name);
}

pare_status task_of(const model *subject, const task_def **out, pare_error *error) {
    if (model_has_task(subject, TASK_DETECT) && detector_is_foreign(&subject->detector)) {
        *out = &task_detect_foreign;
        return PARE_OK;
    }
    model recognized = *subject;
    TRY(task_recognize(&recognized, error));
    return task_named(recognized.task == NULL ? TASK_RAW : recognized.task, out, error);
}

pare_status task_recognize(model *subject, pare_error *error) {
    for (size_t i = 0; i < ARRAY_COUNT(task_table) && subject->task == NULL; i++) {
        const decoder_def *decoder = task_table[i]->decoder;
        bool is_recognized = false;
        TRY(decoder->recognize == NULL ? PARE_OK
                                       : decoder->recognize(subject, &is_recognized, error));
        subject->task = is_recognized ? task_table[i]->name : NULL;
    }
    return PARE_OK;
}

const task_def *task_for_truth(truth_kind truth) {
    for (size_t i = 0; i < ARRAY_COUNT(task_table) && truth != TRUTH_NONE; i++) {
        if (task_table[i]->truth == truth) {
            return task_table[i];
        }
    }
    return &task_classify;
}

pare_status task_require_objective(const task_def *task, const char *purpose, pare_error *error) {
    return task->objective != NULL ? PARE_OK
                                   : error_set(error, PARE_UNSUPPORTED, "%s needs %s", purpose,
                                               task->missing_objective);
}

pare_status task_count_classes(const model *subject, size_t *count, pare_error *error) {
    const task_def *task;
    TRY(task_of(subject, &task, error));
    return decoder_count_classes(task->decoder, subject, count, error);
}

bool dataset_labels_fit(const dataset *images, const model *subject) {
    const task_def *task;
    if (images == NULL || task_of(subject, &task, NULL) != PARE_OK || task->truth == TRUTH_NONE ||
        task->truth != dataset_truth(images)) {
        return false;
    }
    if (task->decoder->count_classes == NULL) {
        return true;
    }
    if (subject->class_count > 0) {
        return dataset_class_count(images) > 0 &&
               dataset_class_is_among(images, 0, subject->class_names, subject->class_count);
    }
    /* Without names, the only evidence is that the counts are equal. */
    size_t count;
    return decoder_count_classes(task->decoder, subject, &count, NULL) == PARE_OK && count > 0 &&
           count == dataset_class_count(images) &&
           (task != &task_classify || (subject->graph->output_count == 1 && count > 1));
}

pare_status task_answer(const model *subject, const task_outputs *outputs, size_t row,
                        size_t top_count, sample *found, json_t **out, pare_error *error) {
    const task_def *task;
    size_t class_count;
    *out = NULL;
    TRY(task_of(subject, &task, error));
    const decoder_def *decoder = task->decoder;
    if (decoder->usual_top_count == 0 && top_count > 0) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "the task %s ranks nothing, so it takes no top count", task->name);
    }
    TRY(decoder_check_outputs(decoder, subject, outputs, &class_count, error));
    TRY(decoder->locate == NULL ? task_check_numbers(outputs, row, error)
                                : decoder->locate(subject, outputs, row, found, error));
    *out = decoder->describe(subject, outputs, row, found, top_count);
    return *out == NULL ? error_out_of_memory(error) : PARE_OK;
}

pare_status task_check_teacher(const model *student, const model *teacher,
                               const task_outputs *teacher_outputs, pare_error *error) {
    const task_def *task;
    size_t count;
    size_t own_count;
    TRY(task_of(student, &task, error));
    if (!model_has_task(teacher, task->name)) {
        return error_set(error, PARE_FAILED, "its task is not to %s; train it on this data first",
                         task->name);
    }
    TRY(decoder_check_outputs(task->decoder, teacher, teacher_outputs, &count, error));
    TRY(decoder_count_classes(task->decoder, student, &own_count, error));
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
    const objective_def *objective = task->objective;
    return objective == NULL || objective->check_teacher == NULL
               ? PARE_OK
               : objective->check_teacher(student, teacher, error);
}

const accuracy_figure *accuracy_figure_in(const json_t *result) {
    static const accuracy_figure agreement = {"agreement", "agreement"};
    for (size_t i = 0; i < ARRAY_COUNT(task_table); i++) {
        const accuracy_figure *figure = &task_table[i]->metric->figure;
        if (task_table[i]->truth != TRUTH_NONE &&
            json_is_number(json_object_get(result, figure->key))) {
            return figure;
        }
    }
    return &agreement;
}
