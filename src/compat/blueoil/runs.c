/* Training, as a pipeline of one step in the experiment's folder; and what runs its model. */
#include "compat/blueoil/experiment.h"

#include "base/file.h"
#include "data/dataset.h"
#include "data/folder_files.h"
#include "jobs/evaluate.h"
#include "jobs/files/output_folder.h"
#include "jobs/files/paths.h"
#include "jobs/predict/predict.h"
#include "report/run.h"
#include "workflow/pipeline_write.h"
#include "workflow/run_folder.h"
#include "workflow/runner.h"

#include <string.h>
#include <unistd.h>

static pare_status require_data(const experiment *self, pare_error *error) {
    for (const char *const *key = NAMES("dataset.train_path", "dataset.test_path"); *key != NULL;
         key++) {
        const char *path = experiment_data_path(self, *key);
        if (path != NULL && !path_exists(path)) {
            return error_set(error, PARE_IO_ERROR,
                             "%s is '%s', which does not exist; see --data-dir", *key, path);
        }
    }
    return experiment_data_path(self, "dataset.train_path") != NULL
               ? PARE_OK
               : error_set(error, PARE_BAD_FILE, "the configuration has no dataset.train_path");
}

static pare_status refuse_changes(const experiment *self, pare_error *error) {
    for (int turn = 0; turn < 2; turn++) {
        json_t *one = turn == 0 ? self->settings : self->saved;
        for (void *at = json_object_iter(one); at != NULL; at = json_object_iter_next(one, at)) {
            const char *key = json_object_iter_key(at);
            if (!json_equal(json_object_get(self->saved, key),
                            json_object_get(self->settings, key))) {
                return error_set(
                    error, PARE_FAILED,
                    "'%s' was trained with another %s; give another --experiment-id, or "
                    "--recreate to delete it",
                    self->folder, key);
            }
        }
    }
    return PARE_OK;
}

static pare_status write_pipeline(const experiment *self, const char *path, pare_error *error) {
    const char *data = experiment_data_path(self, "dataset.train_path");
    const char *test = experiment_data_path(self, "dataset.test_path");
    json_t *options = configuration_train_options(self->settings, &self->network);
    json_merge(&options, json_pack("{s:s, s:s*}", "data", data, "validation-data",
                                   test != NULL && !path_is_same_file(data, test) ? test : NULL));
    atomic_file file = {0};
    pare_status status =
        options == NULL ? error_out_of_memory(error) : atomic_file_open(&file, path, error);
    if (status == PARE_OK) {
        fprintf(file.stream,
                "# Made from " CONFIGURATION_NAME ".\nversion: %d\nsteps:\n  " TRAINING_STEP ":\n",
                PIPELINE_VERSION);
        pipeline_write_options(options, self->memory, file.stream);
        status =
            self->memory->failed ? error_out_of_memory(error) : atomic_file_commit(&file, error);
    }
    atomic_file_abandon(&file);
    json_decref(options);
    return status;
}

/* Accepts NULL. */
static pare_status refuse_inside(const experiment *self, const char *input, pare_error *error) {
    for (const char *const *name = NAMES("evaluate", "export", "predict", TRAINING_STEP);
         *name != NULL && input != NULL; name++) {
        char path[PATH_MAX];
        const char *folder;
        TRY(path_format(path, error, "%s/%s", self->folder, *name));
        TRY(path_resolve(path, self->memory, &folder, error));
        TRY(path_resolve(input, self->memory, &input, error));
        if (path_is_within(input, folder)) {
            return error_set(error, PARE_INVALID_ARGUMENT,
                             "--recreate would delete '%s'; move it out of '%s' first", input,
                             path);
        }
    }
    return PARE_OK;
}

/* Nothing is deleted for a run that could not start. */
static pare_status check_recreation(const experiment *self, pare_error *error) {
    TRY(refuse_inside(self, self->request->configuration_path, error));
    TRY(refuse_inside(self, experiment_data_path(self, "dataset.train_path"), error));
    TRY(refuse_inside(self, experiment_data_path(self, "dataset.test_path"), error));
    experiment trial = *self;
    trial.saved = NULL;
    const pare_status status = experiment_make_model(&trial, error);
    model_release(&trial.subject);
    return status;
}

/* Opening it first makes sure that it is a run folder, and that no other run is using it. */
static pare_status prepare_folder(const experiment *self, const char *pipeline_path,
                                  pare_error *error) {
    char path[PATH_MAX];
    int lock;
    TRY(path_format(path, error, "%s/" CONFIGURATION_NAME, self->folder));
    const bool recreates = self->request->recreates;
    TRY(recreates ? check_recreation(self, error) : PARE_OK);
    TRY(run_folder_open(self->folder, &lock, error));

    /* These are named after the checkpoints that they came from, and would pass for the new ones'.
     * The trained model stays until training replaces it. */
    const char *const *derived =
        NAMES("evaluate/json/*.json", "export/save.ckpt-*", "predict/predictions.*",
              "predict/coco_results.json", "predict/masks/*.png", "predict/pictures/*.png",
              ("predict/" WRITTEN_LIST_NAME), "*_profile.json", "*_profile.md");
    pare_status status;
    TRY_OR_DONE(recreates ? folder_remove_matching(self->folder, derived, error) : PARE_OK);
    TRY_OR_DONE(configuration_save(self->settings, path, error));
    TRY_OR_DONE(write_pipeline(self, pipeline_path, error));

done:
    close(lock);
    return status;
}

pare_status experiment_train(experiment *self, json_t **result, pare_error *error) {
    char path[PATH_MAX];
    TRY(path_format(path, error, "%s/pipeline.yaml", self->folder));
    bool keeps_work = false;
    for (const char *const *kind = NAMES("checkpoint", "snapshots"); *kind != NULL; kind++) {
        char folder[PATH_MAX];
        TRY(path_format(folder, error, "%s/" TRAINED_FILE ".%s", self->folder, *kind));
        keeps_work |= self->saved != NULL && path_exists(folder) && !self->request->recreates;
    }
    TRY(require_data(self, error));
    TRY(keeps_work ? refuse_changes(self, error) : PARE_OK);
    TRY(prepare_folder(self, path, error));
    const runner_options how = {
        {path, self->folder, .table = self->request->steps},
        .threads = self->request->thread_option,
        .recreate = self->request->recreates,
        .change_refusal = keeps_work ? "the data has changed since this was trained; give another "
                                       "--experiment-id, or --recreate to delete it"
                                     : NULL};
    json_t *run = NULL;
    pare_status status = pipeline_run(&how, &run, error);
    if (status == PARE_OK) {
        status = report_write_beside(self->request->steps, self->folder, &run, error);
    }
    if (status == PARE_OK) {
        *result = json_pack("{s:O}", "result", json_at(run, "steps.0.result"));
        self->step = json_integer_at(*result, "result.steps");
    }
    json_decref(run);
    return status;
}

/* The test split where there is one. Data that only serves for testing is taken whole. */
static pare_status choose_split(const char *path, bool is_apart, dataset_split *split,
                                pare_error *error) {
    dataset *data;
    TRY(dataset_open(path,
                     &(dataset_options){SPLIT_ANY, .is_quiet = true, .holds_nothing_out = true},
                     &data, error));
    *split = dataset_has_split(data, SPLIT_TEST)               ? SPLIT_TEST
             : dataset_has_split(data, SPLIT_VAL) || !is_apart ? SPLIT_VAL
                                                               : SPLIT_ALL;
    dataset_free(data);
    return PARE_OK;
}

/* A result of `evaluate`, with Blueoil's names for its figures too. */
static json_t *metrics_of(json_t *figures) {
    static const char *const names[][2] = {{"top1", "accuracy"},
                                           {"top5", "accuracy_top5"},
                                           {"pixel_accuracy", "accuracy"},
                                           {"miou", "mean_iou"}};
    json_t *metrics = json_copy(figures);
    for (size_t i = 0; i < ARRAY_COUNT(names); i++) {
        json_merge(&metrics,
                   json_pack("{s:O*}", names[i][1], json_object_get(figures, names[i][0])));
    }
    return metrics;
}

static pare_status save_record(const void *record, const char *path, pare_error *error) {
    return json_save(record, path, error);
}

pare_status experiment_evaluate(experiment *self, json_t **result, pare_error *error) {
    const char *train = experiment_data_path(self, "dataset.train_path");
    const char *test = experiment_data_path(self, "dataset.test_path");
    const char *data = test != NULL ? test : train;
    evaluate_request request = {0};
    TRY(data != NULL && path_exists(data) ? PARE_OK : require_data(self, error));
    TRY(choose_split(data,
                     self->request->dataset_path != NULL ||
                         (test != NULL && !path_is_same_file(test, train == NULL ? "" : train)),
                     &request.split, error));
    char path[PATH_MAX];
    const bool is_placed = self->request->output_path != NULL;
    TRY(path_format(path, error, "%s%s/json/%lld.json",
                    is_placed ? self->request->output_path : self->folder,
                    is_placed ? "" : "/evaluate", self->step));
    json_t *figures = NULL;
    TRY(experiment_model_file(self, &request.pass.model, error));
    request.pass.model.data_path = data;
    TRY(job_evaluate(&request, &figures, error));
    figures = experiment_name_model(self, figures);
    json_t *record = json_pack("{s:s, s:s, s:s?, s:s, s:I, s:o}", "task_type",
                               setting_text(self->settings, "task_type"), "network_name",
                               setting_text(self->settings, "network_name"), "dataset_name",
                               setting_text(self->settings, "dataset.format"), "dataset_path", data,
                               "last_step", (json_int_t)self->step, "metrics", metrics_of(figures));
    const pare_status status =
        is_placed ? output_file_write(self->request->inputs, path, save_record, record, error)
                  : json_save(record, path, error);
    json_decref(record);
    *result = json_pack("{s:o, s:o}", "result", figures, "output", json_text(path));
    return status;
}

pare_status experiment_predict(experiment *self, json_t **result, pare_error *error) {
    const char *output = self->request->output_path != NULL
                             ? self->request->output_path
                             : arena_format(self->memory, "%s/predict", self->folder);
    TRY(output == NULL ? error_out_of_memory(error) : PARE_OK);
    predict_request request = {.images = {&self->request->input_path, 1},
                               .output_folder = output,
                               .inputs = self->request->inputs};
    TRY(experiment_model_file(self, &request.pass.model, error));
    request.pass.model.has_loose_images = true;
    json_t *answers = NULL;
    TRY(job_predict(&request, &answers, error));
    *result = json_pack("{s:o}", "result", experiment_name_model(self, answers));
    return PARE_OK;
}
