/* pare optimize: the fastest model within a budget. */
#include "base/clock.h"
#include "base/cpu.h"
#include "base/file.h"
#include "base/log.h"
#include "data/folder_files.h"
#include "jobs/files/input_guard.h"
#include "jobs/files/paths.h"
#include "models/fingerprint.h"
#include "models/image_input.h"
#include "models/model_file.h"
#include "ops/op.h"
#include "search/search.h"
#include "steps/model_input.h"
#include "tasks/decoders/scores.h"
#include "train/trainable.h"
#include "workflow/quantity.h"
#include "workflow/run_folder.h"
#include "workflow/saved_search.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

#define STATE_FORMAT "pare optimize"
#define STATE_VERSION 1

static const step_option options[] = {
    MODEL_FILE_OPTION,
    {.name = "data",
     .type = OPTION_INPUT,
     .is_required = true,
     .help = "a data set, or a folder of images without labels"},
    OUTPUT_FILE_OPTION("optimized", "the folder to write; the same command resumes a search there"),
    {.name = "max-drop",
     .type = OPTION_NUMBER,
     .max = 100,
     .help = "the points of accuracy that may be lost"},
    {.name = "max-latency",
     .type = OPTION_TEXT,
     .help = "the most time for one image, such as 2ms or 500us"},
    {.name = "max-size", .type = OPTION_TEXT, .help = "the largest file, such as 1MB or 300kB"},
    {.name = "time-budget",
     .type = OPTION_TEXT,
     .fallback = "30m",
     .help = "how long to search in all, such as 90s, 30m or 2h"},
    {.name = "rounds",
     .type = OPTION_INTEGER,
     .max = 100,
     .fallback = "12",
     .help = "the most rounds of cutting and training"},
    {.name = "epochs",
     .type = OPTION_NUMBER,
     .excludes_min = true,
     .max = 1e6,
     .help = "of each round, if not as many as fit its time"},
    {.name = "keep-size", .type = OPTION_FLAG, .help = "never lower the input's resolution"},
    {.name = "flip",
     .type = OPTION_FLAG,
     .help =
         "mirror images in training; if not given, unless a mirror turns one class into another"},
    {.name = "latency-threads",
     .type = OPTION_INTEGER,
     .min = 1,
     .max = THREAD_COUNT_LIMIT,
     .fallback = "1",
     .help = "the threads that the model will run on"},
    {.name = "seed", .type = OPTION_INTEGER, .fallback = "0", .help = "for training"},
    DEVICE_OPTION(
        "where to train; accuracy and latency are measured on the CPU's engine, which ships"),
    {.name = "recreate",
     .type = OPTION_FLAG,
     .is_outside_key = true,
     .help = "drop an earlier search in the folder"},
    DESCRIPTION_OPTIONS,
    {0},
};

static pare_status read_budget(const step_call *call, search *job, pare_error *error) {
    double seconds;
    job->limits.drop = step_given(call, "max-drop") ? step_number(call, "max-drop") : INFINITY;
    TRY(step_quantity(call, "max-latency", QUANTITY_SECONDS, &seconds, error));
    job->limits.milliseconds = 1000 * seconds;
    TRY(step_quantity(call, "max-size", QUANTITY_BYTES, &job->limits.bytes, error));
    return step_quantity(call, "time-budget", QUANTITY_SECONDS, &job->budget_seconds, error);
}

static pare_status optimize_check(const step_call *call, pare_error *error) {
    if (!step_given(call, "max-drop") && !step_given(call, "max-latency") &&
        !step_given(call, "max-size")) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "give a budget: --max-drop, --max-latency or --max-size");
    }
    return read_budget(call, &(search){0}, error);
}

static pare_status open_original(search *job, pare_error *error) {
    const char *path = step_text(job->call, "model");
    model *subject = &job->original;
    const model_request request = step_model_request(job->call);
    TRY(model_open(&request, subject, error));
    TRY(model_refuse_low_bit(subject, path, error));
    TRY(task_of(subject, &job->task, error));
    TRY(task_require_objective(job->task, "the search", error));
    if (job->task == &task_classify && scores_kind(subject->graph) == SCORES_SEPARATE) {
        return error_set(error, PARE_UNSUPPORTED,
                         "'%s' gives scores that do not add up to 1, as a Sigmoid does, and the "
                         "search cannot yet judge or retrain "
                         "those; `pare quantize --max-drop` judges them by their error",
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
    fingerprint data;
    fingerprint unseen;
    char cpu[CPU_NAME_BYTES];
    cpu_name(cpu);
    TRY(dataset_fingerprint(job->chosen_on.data, &data, error));
    TRY(dataset_fingerprint(job->unseen.data, &unseen, error));
    *out =
        json_pack("{s:s, s:s, s:s, s:o, s:I, s:b, s:b, s:I}", "preprocessing, task or class list",
                  description_fingerprint(&job->original).text, "model",
                  model_fingerprint(&job->original).text, "data", data.text, "CPU", json_text(cpu),
                  "--latency-threads", (json_int_t)step_integer(job->call, "latency-threads"),
                  "--keep-size", step_flag(job->call, "keep-size"), "--flip",
                  !step_given(job->call, "flip") || step_flag(job->call, "flip"), "--seed",
                  (json_int_t)step_integer(job->call, "seed"));
    json_merge(out, json_pack("{s:s, s:s, s:s}", "--device", job->device, "training split",
                              job->training_data.text, "test split", unseen.text));
    return *out == NULL ? error_out_of_memory(error) : PARE_OK;
}

/* What the identity does not show: whether the search's files are protected as the model is, and in
 * a search that was migrated, the preprocessing and the classes. */
static pare_status check_original(const search *job, bool was_migrated, pare_error *error) {
    const char *path = search_path(job, ORIGINAL_FILE);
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
                         job->folder, change);
    }
    return PARE_OK;
}

static pare_status start_or_resume(search *job, pare_error *error) {
    const char *inputs[] = {step_text(job->call, "model"), job->data_path};
    saved_search kind = {search_path(job, RUN_SEARCH_NAME), STATE_FORMAT, STATE_VERSION,
                         "candidates", .inputs = {inputs, ARRAY_COUNT(inputs)}};
    json_t *identity;
    TRY(identify(job, &identity, error));
    TRY(saved_search_open(&kind, identity, step_flag(job->call, "recreate"),
                          step_may_replace_work(job->call), &job->state, error));
    job->candidates = json_at(job->state, "candidates");
    job->start_seconds -= json_number_at(job->state, "seconds");
    if (json_array_size(job->candidates) > 0) {
        TRY(check_original(job, kind.was_migrated, error));
        log_note("going on with the search in '%s'", job->folder);
        return search_save(job, error);
    }
    /* An earlier search's best and its front stay until this one has its own. */
    TRY(search_save(job, error));
    TRY(folder_remove_matching(search_path(job, ROUNDS_FOLDER),
                               NAMES("*/step.json", "*/model.onnx", "*/model.engine",
                                     "*/model.onnx.checkpoint", "*/model.onnx.logs",
                                     "*/model.onnx.earlier"),
                               error));
    return model_save(&job->original, search_path(job, ORIGINAL_FILE), error);
}

static pare_status optimize(search *job, int *lock, json_t **result, pare_error *error) {
    TRY(read_budget(job->call, job, error));
    TRY(device_require(job->device, error));
    TRY(path_resolve(step_text(job->call, "data"), job->memory, &job->data_path, error));
    const char *source;
    TRY(path_resolve(step_text(job->call, "model"), job->memory, &source, error));
    if (path_is_within(source, job->folder) || path_is_within(job->folder, job->data_path)) {
        return error_set(
            error, PARE_INVALID_ARGUMENT,
            "--output may neither hold the model nor lie in the data; give another folder");
    }
    for (const char *const *name = NAMES(ROUNDS_FOLDER, FRONT_FOLDER); *name != NULL; name++) {
        TRY(refuse_inputs_within(step_inputs(job->call), search_path(job, "%s", *name), error));
    }
    TRY(open_original(job, error));
    TRY(search_open_data(job, error));
    TRY(run_folder_open(job->folder, lock, error));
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

static pare_status optimize_run(step_call *call, json_t **result, pare_error *error) {
    search job = {.call = call,
                  .device = step_device(call),
                  .memory = step_memory(call),
                  .start_seconds = clock_seconds()};
    int lock = -1;
    TRY(path_resolve(step_text(call, "output"), job.memory, &job.folder, error));
    const char *outer_cover = encryption_cover(step_reads_encrypted(call) ? job.folder : NULL);
    const pare_status status = optimize(&job, &lock, result, error);
    encryption_cover(outer_cover);
    if (lock >= 0) {
        close(lock);
    }
    json_decref(job.state);
    task_metrics_free(job.chosen_on.baseline);
    task_metrics_free(job.unseen.baseline);
    dataset_free(job.chosen_on.data);
    dataset_free(job.unseen.data);
    model_release(&job.original);
    return status;
}

const step_def step_optimize = {
    .name = "optimize",
    .version = 1,
    .summary = "Find the fastest model within a budget of accuracy, latency or size",
    .example = "model.onnx --data flowers --max-drop 1 -o out",
    .options = options,
    .check = optimize_check,
    .run = optimize_run,
    .render = search_render,
    .result_keys =
        NAMES("onnx", "engine", "speedup", "latency_ms", "params", "macs", "file_bytes", "top1",
              "map", "miou", "agreement", "drop", "drop_interval", "baseline", "input_size"),
    .resumes_by_itself = true,
    .is_cacheable = true,
    .ranks = RANKS_WITHIN,
};
