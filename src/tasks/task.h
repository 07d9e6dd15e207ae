/* The tasks. Each is a row that names how a model's outputs are decoded, measured and trained.
 * Prediction, evaluation and training ask the row, and never switch on a task. */
#ifndef PARE_TASKS_TASK_H
#define PARE_TASKS_TASK_H

#include "tasks/metrics/metric.h"
#include "tasks/objectives/objective.h"

typedef struct task_def {
    const char *name;
    truth_kind truth; /* Its labels. With TRUTH_NONE, it is measured only against another model. */
    const decoder_def *decoder;
    const metric_def *metric;
    const objective_def *objective; /* NULL for a task that cannot be trained. */
    const char *missing_objective;  /* Then this completes the sentence "training needs ...". */
} task_def;

/* A classifier is the backbone for other tasks, and so is known outside the table. */
extern const task_def task_classify;

pare_status task_named(const char *name, const task_def **out, pare_error *error);

/* The task that the model names, or that a decoder recognizes; or else "raw". */
pare_status task_of(const model *subject, const task_def **out, pare_error *error);

/* Gives a model that names no task the one that a decoder recognizes, if any does. */
pare_status task_recognize(model *subject, pare_error *error);

/* The first task that has these labels; or else classification. */
const task_def *task_for_truth(truth_kind truth);

/* Fails for a task that cannot be trained, with a message that says what `purpose` needs. */
pare_status task_require_objective(const task_def *task, const char *purpose, pare_error *error);

/* For an inferred model; 0 if its task has no classes. */
pare_status task_count_classes(const model *subject, size_t *count, pare_error *error);

/* Whether the data's labels are of what the model knows. Accepts NULL for the data. */
bool dataset_labels_fit(const dataset *images, const model *subject);

/* Checks the outputs, locates and describes. The picture of `found` gives the size; *out is a new
 * object. */
pare_status task_answer(const model *subject, const task_outputs *outputs, size_t row,
                        size_t top_count, sample *found, json_t **out, pare_error *error);

/* Fails unless the teacher's outputs mean what the inferred student's do. */
pare_status task_check_teacher(const model *student, const model *teacher,
                               const task_outputs *teacher_outputs, pare_error *error);

/* The first task's figure that the object has as a number; or else "agreement". */
const accuracy_figure *accuracy_figure_in(const json_t *result);

#endif
