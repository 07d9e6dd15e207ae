/* How a model does on a data set, for any task. */
#ifndef PARE_TASKS_METRICS_H
#define PARE_TASKS_METRICS_H

#include "ranks/ranks.h"
#include "tasks/task.h"

#define CONFUSION_CLASS_LIMIT 1000

typedef struct metrics_options {
    /* Answers count as right instead: the baseline's, or without one the model's own. */
    bool ignores_labels;
    const task_metrics *baseline;
    size_t top_count; /* Above 0: a classifier's result has "top_k" for so many answers. */
} metrics_options;

struct task_metrics {
    arena memory;
    const task_def *task;
    const model *subject; /* Needed only while images are added. */
    const dataset *data;
    metrics_options options;
    size_t class_count;
    size_t image_count;

    /* By the image's index. */
    bool *is_counted;
    float *faults; /* Above 0 where the answer is wrong; more for a worse one. */

    sample found; /* What the task located in the latest image. */
    void *state;  /* The task's own, in the arena. */
};

/* The labels index the data's classes, so open it with the model's names if it has any. Without a
 * model, it is for boxes that come from elsewhere. */
pare_status task_metrics_create(const model *subject, const dataset *data,
                                const metrics_options *options, task_metrics **out,
                                pare_error *error);

/* Accepts NULL. */
void task_metrics_free(task_metrics *metrics);

/* Counts the first images->count rows. `metrics` is a task_metrics. */
pare_status task_metrics_add(void *metrics, const task_outputs *outputs, const batch *images,
                             pare_error *error);

/* Gives every rank the counts of all, which have added different images. */
pare_status task_metrics_share(task_metrics *metrics, pare_error *error);

/* A new object, as docs/commands.md gives it under `evaluate`; or NULL when out of memory. Only for
 * metrics against labels. */
json_t *task_metrics_result(task_metrics *metrics);

/* For the tasks. */

/* A new array for the images with the most faults, the worst first, with their "image" and "index"
 * and the members of what `describe` gives. */
json_t *task_metrics_mistakes(const task_metrics *metrics,
                              json_t *(*describe)(const task_metrics *metrics, size_t index));

/* A row for each true class, with a count for each answer; null for NULL. */
json_t *json_confusion(const int64_t *counts, size_t class_count);

/* null where the whole is 0. */
json_t *json_fraction(double part, double whole);

#endif
