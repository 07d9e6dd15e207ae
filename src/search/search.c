/* Starts or resumes the search of `optimize`, saves its state, and runs it to its end. */
#include "search/search.h"

#include "base/clock.h"
#include "base/cpu.h"
#include "base/file.h"
#include "base/log.h"
#include "data/folder_files.h"
#include "formats/encryption.h"
#include "jobs/files/paths.h"
#include "jobs/low_bit.h"
#include "jobs/model_input.h"
#include "models/image_input.h"
#include "models/model_file.h"
#include "ops/op.h"
#include "tasks/decoders/scores.h"
#include "train/trainable.h"
#include "workflow/run_folder.h"
#include "workflow/saved_search.h"

#include <string.h>

#define STATE_FORMAT "pare optimize"
#define STATE_VERSION 1

static pare_status open_original(search *job, pare_error *error) {
    const char *path = job->request->model.path;
    model *subject = &job->original;
    TRY(model_open(&job->request->model, subject, error));
    TRY(model_refuse_low_bit(subject, path, error));
    TRY(task_of(subject, &job->task, error));
    TRY(task_require_objective(job->task, "the search", error));
    if (job->task == &task_classify && scores_kind(subject->graph) == SCORES_SEPARATE) {
        return error_set(error, PARE_UNSUPPORTED,
                         "'%s' gives scores that do not add up to 1, as a Sigmoid does, and the "
                         "search cannot yet judge or retrain those; `pare quantize --max-drop` "
                         "judges them by their error",
                         path);
    }
    TRY(model_preprocess(subject, path, &subject->preprocess, error));
    for (size_t i = 0; i < subject->graph->node_count; i++) {
        if (subject->graph->nodes[i]->op == &op_dequantize_linear) {
            return error_set(error, PARE_UNSUPPORTED,
                             "'%s' is quantized already; give the float model", path);
        }
    }
    const pare_status status = model_make_trainable(subject, 0, error);
    return status == PARE_OK ? PARE_OK : error_prepend(error, status, "cannot optimize '%s'", path);
}

/* What the candidates' figures depend on. The budget is no part of it, so it may change. */
static pare_status identify(const search *job, json_t **out, pare_error *error) {
    const optimize_request *request = job->request;
    fingerprint data;
    fingerprint test;
    char cpu[CPU_NAME_BYTES];
    cpu_name(cpu);
    TRY(dataset_fingerprint(job->validation.data, &data, error));
    TRY(dataset_fingerprint(job->test.data, &test, error));
    *out =
        json_pack("{s:s, s:s, s:s, s:o, s:I, s:b, s:b, s:I}", "preprocessing, task or class list",
                  description_fingerprint(&job->original).text, "model",
                  model_fingerprint(&job->original).text, "data", data.text, "CPU", json_text(cpu),
                  "--latency-threads", (json_int_t)request->latency_threads, "--keep-size",
                  request->keeps_size, "--flip", VALUE_OR(request->flips, true), "--seed",
                  (json_int_t)request->seed);
    json_merge(out, json_pack("{s:s, s:s, s:s}", "--device", request->device, "training split",
                              job->training_data.text, "test split", test.text));
    return *out == NULL ? error_out_of_memory(error) : PARE_OK;
}

/* What the identity does not show: whether the search's files are protected as the model is, and in
 * a search that was migrated, the preprocessing and the classes. */
static pare_status check_original(const search *job, bool was_migrated, pare_error *error) {
    const char *path = search_path(job->folder, ORIGINAL_FILE);
    const char *change = NULL;
    if (path_is_for_encryption(path) && !file_is_encrypted(path)) {
        change = "is not encrypted, as the model is";
    } else if (was_migrated) {
        model stored;
        TRY(model_load(path, &stored, error));
        if (strcmp(description_fingerprint(&stored).text,
                   description_fingerprint(&job->original).text) != 0) {
            change = "had other preprocessing or classes";
        }
        model_release(&stored);
    }
    if (change != NULL) {
        return error_set(error, PARE_FAILED,
                         "the search in '%s' %s; give another folder, or --recreate to drop it",
                         job->folder->path, change);
    }
    return PARE_OK;
}

static pare_status restore(search *job, pare_error *error) {
    const json_t *state = job->folder->state;
    const json_t *stored = json_at(state, "candidates");
    const json_t *pending = json_at(state, "pending");
    for (size_t i = 0; i < json_array_size(stored); i++) {
        candidate *item;
        TRY(candidate_from_json(json_array_get(stored, i), job->accuracy_key, &job->candidates,
                                job->memory, &item, error));
        TRY(candidate_list_add(&job->candidates, item, job->memory, error));
    }
    if (pending != NULL) {
        TRY(candidate_from_json(pending, job->accuracy_key, &job->candidates, job->memory,
                                &job->pending, error));
    }
    job->start_seconds -= json_number_at(state, "seconds");
    job->finishing_seconds = json_number_at(state, "finishing_seconds");
    job->pace_factor =
        json_at(state, "pace_factor") == NULL ? 1 : json_number_at(state, "pace_factor");
    job->int8_teaches = json_is_true(json_at(state, "int8_teaches"));
    return PARE_OK;
}

pare_status search_save(const search *job, pare_error *error) {
    json_t **state = &job->folder->state;
    json_t *stored = json_array();
    for (size_t i = 0; i < job->candidates.count; i++) {
        json_push(&stored, candidate_to_json(job->candidates.items[i], job->accuracy_key));
    }
    json_merge(state, json_pack("{s:o, s:f, s:f, s:f, s:b}", "candidates", stored, "seconds",
                                clock_seconds() - job->start_seconds, "finishing_seconds",
                                job->finishing_seconds, "pace_factor", job->pace_factor,
                                "int8_teaches", job->int8_teaches));
    json_object_del(*state, "pending");
    if (job->pending != NULL) {
        json_merge(state, json_pack("{s:o}", "pending",
                                    candidate_to_json(job->pending, job->accuracy_key)));
    }
    return search_folder_save(job->folder, error);
}

static pare_status start_or_resume(search *job, pare_error *error) {
    const optimize_request *request = job->request;
    const char *inputs[] = {request->model.path, job->data_path};
    saved_search kind = {search_path(job->folder, RUN_SEARCH_NAME), STATE_FORMAT, STATE_VERSION,
                         "candidates", .inputs = {inputs, ARRAY_COUNT(inputs)}};
    json_t *identity;
    TRY(identify(job, &identity, error));
    TRY(saved_search_open(&kind, identity, request->folder.recreates, request->may_replace_work,
                          &job->folder->state, error));
    const pare_status status = restore(job, error);
    if (status != PARE_OK) {
        return error_prepend(error, status, "cannot resume from '%s' (--recreate starts again)",
                             kind.path);
    }
    if (job->candidates.count > 0) {
        TRY(check_original(job, kind.was_migrated, error));
        log_note("going on with the search in '%s'", job->folder->path);
        return search_save(job, error);
    }
    /* An earlier search's best and its front stay until this one has its own. */
    TRY(search_save(job, error));
    TRY(folder_remove_matching(search_path(job->folder, ROUNDS_FOLDER),
                               NAMES("*/step.json", "*/model.onnx", "*/model.engine",
                                     "*/model.onnx.checkpoint", "*/model.onnx.logs",
                                     "*/model.onnx.earlier"),
                               error));
    return model_save(&job->original, search_path(job->folder, ORIGINAL_FILE), error);
}

static pare_status optimize(search *job, json_t **result, pare_error *error) {
    const optimize_request *request = job->request;
    const char *folder = job->folder->path;
    const char *source;
    TRY(device_require(request->device, error));
    TRY(path_resolve(request->model.data_path, job->memory, &job->data_path, error));
    TRY(path_resolve(request->model.path, job->memory, &source, error));
    if (path_is_within(source, folder) || path_is_within(folder, job->data_path)) {
        return error_set(
            error, PARE_INVALID_ARGUMENT,
            "--output may neither hold the model nor lie in the data; give another folder");
    }
    TRY(open_original(job, error));
    TRY(search_open_data(job, error));
    TRY(search_folder_lock(job->folder, request->folder.inputs, NAMES(ROUNDS_FOLDER, FRONT_FOLDER),
                           error));
    TRY(start_or_resume(job, error));
    const pare_status status = search_run_rounds(job, error);
    if (status == PARE_CANCELLED) {
        TRY(search_save(job, error));
        return error_set(
            error, status,
            "interrupted; the same command goes on from there, and with --rounds 0 it concludes");
    }
    return status == PARE_OK ? search_conclude(job, result, error) : status;
}

pare_status search_optimize(const optimize_request *request, json_t **result, pare_error *error) {
    search_folder folder = {.lock = -1};
    search job = {request, &folder, &folder.memory, .start_seconds = clock_seconds()};
    pare_status status;
    TRY_OR_DONE(path_resolve(request->folder.path, job.memory, &folder.path, error));
    const char *outer_cover = encryption_cover(request->is_encrypted ? folder.path : NULL);
    status = optimize(&job, result, error);
    encryption_cover(outer_cover);

done:
    comparison_release(&job.validation.original);
    comparison_release(&job.test.original);
    dataset_free(job.validation.data);
    dataset_free(job.test.data);
    model_release(&job.original);
    search_folder_release(&folder);
    return status;
}
