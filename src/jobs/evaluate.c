/* Measures a model's accuracy, and its drop from a baseline. */
#include "jobs/evaluate.h"

#include "base/cancel.h"
#include "base/log.h"
#include "measure/paired_comparison.h"

#include <string.h>

static const char *const split_names[] = {SPLIT_NAMES};
static const char *const half_names[] = {[HALF_FIRST] = "first", [HALF_SECOND] = "second"};

typedef struct evaluation {
    const evaluate_request *request;
    image_pass pass;
    task_metrics *metrics;
    results_writer results;
    image_pass baseline; /* It borrows the data. */
    paired_comparison comparison;
    truth_kind truth; /* Of the labels that are read. */
} evaluation;

/* One detector can be measured against another's boxes. */
static pare_status choose_truth(evaluation *job, pare_error *error) {
    const evaluate_request *request = job->request;
    job->truth = job->pass.task->truth;
    if (job->truth != TRUTH_BOXES || request->baseline_path == NULL) {
        return PARE_OK;
    }
    dataset *data;
    const dataset_options listing = {
        .split = SPLIT_ANY, .truth = TRUTH_BOXES, .needs_no_labels = true, .is_quiet = true};
    TRY(dataset_open(request->pass.model.data_path, &listing, &data, error));
    job->truth = dataset_truth(data);
    dataset_free(data);
    if (job->truth == TRUTH_NONE) {
        log_note("the data has no labels, so the sure boxes of '%s' count as the objects",
                 request->baseline_path);
    }
    return PARE_OK;
}

/* Without labels, any images will do. */
static pare_status open_data(evaluation *job, pare_error *error) {
    const evaluate_request *request = job->request;
    image_pass *pass = &job->pass;
    TRY(choose_truth(job, error));
    const truth_kind truth = job->truth;
    const bool has_classes = pass->subject != NULL && truth != TRUTH_NONE;
    const dataset_options wanted = {.split = request->split,
                                    .truth = truth,
                                    .needs_no_labels = truth == TRUTH_NONE,
                                    .class_names = has_classes ? pass->subject->class_names : NULL,
                                    .class_count = has_classes ? pass->subject->class_count : 0,
                                    .half = request->half,
                                    .is_strict = request->is_strict};
    TRY(refuse_if_set(request->top_count > 0 && truth != TRUTH_LABEL, "top", "a classifier",
                      error));
    return dataset_open(request->pass.model.data_path, &wanted, &pass->data, error);
}

/* Fails unless the two models' outputs mean the same. */
static pare_status check_baseline(const evaluation *job, pare_error *error) {
    const image_pass *baseline = &job->baseline;
    const image_pass *pass = &job->pass;
    const model *subject = baseline->subject;
    if (strcmp(baseline->task->name, pass->task->name) != 0) {
        return error_set(error, PARE_FAILED, "'%s' has another task than '%s'", baseline->path,
                         pass->path);
    }
    if (pass->task->decoder->gives_tensors) {
        const size_t count = pass->subject->graph->output_count;
        return count == subject->graph->output_count && count <= TASK_OUTPUT_LIMIT
                   ? PARE_OK
                   : error_set(error, PARE_FAILED,
                               "'%s' and '%s' need the same number of outputs, and at most %d",
                               pass->path, baseline->path, TASK_OUTPUT_LIMIT);
    }
    const bool has_labels = job->truth != TRUTH_NONE;
    const size_t count = has_labels ? dataset_class_count(pass->data) : pass->subject->class_count;
    const char *const *names =
        has_labels ? dataset_class_names(pass->data) : pass->subject->class_names;
    for (size_t i = 0; i < subject->class_count && (has_labels || count > 0); i++) {
        if (subject->class_count != count || strcmp(subject->class_names[i], names[i]) != 0) {
            return error_set(error, PARE_FAILED,
                             "'%s' has other classes than '%s', or another order", baseline->path,
                             pass->path);
        }
    }
    return PARE_OK;
}

static pare_status start_comparison(evaluation *job, pare_error *error) {
    model_request baseline = job->request->pass.model;
    baseline.path = job->request->baseline_path;
    TRY(image_pass_open_baseline(&job->baseline, &baseline, &job->pass, error));
    TRY(check_baseline(job, error));
    description_set_thresholds(&baseline.description, &job->baseline.engine->model.detector);
    job->baseline.data = job->pass.data;
    return comparison_init(&job->comparison, &job->baseline, "baseline", job->truth == TRUTH_NONE,
                           error);
}

static pare_status run_model(evaluation *job, pare_error *error) {
    const evaluate_request *request = job->request;
    TRY(image_pass_open(&job->pass, &request->pass, error));
    const task_def *task = job->pass.task;
    TRY(refuse_if_set(request->results_path != NULL && task->truth != TRUTH_BOXES, "results",
                      "a detector", error));
    if (task->metric->lose != NULL && request->baseline_path == NULL) {
        return error_set(error, PARE_UNSUPPORTED,
                         "the task %s is measured against another model; give that with --compare",
                         task->name);
    }
    if (task->truth == TRUTH_NONE && request->baseline_path == NULL) {
        return error_set(error, PARE_UNSUPPORTED,
                         "nothing says what the outputs of '%s' mean (its task is %s), so it has "
                         "no accuracy; give --task or --labels, or --compare for its error "
                         "against another model",
                         job->pass.path, task->name);
    }
    TRY(open_data(job, error));
    if (job->pass.subject->detector.extra != EXTRA_NONE && task->truth == TRUTH_BOXES) {
        log_note("these figures are of the upright boxes; --results also writes the masks, "
                 "keypoints or oriented boxes, for COCO's own evaluation");
    }
    metrics_options options = {.top_count = request->top_count};
    if (request->results_path != NULL) {
        TRY(results_writer_open(&job->results, request->results_path, error));
        options.results = &job->results;
    }
    if (request->baseline_path == NULL) {
        TRY(image_pass_measure(&job->pass, "evaluate", &options, &job->metrics, error));
    } else {
        TRY(start_comparison(job, error));
        TRY(comparison_measure(&job->comparison, &job->pass, "evaluate", options, &job->metrics,
                               error));
    }
    return options.results == NULL ? PARE_OK : results_writer_commit(&job->results, error);
}

/* For any detector's boxes, from a file of COCO's results. */
static pare_status score_results(evaluation *job, pare_error *error) {
    const task_def *task = job->pass.task = task_for_truth(TRUTH_BOXES);
    TRY(open_data(job, error));
    dataset *data = job->pass.data;
    TRY(task_metrics_create(task->metric, task->decoder, NULL, data, &(metrics_options){0},
                            &job->metrics, error));
    sample *found;
    TRY(results_read(job->request->pass.model.path, data, &job->metrics->memory, &found, error));
    sample truth = {0};
    pare_status status = PARE_OK;
    for (size_t i = 0; i < dataset_count(data); i++) {
        bool is_broken;
        TRY_OR_DONE(cancel_check(error));
        TRY_OR_DONE(dataset_read(data, i, &truth, &is_broken, error));
        if (!is_broken) {
            TRY_OR_DONE(task_metrics_add_boxes(job->metrics, i, &truth, &found[i], error));
            job->metrics->image_count++;
        }
    }

done:
    sample_release(&truth);
    return status;
}

static pare_status describe(const evaluation *job, json_t **result, pare_error *error) {
    const evaluate_request *request = job->request;
    const bool has_drop = job->comparison.baseline != NULL;
    paired_drop drop = {0};
    TRY(has_drop ? comparison_drop(&job->comparison, job->metrics, &drop, error) : PARE_OK);
    *result = json_pack("{s:o, s:s, s:I}", "model", json_text(request->pass.model.path), "split",
                        split_names[request->split], "skipped",
                        (json_int_t)dataset_broken_count(job->pass.data));
    json_merge(result, task_metrics_result(job->metrics));
    json_merge(result, json_pack("{s:o, s:s?}", "data", json_text(request->pass.model.data_path),
                                 "half", half_names[request->half]));
    if (request->top_count > 0) {
        json_merge(result, json_pack("{s:I}", "top", (json_int_t)request->top_count));
    }
    if (request->baseline_path != NULL) {
        json_t *baseline = json_pack("{s:o}", "model", json_text(request->baseline_path));
        if (has_drop) {
            json_merge(result, paired_drop_describe(&drop));
            json_merge(&baseline, json_pack("{s:f}", job->comparison.metric, drop.baseline));
        }
        json_merge(result, json_pack("{s:o}", "baseline", baseline));
    }
    return PARE_OK;
}

pare_status job_evaluate(const evaluate_request *request, json_t **result, pare_error *error) {
    evaluation job = {.request = request};
    pare_status status;
    *result = NULL;
    TRY_OR_DONE(request->scores_results ? score_results(&job, error) : run_model(&job, error));
    TRY_OR_DONE(describe(&job, result, error));

done:
    atomic_file_abandon(&job.results.file);
    task_metrics_free(job.metrics);
    comparison_release(&job.comparison);
    pare_engine_free(job.baseline.engine);
    image_pass_release(&job.pass);
    return status;
}
