/* A metric says how well a model does on a data set: against its labels, or against the answers of
 * a baseline model. */
#ifndef PARE_TASKS_METRICS_METRIC_H
#define PARE_TASKS_METRICS_METRIC_H

#include "data/coco_results.h"
#include "ranks/ranks.h"
#include "tasks/decoders/decoder.h"

/* What a metric has counted of one model on one data set. */
typedef struct task_metrics task_metrics;

/* A figure that tells how good a model is, for people. */
typedef struct accuracy_figure {
    const char *key;
    const char *title;
} accuracy_figure;

/* How much one model loses against another on the same images. Only the images on which the two
 * differ tell them apart, so the interval is far narrower than those of the two accuracies.
 * Accuracies are fractions, and drops are percentage points. */
typedef struct paired_drop {
    size_t image_count;
    double baseline;
    double accuracy;
    double agreement; /* The share of equal answers; NaN where answers are never quite equal. */
    double drop;
    double low; /* The 95% confidence interval of the drop. */
    double high;

    /* For choosing on few images: a steadier estimate of the drop, plus its standard error. */
    double cautious;
} paired_drop;

/* A new object with "images", "agreement", "drop" and "drop_interval". */
json_t *paired_drop_describe(const paired_drop *figures);

/* How far answers that are numbers lie from a baseline's. Images add up. */
typedef struct answer_loss {
    double lost;
    double whole;
} answer_loss;

typedef struct metric_def {
    accuracy_figure figure; /* The one that a drop is counted in. */

    /* The keys of the result which sum it up, from that figure's on. Ends with NULL. */
    const char *const *summary_keys;

    /* Sets metrics->state. */
    pare_status (*start)(task_metrics *metrics, pare_error *error);

    /* Counts one row of a batch. */
    pare_status (*add)(task_metrics *metrics, const task_outputs *outputs, const batch *images,
                       size_t row, pare_error *error);

    /* Sums the state over the ranks. */
    pare_status (*share)(task_metrics *metrics, pare_error *error);

    /* A new object with the figures, or NULL when out of memory. */
    json_t *(*result)(task_metrics *metrics);

    /* The drop between two models that were measured on the same images. */
    pare_status (*compare)(task_metrics *baseline, task_metrics *changed, paired_drop *out,
                           pare_error *error);

    /* In place of `compare`, for answers that are too large to keep: the baseline runs beside the
     * model, `add` reads metrics->baseline_outputs, and the result is the distance between them. */
    bool runs_beside_baseline;

    /* For answers that are numbers: the loss of one image's. The drop is 100 times lost / whole
     * over all images, or with loses_root 100 times the root of that. */
    bool loses_root;
    answer_loss (*lose)(const float *wanted, const float *found, size_t count);
} metric_def;

extern const metric_def metric_accuracy, metric_average_precision, metric_overlap, metric_cosine,
    metric_labels_kept, metric_number_error, metric_psnr, metric_relative_error;

/* For a metric with `lose`: adds one image's loss, and gives the points that a sum stands for. */
pare_status answer_loss_add(const metric_def *def, const answer_source *wanted,
                            const answer_source *found, answer_loss *sum, pare_error *error);
double answer_loss_points(const metric_def *def, answer_loss sum);

typedef struct metrics_options {
    /* Answers count as right instead: the baseline's, or without one the model's own. */
    bool ignores_labels;
    const task_metrics *baseline;

    size_t top_count;        /* Above 0: accuracy also has "top_k" for so many answers. */
    results_writer *results; /* NULL, or where average precision writes the boxes that it counts. */
} metrics_options;

struct task_metrics {
    arena memory;
    const metric_def *def;
    const decoder_def *decoder;
    const model *subject; /* For a drop, it need last only while images are added. */
    const dataset *data;
    metrics_options options;
    size_t class_count; /* 0 for a task without classes. */
    size_t image_count;

    /* By the image's index. */
    bool *is_counted;
    float *faults; /* Above 0 where the answer is wrong; more for a worse one. */

    sample found;                  /* What the decoder located in the image in hand. */
    task_outputs baseline_outputs; /* For the same image, in row 0. */
    const model *baseline_model;   /* Whose outputs those are. */
    void *state;                   /* The metric's own, in the arena. */
};

/* Any labels index the data's classes, so open it with the model's names if it has some. The caller
 * frees *out whether or not this succeeds. */
pare_status task_metrics_create(const metric_def *def, const decoder_def *decoder,
                                const model *subject, const dataset *data,
                                const metrics_options *options, task_metrics **out,
                                pare_error *error);

/* Accepts NULL. */
void task_metrics_free(task_metrics *metrics);

/* Counts one row of a batch, or the first images->count rows. */
pare_status task_metrics_add_row(task_metrics *metrics, const task_outputs *outputs,
                                 const batch *images, size_t row, pare_error *error);
pare_status task_metrics_add(task_metrics *metrics, const task_outputs *outputs,
                             const batch *images, pare_error *error);

/* For average precision: counts an image's boxes that come from a file, with no model. */
pare_status task_metrics_add_boxes(task_metrics *metrics, size_t index, const sample *truth,
                                   const sample *answer, pare_error *error);

/* Gives every rank the counts of all, which have added different images. */
pare_status task_metrics_share(task_metrics *metrics, pare_error *error);

/* A new object, as docs/commands.md gives it under `evaluate`; or NULL when out of memory. Not for
 * accuracy or overlap that ignored the labels. */
json_t *task_metrics_result(task_metrics *metrics);

/* For the metrics themselves. */

/* The standard errors that a 95% interval reaches to each side. */
#define NORMAL_95 1.96

/* A score for which each image counts so many times; NaN where there is nothing to score. */
typedef double weighted_score(const void *tallies, const float *image_weights);

/* For scores that are no mean over images. The interval is by the bootstrap, with the same draws
 * for both models. */
pare_status paired_drop_resample(weighted_score *score, const void *baseline, const void *changed,
                                 const bool *is_counted, size_t count, paired_drop *out,
                                 pare_error *error);

/* A new array for the images with the most faults, the worst first, with their "image" and "index"
 * and the members of what `describe` gives. */
json_t *task_metrics_mistakes(const task_metrics *metrics,
                              json_t *(*describe)(const task_metrics *metrics, size_t index));

/* A row for each true class, with a count for each answer; null for NULL. */
json_t *json_confusion(const int64_t *counts, size_t class_count);

/* null where the whole is 0. */
json_t *json_fraction(double part, double whole);

#endif
