/* Measures a baseline once, and other models against it. */
#include "measure/paired_comparison.h"

#include "base/log.h"
#include "compiler/compile.h"
#include "models/image_input.h"
#include "ops/infer.h"
#include "runtime/context.h"
#include "tasks/decoders/scores.h"

#include <math.h>

#define BATCH_SIZE 8

typedef struct measurement {
    const image_pass *pass;
    task_metrics *metrics;
    pare_context *beside; /* NULL, or a baseline to run on each image. */
    sample item;
} measurement;

/* The baseline has its own preprocessing, so it starts from the decoded image. */
static pare_status run_beside(measurement *self, size_t index, pare_error *error) {
    TRY(dataset_read_or_fail(self->pass->data, index, &self->item, error));
    const image_view picture = image_as_view(&self->item.picture);
    TRY(pare_context_set_image(self->beside, 0, picture.pixels, picture.width, picture.height,
                               picture.channels, picture.row_bytes, error));
    TRY(pare_context_run(self->beside, error));
    self->metrics->baseline_outputs = task_outputs_of(self->beside);
    self->metrics->baseline_model = engine_model(context_engine(self->beside));
    return PARE_OK;
}

static pare_status count_batch(void *user, const task_outputs *outputs, const batch *images,
                               pare_error *error) {
    measurement *self = user;
    for (size_t row = 0; row < images->count; row++) {
        TRY(self->beside == NULL ? PARE_OK : run_beside(self, images->indices[row], error));
        const pare_status status = task_metrics_add_row(self->metrics, outputs, images, row, error);
        if (status != PARE_OK) {
            return error_prepend(error, status, "cannot evaluate '%s'", self->pass->path);
        }
    }
    return PARE_OK;
}

static pare_status measure(image_pass *pass, pare_context *beside, const char *label,
                           const metrics_options *options, task_metrics **out, pare_error *error) {
    TRY(task_metrics_create(pass->task->metric, pass->task->decoder, pass->subject, pass->data,
                            options, out, error));
    measurement state = {pass, *out, .beside = beside};
    const pare_status status = image_pass_run(pass, label, count_batch, &state, error);
    sample_release(&state.item);
    return status == PARE_OK ? task_metrics_share(*out, error) : status;
}

pare_status image_pass_measure(image_pass *pass, const char *label, const metrics_options *options,
                               task_metrics **out, pare_error *error) {
    return measure(pass, NULL, label, options, out, error);
}

void comparison_release(paired_comparison *self) {
    task_metrics_free(self->baseline);
    pare_context_free(self->beside);
    image_pass_release(&self->own_pass);
    arena_release(&self->exact.memory);
}

pare_status comparison_init(paired_comparison *self, image_pass *baseline, const char *label,
                            bool ignores_labels, pare_error *error) {
    const metric_def *metric = baseline->task->metric;
    if (metric->runs_beside_baseline) {
        const int batch_size = (int)MAX(graph_fixed_batch_size(baseline->subject->graph), 1);
        self->metric = metric->figure.key;
        return pare_context_create(baseline->engine, batch_size, baseline->thread_count,
                                   &self->beside, error);
    }
    self->metric = ignores_labels ? "agreement" : metric->figure.key;
    return image_pass_measure(baseline, label, &(metrics_options){.ignores_labels = ignores_labels},
                              &self->baseline, error);
}

pare_status comparison_measure(const paired_comparison *self, image_pass *changed,
                               const char *label, metrics_options options, task_metrics **out,
                               pare_error *error) {
    options.baseline = self->baseline;
    options.ignores_labels = self->baseline != NULL && self->baseline->options.ignores_labels;
    return measure(changed, self->beside, label, &options, out, error);
}

pare_status comparison_drop(const paired_comparison *self, task_metrics *changed, paired_drop *out,
                            pare_error *error) {
    TRY(changed->def->compare(self->baseline, changed, out, error));
    if (changed == self->baseline) {
        out->cautious = out->low = out->high = 0;
    }
    return PARE_OK;
}

/* The task's figure for a model in memory. A search over many variants needs no intervals, whose
 * bootstrap may take longer than the pass. */
static pare_status measure_points(paired_comparison *self, const model *subject, double *points,
                                  pare_error *error) {
    image_pass *pass = &self->own_pass;
    task_metrics *metrics = NULL;
    pare_status status;
    TRY(compile_model(subject, &(compile_options){0}, &pass->engine, error));
    pass->subject = engine_model(pass->engine);
    const metrics_options options = {self->ignores_labels, .baseline = self->baseline};
    TRY_OR_DONE(image_pass_measure(pass, NULL, &options, &metrics, error));
    json_t *result = task_metrics_result(metrics);
    *points = 100 * json_number_at(result, pass->task->metric->figure.key);
    status = result == NULL ? error_out_of_memory(error) : PARE_OK;
    json_decref(result);
    if (self->ignores_labels && self->baseline == NULL) {
        self->baseline = metrics;
        metrics = NULL;
    }

done:
    task_metrics_free(metrics);
    pare_engine_free(pass->engine);
    pass->engine = NULL;
    return status;
}

static pare_status init_on_images(paired_comparison *self, const model *baseline,
                                  const sample_request *data, pare_error *error) {
    image_pass *pass = &self->own_pass;
    *pass = (image_pass){data->name, .batch_size = BATCH_SIZE, .thread_count = data->thread_count};
    TRY(task_of(baseline, &pass->task, error));
    const dataset_options wanted = {.split = SPLIT_VAL,
                                    .truth = pass->task->truth,
                                    .class_names = baseline->class_names,
                                    .class_count = baseline->class_count,
                                    .is_strict = data->is_strict,
                                    .is_quiet = true};
    const dataset_options unlabelled = {.split = SPLIT_VAL,
                                        .needs_no_labels = true,
                                        .is_strict = data->is_strict,
                                        .is_quiet = true};
    TRY(model_preprocess(baseline, data->name, &pass->preprocess, error));
    TRY(dataset_open(data->path, self->ignores_labels ? &unlabelled : &wanted, &pass->data, error));
    self->metric = self->ignores_labels ? "agreement" : pass->task->metric->figure.key;
    TRY(measure_points(self, baseline, &self->baseline_points, error));
    if (self->ignores_labels && self->baseline_points == 0) {
        return error_set(error, PARE_FAILED,
                         "the model is sure of no box in these images, so no drop can be measured "
                         "on them; give others, or labelled ones");
    }
    return PARE_OK;
}

static double percent_of_changed_answers(const output_difference *sums) {
    return 100 * (double)(sums->row_count - sums->agreeing_count) / (double)MAX(sums->row_count, 1);
}

static double percent_of_error(const output_difference *sums) {
    return 100 * MIN(difference_relative(sums), 1);
}

static double mean_divergence(const output_difference *sums) {
    return sums->divergence;
}

static double squared_error(const output_difference *sums) {
    return pow(difference_relative(sums), 2);
}

pare_status comparison_init_drop(paired_comparison *self, const model *baseline,
                                 const sample_request *data, const sample_input *samples,
                                 const judged_tensors *judged, pare_error *error) {
    if (dataset_labels_fit(samples->images, baseline)) {
        return init_on_images(self, baseline, data, error);
    }
    const task_def *task;
    TRY(task_of(baseline, &task, error));
    if (task->metric->lose != NULL) {
        self->baseline_points = 100;
        self->metric = task->metric->loses_root ? "fidelity" : task->metric->figure.key;
        self->by_answers = task->metric;
        self->recorded = baseline;
        return recording_init(&self->exact, baseline, &samples->source, data->thread_count, error);
    }
    log_note(
        "the data has none of the model's classes, so the float model's answers count as right");
    if (samples->images != NULL && task->truth == TRUTH_BOXES &&
        detector_is_foreign(&baseline->detector)) {
        self->ignores_labels = true;
        return init_on_images(self, baseline, data, error);
    }
    self->baseline_points = 100;

    /* Agreement is on the best class, which says little of scores that each come from a sigmoid. */
    const graph *network = baseline->graph;
    if (model_has_task(baseline, TASK_CLASSIFY) && network->output_count == 1 &&
        network->outputs[0]->tensor.shape.rank == 2 && scores_kind(network) != SCORES_SEPARATE) {
        self->metric = "agreement";
        self->distance = percent_of_changed_answers;
        return recording_init(&self->exact, baseline, &samples->source, data->thread_count, error);
    }
    self->metric = "fidelity";
    self->distance = percent_of_error;
    return recording_init_judged(&self->exact, baseline, judged, &samples->source,
                                 data->thread_count, error);
}

pare_status comparison_init_loss(paired_comparison *self, const model *baseline,
                                 const sample_source *samples, int thread_count,
                                 pare_error *error) {
    const graph *network = baseline->graph;
    graph_value *logits =
        scores_kind(network) == SCORES_LOGITS ? network->outputs[0] : scores_softmax_input(network);
    if (!model_has_task(baseline, TASK_CLASSIFY) || logits == NULL) {
        self->distance = squared_error;
        return recording_init(&self->exact, baseline, samples, thread_count, error);
    }
    judged_tensors judged = {.names = &logits->name, .count = 1};
    TRY(scores_count(&network->outputs[0]->tensor, &judged.logit_count, error));
    self->distance = mean_divergence;
    return recording_init_judged(&self->exact, baseline, &judged, samples, thread_count, error);
}

/* The task's own loss against the recorded outputs. */
static pare_status lose_answers(const paired_comparison *self, const model *changed, double *points,
                                pare_error *error) {
    const recording *exact = &self->exact;
    answer_loss sum = {0};
    observer observe;
    pare_status status;
    TRY_OR_DONE(
        observer_init(&observe, changed, NULL, 0, exact->source, exact->thread_count, error));
    for (size_t i = 0; i < exact->batch_count; i++) {
        TRY_OR_DONE(observer_run_batch(&observe, i, error));
        const task_outputs outputs = task_outputs_of(observe.context);
        for (size_t row = 0; row < observe.batch_item_count; row++) {
            const answer_source wanted = {self->recorded, &exact->outputs[i * exact->output_count],
                                          outputs.count, row};
            const answer_source found = task_source(changed, &outputs, row);
            TRY_OR_DONE(answer_loss_add(self->by_answers, &wanted, &found, &sum, error));
        }
    }
    *points = answer_loss_points(self->by_answers, sum);

done:
    observer_release(&observe);
    return status;
}

pare_status comparison_score(void *comparison, const model *changed, double *out,
                             pare_error *error) {
    paired_comparison *self = comparison;
    if (self->by_answers != NULL) {
        return lose_answers(self, changed, out, error);
    }
    if (self->distance == NULL) {
        double points = 0;
        TRY(measure_points(self, changed, &points, error));
        *out = self->baseline_points - points;
        return PARE_OK;
    }
    output_difference worst;
    TRY(recording_compare(&self->exact, changed, &worst, error));
    *out = self->distance(&worst);
    return PARE_OK;
}
