/* Measures a model's accuracy, and its drop from a baseline. */
#include "jobs/evaluate.h"

#include "base/cancel.h"
#include "data/coco_results.h"
#include "measure/raw_comparison.h"
#include "tasks/detect.h"

#include <string.h>

static const char *const split_names[] = {SPLIT_NAMES};
static const char *const half_names[] = {[HALF_FIRST] = "first", [HALF_SECOND] = "second"};

typedef struct evaluation {
    arena memory;
    image_pass pass;
    const char *model_path;
    task_metrics *metrics;
    results_writer results;
    image_pass baseline; /* It borrows the data. */
    task_metrics *baseline_metrics;
    json_t *raw_figures; /* For a raw model, in place of both metrics. */
} evaluation;

static pare_status add_batch(void *user, const task_outputs *outputs, const batch *images,
                             pare_error *error) {
    evaluation *state = user;
    const pare_status status = task_metrics_add(state->metrics, outputs, images, error);
    if (status != PARE_OK) {
        return error_prepend(error, status, "cannot evaluate '%s'", state->model_path);
    }
    sample *found = &state->metrics->found;
    for (size_t row = 0; row < images->count && state->results.file.stream != NULL; row++) {
        found->picture = images->truths[row].picture;
        TRY(state->pass.task->locate(state->pass.subject, outputs, row, found, error));
        results_writer_add(&state->results, state->pass.data, images->indices[row], found);
    }
    return PARE_OK;
}

static pare_status open_baseline(evaluation *state, const evaluate_request *request,
                                 pare_error *error) {
    model_request baseline = request->pass.model;
    baseline.path = request->baseline_path;
    return image_pass_open_baseline(&state->baseline, &baseline, &state->pass, error);
}

static pare_status compare(evaluation *state, const evaluate_request *request, json_t **result,
                           pare_error *error) {
    const char *path = request->baseline_path;
    image_pass *pass = &state->baseline;
    TRY(open_baseline(state, request, error));
    if (pass->task != state->pass.task) {
        return error_set(error, PARE_FAILED, "'%s' has another task than '%s'", path,
                         state->model_path);
    }
    for (size_t i = 0; i < pass->subject->class_count; i++) {
        if (pass->subject->class_count != dataset_class_count(state->pass.data) ||
            strcmp(pass->subject->class_names[i], dataset_class_names(state->pass.data)[i]) != 0) {
            return error_set(error, PARE_FAILED,
                             "'%s' has other classes than '%s', or another order", path,
                             state->model_path);
        }
    }
    pass->data = state->pass.data;
    paired_drop figures;
    TRY(image_pass_measure(pass, "baseline", &(metrics_options){0}, &state->baseline_metrics,
                           error));
    TRY(pass->task->metrics_compare(state->baseline_metrics, state->metrics, &figures, error));
    json_merge(result, paired_drop_describe(&figures));
    json_merge(result, json_pack("{s:{s:o, s:f}}", "baseline", "model", json_text(path),
                                 pass->task->summary_keys[0], figures.baseline));
    return PARE_OK;
}

static pare_status open_data(evaluation *state, const evaluate_request *request,
                             pare_error *error) {
    image_pass *pass = &state->pass;
    const model *subject = pass->subject;
    const dataset_options wanted = {.split = request->split,
                                    .truth = subject == NULL ? TRUTH_BOXES : pass->task->truth,
                                    .class_names = subject == NULL ? NULL : subject->class_names,
                                    .class_count = subject == NULL ? 0 : subject->class_count,
                                    .half = request->half,
                                    .is_strict = request->is_strict};
    TRY(dataset_open(request->pass.model.data_path, &wanted, &pass->data, error));
    TRY(refuse_if_set(request->top_count > 0 && wanted.truth != TRUTH_LABEL, "top", "a classifier",
                      error));
    const metrics_options wishes = {.top_count = request->top_count};
    return task_metrics_create(subject, pass->data, &wishes, &state->metrics, error);
}

/* Labels say nothing of raw outputs, so any images will do. */
static pare_status run_raw_model(evaluation *state, const evaluate_request *request,
                                 pare_error *error) {
    if (request->baseline_path == NULL) {
        return error_set(error, PARE_UNSUPPORTED,
                         "nothing says what the outputs of '%s' mean (its task is raw), so it has "
                         "no accuracy; give --task or --labels, or --compare for its error "
                         "against another model",
                         state->model_path);
    }
    TRY(refuse_if_set(request->top_count > 0, "top", "a classifier", error));
    const dataset_options wanted = {.split = request->split,
                                    .needs_no_labels = true,
                                    .half = request->half,
                                    .is_strict = request->is_strict};
    TRY(dataset_open(request->pass.model.data_path, &wanted, &state->pass.data, error));
    TRY(open_baseline(state, request, error));
    return raw_outputs_compare(&state->pass, &state->baseline, &state->raw_figures, error);
}

static pare_status run_model(evaluation *state, const evaluate_request *request,
                             pare_error *error) {
    TRY(image_pass_open(&state->pass, &request->pass, error));
    if (state->pass.task->truth != TRUTH_BOXES) {
        TRY(refuse_if_set(request->results_path != NULL, "results", "a detector", error));
    }
    if (state->pass.task == &task_raw) {
        return run_raw_model(state, request, error);
    }
    TRY(open_data(state, request, error));
    const char *path = request->results_path;
    TRY(path == NULL ? PARE_OK : results_writer_open(&state->results, path, error));
    TRY(image_pass_run(&state->pass, "evaluate", add_batch, state, error));
    TRY(task_metrics_share(state->metrics, error));
    return path == NULL ? PARE_OK : results_writer_commit(&state->results, error);
}

static pare_status score_results(evaluation *state, const evaluate_request *request, sample *truth,
                                 pare_error *error) {
    TRY(open_data(state, request, error));
    dataset *data = state->pass.data;
    sample *found;
    TRY(results_read(state->model_path, data, &state->memory, &found, error));
    for (size_t i = 0; i < dataset_count(data); i++) {
        bool is_broken;
        TRY(cancel_check(error));
        TRY(dataset_read(data, i, truth, &is_broken, error));
        TRY(is_broken ? PARE_OK : detect_metrics_count(state->metrics, i, truth, &found[i], error));
        state->metrics->image_count += !is_broken;
    }
    return PARE_OK;
}

static pare_status measure(evaluation *state, const evaluate_request *request, json_t **result,
                           pare_error *error) {
    sample truth = {0};
    const pare_status status = request->scores_results
                                   ? score_results(state, request, &truth, error)
                                   : run_model(state, request, error);
    sample_release(&truth);
    TRY(status);
    *result = json_pack("{s:o, s:s, s:I}", "model", json_text(state->model_path), "split",
                        split_names[request->split], "skipped",
                        (json_int_t)dataset_broken_count(state->pass.data));
    const bool is_raw = state->pass.task == &task_raw;
    json_merge(result, is_raw ? state->raw_figures : task_metrics_result(state->metrics));
    json_merge(result, json_pack("{s:o, s:s?}", "data", json_text(request->pass.model.data_path),
                                 "half", half_names[request->half]));
    if (request->top_count > 0) {
        json_merge(result, json_pack("{s:I}", "top", (json_int_t)request->top_count));
    }
    return request->baseline_path != NULL && !is_raw ? compare(state, request, result, error)
                                                     : PARE_OK;
}

pare_status job_evaluate(const evaluate_request *request, json_t **result, pare_error *error) {
    evaluation state = {.model_path = request->pass.model.path};
    pare_status status = measure(&state, request, result, error);
    atomic_file_abandon(&state.results.file);
    task_metrics_free(state.metrics);
    task_metrics_free(state.baseline_metrics);
    pare_engine_free(state.baseline.engine);
    image_pass_release(&state.pass);
    arena_release(&state.memory);
    if (status != PARE_OK) {
        json_decref(*result);
        *result = NULL;
    }
    return status;
}
