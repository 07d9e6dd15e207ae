/* How much worse a model is than a baseline, on the same inputs.
 *
 * On a data set's images, the task's metric judges both, and the drop has a confidence interval. On
 * sample inputs, which may be bare tensors, the baseline's outputs are recorded once, and each of
 * many variants gets a distance from them. */
#ifndef PARE_MEASURE_PAIRED_COMPARISON_H
#define PARE_MEASURE_PAIRED_COMPARISON_H

#include "compiler/recording.h"
#include "measure/image_pass.h"
#include "measure/sample_input.h"

/* Runs the pass into new metrics, which the caller frees whether or not this succeeds. */
pare_status image_pass_measure(image_pass *pass, const char *label, const metrics_options *options,
                               task_metrics **out, pare_error *error);

/* Starts as {0}, and must not move. Release it whatever happens. */
typedef struct paired_comparison {
    const char *metric;     /* The name of what is lost. */
    double baseline_points; /* What the baseline has of it; set only by comparison_init_drop. */

    /* On images. */
    task_metrics *baseline;
    pare_context *beside; /* In its place, the baseline itself, for a metric that runs it. */
    image_pass own_pass;  /* Over images that the comparison opened itself. */
    bool ignores_labels;  /* On those, the baseline's answers count as right. */

    /* On sample inputs. */
    double (*distance)(const output_difference *worst);
    const metric_def *by_answers; /* In its place, one with `lose`; and the recorded model. */
    const model *recorded;
    recording exact;
} paired_comparison;

void comparison_release(paired_comparison *self);

/* On images. */

/* Runs the baseline's pass. With ignores_labels, its answers count as right. The data must outlive
 * the comparison, and so must the engine if the task's metric runs beside the baseline. */
pare_status comparison_init(paired_comparison *self, image_pass *baseline, const char *label,
                            bool ignores_labels, pare_error *error);

/* As image_pass_measure, for another model of the same task on the same data. */
pare_status comparison_measure(const paired_comparison *self, image_pass *changed,
                               const char *label, metrics_options options, task_metrics **out,
                               pare_error *error);

/* For what that gave; or for self->baseline, which loses nothing. Needs the metric's `compare`. */
pare_status comparison_drop(const paired_comparison *self, task_metrics *changed, paired_drop *out,
                            pare_error *error);

/* For the variants of a model in memory. Each of the first two prepares for the third. */

/* The drop in percentage points. Where the labels fit the model, it is that of the task's figure on
 * the validation split. A task whose answers are numbers or pictures has its own loss. Otherwise it
 * is the loss of "agreement" with a classifier's or foreign detector's own answers, or else of
 * "fidelity", which is the relative error of the judged tensors. `samples` were opened from `data`.
 */
pare_status comparison_init_drop(paired_comparison *self, const model *baseline,
                                 const sample_request *data, const sample_input *samples,
                                 const judged_tensors *judged, pare_error *error);

/* A smooth loss, which also ranks changes that alter no answer: the mean Kullback-Leibler
 * divergence from a classifier's probabilities, or else the squared relative error. */
pare_status comparison_init_loss(paired_comparison *self, const model *baseline,
                                 const sample_source *samples, int thread_count, pare_error *error);

/* `comparison` is a paired_comparison. */
pare_status comparison_score(void *comparison, const model *changed, double *out,
                             pare_error *error);

#endif
