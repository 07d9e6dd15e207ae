/* Measures candidates on their engines. */
#include "graph/measure.h"
#include "base/file.h"
#include "base/log.h"
#include "compiler/latency.h"
#include "jobs/model_input.h"
#include "search/search.h"

#include <math.h>

#define BATCH_SIZE 8

/* More would narrow no interval enough to pay for their time. */
#define IMAGE_LIMIT 20000

#define TIMING_SECONDS 2

static pare_status open_part(const search *job, test_set *images, dataset_split split,
                             dataset_half half, pare_error *error) {
    images->part =
        (dataset_options){.split = split,
                          .half = half,
                          .truth = job->task->truth,
                          .needs_no_labels = !job->has_labels,
                          .is_quiet = true,
                          .class_names = job->has_labels ? job->original.class_names : NULL,
                          .class_count = job->has_labels ? job->original.class_count : 0};
    return dataset_open(job->data_path, &images->part, &images->data, error);
}

pare_status search_open_data(search *job, pare_error *error) {
    dataset *training;
    TRY(dataset_open(job->data_path,
                     &(dataset_options){
                         .split = SPLIT_TRAIN, .truth = job->task->truth, .needs_no_labels = true},
                     &training, error));
    const bool has_both =
        dataset_has_split(training, SPLIT_VAL) && dataset_has_split(training, SPLIT_TEST);
    job->has_labels = dataset_labels_fit(training, &job->original);
    size_t count = 0;
    job->has_every_class = job->has_labels &&
                           task_count_classes(&job->original, &count, NULL) == PARE_OK &&
                           dataset_class_count(training) == count;
    const pare_status status = dataset_fingerprint(training, &job->training_data, error);
    dataset_free(training);
    TRY(status);
    if (!job->has_labels) {
        log_note(
            "the data has none of the model's classes, so the original's answers count as right");
    }
    TRY(open_part(job, &job->chosen_on, SPLIT_VAL, has_both ? HALF_BOTH : HALF_FIRST, error));
    return open_part(job, &job->unseen, has_both ? SPLIT_TEST : SPLIT_VAL,
                     has_both ? HALF_BOTH : HALF_SECOND, error);
}

static pare_status judge_engine(search *job, const test_set *images, const char *path,
                                task_metrics **out, pare_error *error) {
    image_pass pass;
    const metrics_options options = {!job->has_labels, .baseline = images->baseline};
    pare_status status = image_pass_open_other(&pass, path, BATCH_SIZE, error);
    pass.data = images->data;
    pass.thread_count = step_threads(job->call);
    pass.limit = IMAGE_LIMIT;
    if (status == PARE_OK) {
        status = image_pass_measure(&pass, "measuring", &options, out, error);
    }
    pare_engine_free(pass.engine);
    return status;
}

pare_status search_compare(search *job, test_set *images, const json_t *candidate, paired_drop *out,
                           pare_error *error) {
    if (images->baseline == NULL) {
        TRY(judge_engine(job, images, search_path(job, ORIGINAL_FILE), &images->baseline, error));
    }
    if (json_at(candidate, "parent") == NULL) {
        TRY(job->task->metric->compare(images->baseline, images->baseline, out, error));
        out->cautious = out->low = out->high = 0;
        return PARE_OK;
    }
    task_metrics *metrics = NULL;
    pare_status status =
        judge_engine(job, images, candidate_engine_path(job, candidate), &metrics, error);
    if (status == PARE_OK) {
        status = job->task->metric->compare(images->baseline, metrics, out, error);
    }
    task_metrics_free(metrics);
    return status;
}

const char *search_accuracy_key(const search *job) {
    return job->has_labels ? job->task->metric->figure.key : "agreement";
}

static void scale_time(json_t *object, const char *path, double factor) {
    json_real_set(json_at(object, path), factor * json_number_at(object, path));
}

/* The machine's speed drifts over the minutes between two rounds. So each candidate is timed in
 * turns with the first INT8 engine, and all latencies are scaled to that one's best median. */
static pare_status time_engines(search *job, pare_engine **engines, pare_context **contexts,
                                json_t *candidate, double *milliseconds, pare_error *error) {
    const json_t *reference = candidate_find(job->candidates, "int8");
    const json_t *const both[] = {candidate, reference == NULL ? json_array_get(job->candidates, 0)
                                                               : reference};
    const size_t count = both[1] == NULL ? 1 : 2;
    for (size_t i = 0; i < count; i++) {
        TRY(stored_engine_load(candidate_engine_path(job, both[i]), &engines[i], error));
        TRY(pare_context_create(engines[i], 1, (int)step_integer(job->call, "latency-threads"),
                                &contexts[i], error));
        context_fill_inputs(contexts[i]);
    }
    latency times[2];
    TRY(latency_in_turns(contexts, count, fmin(TIMING_SECONDS, job->budget_seconds / 100), 0, times,
                         error));
    const double factor =
        count == 1 ? 1 : 1000 * times[1].median / json_number_at(both[1], "latency_ms.median");
    for (size_t i = 0; i <= json_array_size(job->candidates) && factor < 1; i++) {
        json_t *each =
            i < json_array_size(job->candidates) ? json_array_get(job->candidates, i) : candidate;
        scale_time(each, "latency_ms.median", factor);
        scale_time(each, "predicted_ms", factor);
    }
    *milliseconds =
        times[0].median *
        (count == 1 ? 1000 : json_number_at(both[1], "latency_ms.median") / times[1].median);
    return PARE_OK;
}

static pare_status measure_speed(search *job, json_t *candidate, pare_error *error) {
    pare_engine *engines[2] = {NULL, NULL};
    pare_context *contexts[2] = {NULL, NULL};
    double milliseconds = 0;
    pare_status status = time_engines(job, engines, contexts, candidate, &milliseconds, error);
    if (status == PARE_OK) {
        status = model_infer_typical(&engines[0]->model, error);
    }
    if (status == PARE_OK) {
        const graph_size size = graph_measure(engines[0]->model.graph);
        json_t *figures = json_pack("{s:{s:f}, s:I, s:I, s:f, s:i}", "latency_ms", "median",
                                    milliseconds, "params", (json_int_t)size.parameters, "macs",
                                    (json_int_t)size.macs, "sparsity", graph_size_sparsity(size),
                                    "size", engines[0]->model.preprocess.width);
        status =
            json_object_update_new(candidate, figures) == 0 ? PARE_OK : error_out_of_memory(error);
    }
    for (size_t i = 0; i < 2; i++) {
        pare_context_free(contexts[i]);
        pare_engine_free(engines[i]);
    }
    return status;
}

pare_status search_measure(search *job, json_t *candidate, pare_error *error) {
    paired_drop figures;
    TRY(search_compare(job, &job->chosen_on, candidate, &figures, error));
    const int64_t bytes = MAX(path_file_bytes(candidate_onnx_path(job, candidate)),
                              path_file_bytes(candidate_engine_path(job, candidate)));
    json_t *members =
        json_pack("{s:f, s:f, s:f, s:I}", search_accuracy_key(job), figures.accuracy, "drop",
                  figures.drop, "cautious_drop", figures.cautious, "file_bytes", (json_int_t)bytes);
    return json_object_update_new(candidate, members) == 0 ? measure_speed(job, candidate, error)
                                                           : error_out_of_memory(error);
}
