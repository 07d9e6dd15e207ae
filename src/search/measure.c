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

/* A timing takes these seconds, or this share of the budget if that is less. */
#define TIMING_SECONDS 2
#define TIMING_SHARE 0.01

static pare_status open_part(const search *job, judged_images *images, dataset_split split,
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
    job->accuracy_key = job->has_labels ? job->task->metric->figure.key : "agreement";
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
    TRY(open_part(job, &job->validation, SPLIT_VAL, has_both ? HALF_BOTH : HALF_FIRST, error));
    return open_part(job, &job->test, has_both ? SPLIT_TEST : SPLIT_VAL,
                     has_both ? HALF_BOTH : HALF_SECOND, error);
}

/* Runs an engine file over the images: as their baseline, or against it into *out. */
static pare_status run_file(const search *job, judged_images *images, const char *path,
                            task_metrics **out, pare_error *error) {
    image_pass pass;
    pare_status status;
    TRY_OR_DONE(image_pass_open_other(&pass, path, BATCH_SIZE, error));
    pass.data = images->data;
    pass.thread_count = job->request->model.thread_count;
    pass.limit = IMAGE_LIMIT;
    status = out == NULL
                 ? comparison_init(&images->original, &pass, "measuring", !job->has_labels, error)
                 : comparison_measure(&images->original, &pass, "measuring", (metrics_options){0},
                                      out, error);

done:
    pare_engine_free(pass.engine);
    return status;
}

pare_status search_compare(const search *job, judged_images *images, const candidate *item,
                           paired_drop *out, pare_error *error) {
    const paired_comparison *original = &images->original;
    if (original->baseline == NULL) {
        TRY(run_file(job, images, search_path(job->folder, ORIGINAL_FILE), NULL, error));
    }
    if (item->parent == NULL) {
        return comparison_drop(original, original->baseline, out, error);
    }
    task_metrics *metrics = NULL;
    pare_status status;
    TRY_OR_DONE(run_file(job, images, candidate_engine_path(job, item), &metrics, error));
    TRY_OR_DONE(comparison_drop(original, metrics, out, error));

done:
    task_metrics_free(metrics);
    return status;
}

/* The machine's speed drifts over the minutes between two rounds. So each candidate is timed in
 * turns with a reference, and all latencies are scaled to that one's best median. `times` has the
 * candidate's, and then the reference's. */
static void set_latency(search *job, candidate *item, const candidate *reference,
                        const latency *times) {
    if (reference == NULL) {
        item->latency_ms = 1000 * times[0].median;
        return;
    }
    const double factor = fmin(1000 * times[1].median / reference->latency_ms, 1);
    for (size_t i = 0; i < job->candidates.count; i++) {
        job->candidates.items[i]->latency_ms *= factor;
        job->candidates.items[i]->predicted_ms *= factor;
    }
    item->predicted_ms *= factor;
    item->latency_ms = reference->latency_ms * times[0].median / times[1].median;
}

static pare_status measure_engine(search *job, candidate *item, pare_error *error) {
    /* The reference is the first INT8 engine, and until that is there the original. */
    const candidate_list *all = &job->candidates;
    const candidate *const both[] = {item, all->count == 0 ? NULL : all->items[all->count > 1]};
    const size_t count = both[1] == NULL ? 1 : 2;
    pare_engine *engines[2] = {NULL, NULL};
    pare_context *contexts[2] = {NULL, NULL};
    latency times[2];
    pare_status status;
    for (size_t i = 0; i < count; i++) {
        TRY_OR_DONE(stored_engine_load(candidate_engine_path(job, both[i]), &engines[i], error));
        TRY_OR_DONE(
            pare_context_create(engines[i], 1, job->request->latency_threads, &contexts[i], error));
        context_fill_inputs(contexts[i]);
    }
    const double seconds = fmin(TIMING_SECONDS, TIMING_SHARE * job->request->budget_seconds);
    TRY_OR_DONE(latency_in_turns(contexts, count, seconds, 0, times, error));
    TRY_OR_DONE(model_infer_typical(&engines[0]->model, error));
    set_latency(job, item, both[1], times);
    const graph_size size = graph_measure(engines[0]->model.graph);
    item->params = size.parameters;
    item->macs = size.macs;
    item->sparsity = graph_size_sparsity(size);
    item->input_width = engines[0]->model.preprocess.width;

done:
    for (size_t i = 0; i < count; i++) {
        pare_context_free(contexts[i]);
        pare_engine_free(engines[i]);
    }
    return status;
}

pare_status search_measure(search *job, candidate *item, pare_error *error) {
    paired_drop figures;
    TRY(search_compare(job, &job->validation, item, &figures, error));
    item->accuracy = figures.accuracy;
    item->drop = figures.drop;
    item->cautious_drop = figures.cautious;
    item->file_bytes = MAX(path_file_bytes(candidate_onnx_path(job, item)),
                           path_file_bytes(candidate_engine_path(job, item)));
    return measure_engine(job, item, error);
}
