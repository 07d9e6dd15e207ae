/* The end of a search: its verdict, its files, and its result. */
#include "base/clock.h"
#include "base/file.h"
#include "data/folder_files.h"
#include "jobs/evaluate.h"
#include "report/run.h"
#include "search/search.h"
#include "workflow/run_folder.h"

#include <math.h>
#include <string.h>

/* Running its steps costs nothing, unless their files were deleted. */
static pare_status publish(const search *job, const candidate *item, const char *stem,
                           pare_error *error) {
    json_t *steps;
    TRY(chain_run(job, item, CHAIN_TO_ENGINE, &steps, error));
    json_decref(steps);
    TRY(file_copy(candidate_onnx_path(job, item), search_path(job->folder, "%s.onnx", stem),
                  error));
    return file_copy(candidate_engine_path(job, item), search_path(job->folder, "%s.engine", stem),
                     error);
}

/* Removes the candidates that are on the front no longer, or were an earlier search's. */
static pare_status tidy_front(const search *job, pare_error *error) {
    const char *folder = search_path(job->folder, FRONT_FOLDER);
    text_list files = {0};
    TRY(folder_find_files(
        folder, NAMES("int8.onnx", "int8.engine", "round*[0-9].onnx", "round*[0-9].engine"),
        job->memory, &files, error));
    for (size_t i = 0; i < files.count; i++) {
        char name[PATH_MAX];
        TRY(path_format(name, error, "%.*s", path_stem_length(files.items[i]), files.items[i]));
        const candidate *item = candidate_find(&job->candidates, name);
        if (item == NULL || !candidate_is_on_front(&job->candidates, item)) {
            TRY(folder_remove_file(folder, files.items[i], error));
        }
    }
    return PARE_OK;
}

static pare_status write_files(const search *job, const candidate *best, pare_error *error) {
    TRY(publish(job, best, "best", error));
    TRY(chain_write(job, best, CHAIN_TO_ENGINE, search_path(job->folder, "pipeline.yaml"), error));
    for (size_t i = 1; i < job->candidates.count; i++) {
        const candidate *item = job->candidates.items[i];
        const char *stem = arena_format(job->memory, FRONT_FOLDER "/%s", item->name);
        if (stem != NULL && candidate_is_on_front(&job->candidates, item)) {
            TRY(publish(job, item, stem, error));
        }
    }
    return job->memory->failed ? error_out_of_memory(error) : tidy_front(job, error);
}

static json_t *describe_stages(const search *job) {
    json_t *stages = json_array();
    for (size_t i = 0; i < job->candidates.count; i++) {
        const candidate *item = job->candidates.items[i];
        json_t *row = json_pack("{s:s, s:o, s:s, s:b, s:b, s:s*}", "stage", item->name, "model",
                                json_text(candidate_engine_path(job, item)), "change",
                                candidate_change_text(item, job->memory), "meets",
                                candidate_meets(&job->request->limits, item), "is_on_front",
                                candidate_is_on_front(&job->candidates, item), "parent",
                                item->parent == NULL ? NULL : item->parent->name);
        if (item->is_trained) {
            json_merge(&row, json_pack("{s:f}", "epochs", item->training.epochs));
        }
        json_merge(&row, candidate_figures(item, job->accuracy_key));
        json_push(&stages, row);
    }
    return stages;
}

/* What the test images say of --max-drop. */
static const char *evidence_of(const search *job, const candidate *best, const paired_drop *test) {
    const search_limits *limits = &job->request->limits;
    if (!isfinite(limits->drop)) {
        return NULL;
    }
    /* The original may be the best only because the images could vouch for no other. */
    for (size_t i = 1; i < job->candidates.count && best->parent == NULL; i++) {
        const candidate *other = job->candidates.items[i];
        if (other->drop <= limits->drop && !candidate_is_accurate(limits, other)) {
            return "too few images";
        }
    }
    return test->high <= limits->drop                  ? "proven"
           : test->low > limits->drop                  ? "refuted"
           : test->high - test->low > 2 * limits->drop ? "too few images"
                                                       : "open";
}

static json_t *describe_costs(const candidate *item, const preprocess_spec *input) {
    return json_pack("{s:{s:f}, s:I, s:I, s:I, s:{s:i, s:i}}", "latency_ms", "median",
                     item->latency_ms, "params", item->params, "macs", item->macs, "file_bytes",
                     item->file_bytes, "input_size", "width", input->width, "height",
                     input->height);
}

static json_t *describe(const search *job, const candidate *best, const preprocess_spec *input,
                        const paired_drop *test) {
    const search_limits *limits = &job->request->limits;
    const candidate *original = job->candidates.items[0];
    const char *evidence = evidence_of(job, best, test);
    const bool is_met =
        candidate_meets(limits, best) && (evidence == NULL || strcmp(evidence, "refuted") != 0);
    json_t *result = json_pack(
        "{s:o, s:o, s:o, s:s, s:b, s:s?, s:{s:o, s:o, s:o}, s:f}", "workdir",
        json_text(job->folder->path), "onnx", json_text(search_path(job->folder, "best.onnx")),
        "engine", json_text(search_path(job->folder, "best.engine")), "best", best->name, "is_met",
        is_met, "evidence", evidence, "limits", "drop", json_finite(limits->drop), "latency_ms",
        json_finite(limits->milliseconds), "file_bytes", json_finite(limits->bytes), "speedup",
        original->latency_ms / best->latency_ms);
    json_merge(&result, describe_costs(best, input));
    json_merge(&result, paired_drop_describe(test));
    json_t *baseline = describe_costs(original, &job->original.preprocess);
    if (job->has_labels) {
        json_merge(&baseline, json_pack("{s:f}", job->accuracy_key, test->baseline));
    }
    json_merge(&result,
               json_pack("{s:f, s:o, s:I, s:f, s:o}", job->accuracy_key, test->accuracy, "baseline",
                         baseline, "search_images", (json_int_t)dataset_count(job->validation.data),
                         "seconds", clock_seconds() - job->start_seconds, "stages",
                         describe_stages(job)));
    return result;
}

/* The stored result also has the steps that made the best, and its evaluation, for reports. */
static pare_status store_result(const search *job, const candidate *best, json_t *result,
                                pare_error *error) {
    json_t *steps = NULL;
    json_t *stored = json_copy(result);
    pare_status status;
    TRY_OR_DONE(chain_run(job, best, CHAIN_TO_ENGINE, &steps, error));
    if (job->has_labels) {
        const evaluate_request request = {
            .pass.model = {.path = candidate_engine_path(job, best),
                           .data_path = job->data_path,
                           .thread_count = job->request->model.thread_count},
            .split = job->test.part.split,
            .half = job->test.part.half};
        json_t *evaluation;
        TRY_OR_DONE(job_evaluate(&request, &evaluation, error));
        json_push(&steps, json_pack("{s:s, s:s, s:o}", "name", "evaluate", "command", "evaluate",
                                    "result", evaluation));
    }
    json_merge(&stored, json_pack("{s:O}", "steps", steps));
    status = json_save(stored, search_path(job->folder, RUN_RESULT_NAME), error);

done:
    json_decref(steps);
    json_decref(stored);
    return status;
}

pare_status search_conclude(search *job, json_t **result, pare_error *error) {
    const search_limits *limits = &job->request->limits;
    const candidate *best = candidate_best(limits, &job->candidates);
    paired_drop test;
    pare_engine *engine;
    TRY(write_files(job, best, error));
    TRY(search_compare(job, &job->test, best, &test, error));
    TRY(stored_engine_load(candidate_engine_path(job, best), &engine, error));
    *result = describe(job, best, &engine->model.preprocess, &test);
    pare_engine_free(engine);
    TRY(store_result(job, best, *result, error));
    TRY(report_write_beside(job->request->folder.steps, job->folder->path, result, error));
    if (json_is_true(json_at(*result, "is_met"))) {
        return PARE_OK;
    }
    return error_set(error, PARE_FAILED, "%s; the nearest is kept as '%s'",
                     candidate_meets(limits, best) ? "on unseen images the drop is above --max-drop"
                                                   : "no model meets the budget",
                     json_text_at(*result, "onnx"));
}
