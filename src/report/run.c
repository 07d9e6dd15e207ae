/* Gathers what a report shows of one run, from its stored result and the files that this names. */
#include "report/run.h"
#include "base/file.h"
#include "compiler/latency.h"
#include "jobs/files/paths.h"
#include "jobs/model_input.h"
#include "ops/infer.h"
#include "tasks/task.h"
#include "workflow/call.h"
#include "workflow/run_folder.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define PROFILE_RUNS 3
#define PROFILE_SECONDS 0.1

typedef struct gathering {
    const step_def *const *table;
    arena memory;
    const char *folder;
    json_t *run;
} gathering;

/* The folder may have moved since the run. */
static const char *locate(gathering *job, const char *path) {
    const char *stored = json_text_at(job->run, "workdir");
    const char *moved = stored[0] != '\0' && path_is_within(path, stored)
                            ? arena_format(&job->memory, "%s%s", job->folder, path + strlen(stored))
                            : NULL;
    return moved == NULL ? path : moved;
}

static pare_status read_result(gathering *job, json_t **out, pare_error *error) {
    char path[PATH_MAX];
    TRY(path_format(path, error, "%s/" RUN_RESULT_NAME, job->folder));
    if (!path_exists(path)) {
        return error_set(
            error, PARE_BAD_FILE,
            "'%s' holds no finished run; give the folder of `pare run`, `optimize` or `tune`",
            job->folder);
    }
    TRY(run_folder_check(job->folder, error));
    return json_read(path, "the result of a run", out, error);
}

/* The latest step of a command; *index becomes its number from 1, or 0. */
static json_t *last_result(const gathering *job, const char *command, const char *path,
                           size_t *index) {
    const json_t *steps = json_at(job->run, "steps");
    for (*index = json_array_size(steps); *index > 0; --*index) {
        const json_t *step = json_array_get(steps, *index - 1);
        if (strcmp(json_text_at(step, "command"), command) == 0 &&
            json_is_object(json_at(step, "result")) &&
            (path == NULL || strcmp(json_text_at(step, "result.model"), path) == 0)) {
            return json_at(step, "result");
        }
    }
    return NULL;
}

/* A search's own figures are those of the unseen images. */
static void choose_models(gathering *job) {
    const json_t *stages = json_at(job->run, "stages");
    json_t *after = json_array_get(stages, json_array_size(stages) - 1);
    for (size_t i = 0; i < json_array_size(stages); i++) {
        after = json_equal(json_at(json_array_get(stages, i), "stage"), json_at(job->run, "best"))
                    ? json_array_get(stages, i)
                    : after;
    }
    json_t *before = json_array_size(stages) > 1 ? json_copy(json_array_get(stages, 0)) : NULL;
    after = json_copy(after);
    if (json_at(job->run, "baseline") != NULL) {
        const char *key = accuracy_figure_in(job->run)->key;
        json_merge(&before, json_incref(json_at(job->run, "baseline")));
        json_merge(&after, json_pack("{s:O}", key, json_at(job->run, key)));
    }
    json_merge(&job->run, json_pack("{s:o*, s:o*}", "before", before, "after", after));
}

static json_t *read_curve(const char *path) {
    json_t *points = json_array();
    FILE *log = path == NULL ? NULL : fopen(path, "re");
    char line[256];
    while (log != NULL && fgets(line, sizeof line, log) != NULL) {
        double epoch;
        double loss;
        double accuracy = NAN;
        /* NOLINTNEXTLINE(cert-err34-c): a line that is no numbers is the heading. */
        if (sscanf(line, "%lf,%*f,%*f,%lf,%lf", &epoch, &loss, &accuracy) >= 2) {
            json_push(&points, json_pack("{s:o, s:o, s:o}", "epoch", json_finite(epoch), "loss",
                                         json_finite(loss), "accuracy", json_finite(accuracy)));
        }
    }
    if (log != NULL) {
        fclose(log);
    }
    return points;
}

static void add_curves(gathering *job) {
    const json_t *steps = json_at(job->run, "steps");
    json_t *curves = json_array();
    for (size_t i = 0; i < json_array_size(steps); i++) {
        const json_t *step = json_array_get(steps, i);
        if (json_at(step, "result.logs") != NULL) {
            const char *path = arena_format(&job->memory, "%s/log.csv",
                                            locate(job, json_text_at(step, "result.logs")));
            json_t *curve = json_copy(json_at(step, "result"));
            json_merge(&curve, json_pack("{s:s, s:o}", "name", json_text_at(step, "name"), "points",
                                         read_curve(path)));
            json_push(&curves, curve);
        }
    }
    json_merge(&job->run, json_pack("{s:o}", "curves", curves));
}

static pare_status time_layers(gathering *job, pare_context *context, const json_t *layers,
                               pare_error *error) {
    const size_t count = json_array_size(layers);
    double *operations =
        arena_allocate(&job->memory, context_operation_count(context) + 1, sizeof(double));
    double *seconds = arena_allocate(&job->memory, count + 1, sizeof *seconds);
    const char **names = arena_allocate(&job->memory, count + 1, sizeof *names);
    if (operations == NULL || seconds == NULL || names == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < count; i++) {
        names[i] = json_text_at(json_array_get(layers, i), "name");
    }
    context_fill_inputs(context);
    TRY(latency_profile(context, PROFILE_RUNS, PROFILE_SECONDS, operations, error));
    latency_by_layer(context, operations, names, count, seconds);
    for (size_t i = 0; i < count; i++) {
        json_object_set_new(json_array_get(layers, i), "ms", json_real(1000 * seconds[i]));
    }
    return PARE_OK;
}

static void add_times(gathering *job, const char *path, const json_t *layers) {
    pare_engine *engine;
    pare_context *context = NULL;
    if (engine_open_file(path, NULL, NULL, &engine, NULL) == PARE_OK) {
        const context_options options = {
            .batch_size = (int)MAX(graph_fixed_batch_size(engine->model.graph), 1),
            .thread_count = 1,
            .strips = STRIPS_NEVER};
        if (context_create(engine, &options, &context, NULL) == PARE_OK) {
            time_layers(job, context, layers, NULL);
        }
    }
    pare_context_free(context);
    pare_engine_free(engine);
}

/* A quantization that came before the last training was not this model's. */
static void add_errors(const gathering *job, const json_t *layers) {
    size_t quantized_at;
    size_t trained_at;
    const json_t *errors = json_at(last_result(job, "quantize", NULL, &quantized_at), "layers");
    last_result(job, "train", NULL, &trained_at);
    for (size_t i = 0; i < json_array_size(layers) && quantized_at > trained_at; i++) {
        json_t *layer = json_array_get(layers, i);
        for (size_t k = 0; k < json_array_size(errors); k++) {
            const json_t *entry = json_array_get(errors, k);
            if (json_equal(json_at(entry, "name"), json_at(layer, "name")) &&
                json_is_true(json_at(entry, "is_quantized"))) {
                json_object_set(layer, "error", json_at(entry, "error"));
            }
        }
    }
}

static void add_layers(gathering *job) {
    const char *after = locate(job, json_text_at(job->run, "after.model"));
    const char *before = locate(job, json_text_at(job->run, "before.model"));
    json_t *options = json_pack("{s:o, s:o}", "model", json_string_nocheck(after), "compare",
                                json_string_nocheck(path_exists(before) ? before : after));
    json_t *analysis;
    if (step_run_json(job->table, "analyze", options, &analysis, NULL) == PARE_OK) {
        add_errors(job, json_at(analysis, "changes"));
        add_times(job, after, json_at(analysis, "changes"));
        json_merge(&job->run, json_pack("{s:O}", "layers", json_at(analysis, "changes")));
    }
    json_decref(analysis);
    json_decref(options);
}

static void add_evaluation(gathering *job) {
    size_t index;
    json_t *evaluation =
        last_result(job, "evaluate", json_text_at(job->run, "after.model"), &index);
    evaluation = evaluation != NULL ? evaluation : last_result(job, "evaluate", NULL, &index);
    report_add_thumbnails(evaluation, locate(job, json_text_at(evaluation, "model")), &job->memory);
    json_merge(&job->run, json_pack("{s:O*}", "evaluation", evaluation));
}

/* Sets job->run as report_page_save takes it. What its files no longer tell is left out. */
static pare_status gather(gathering *job, const char *folder, pare_error *error) {
    TRY(path_resolve(folder, &job->memory, &job->folder, error));
    const char *title = basename(job->folder);
    TRY(read_result(job, &job->run, error));
    if (json_at(job->run, "trials") != NULL) {
        json_t *tuning = job->run;
        job->run = NULL;
        job->folder = arena_format(&job->memory, "%s/" BEST_TRIAL_FOLDER, job->folder);
        const pare_status status =
            job->folder == NULL ? error_out_of_memory(error) : read_result(job, &job->run, error);
        json_merge(&job->run, json_pack("{s:o}", "tuning", tuning));
        TRY(status);
    }
    json_merge(&job->run, json_pack("{s:o}", "title", json_text(title)));
    choose_models(job);
    add_curves(job);
    add_layers(job);
    add_evaluation(job);
    return job->run == NULL || job->memory.failed ? error_out_of_memory(error) : PARE_OK;
}

pare_status report_write(const step_def *const *table, const char *const *folders, size_t count,
                         const char *path, picture_place place, pare_error *error) {
    json_t *runs = json_array();
    pare_status status = PARE_OK;
    for (size_t i = 0; i < count && status == PARE_OK; i++) {
        gathering job = {.table = table};
        status = gather(&job, folders[i], error);
        json_push(&runs, job.run);
        arena_release(&job.memory);
    }
    if (status == PARE_OK) {
        status =
            runs == NULL ? error_out_of_memory(error) : report_page_save(runs, path, place, error);
    }
    json_decref(runs);
    return status;
}

pare_status report_write_beside(const step_def *const *table, const char *folder, json_t **result,
                                pare_error *error) {
    char path[PATH_MAX];
    TRY(path_format(path, error, "%s/" RUN_REPORT_NAME, folder));
    TRY(report_write(table, &folder, 1, path, PICTURES_BESIDE, error));
    json_merge(result, json_pack("{s:o}", "report", json_text(path)));
    return PARE_OK;
}
